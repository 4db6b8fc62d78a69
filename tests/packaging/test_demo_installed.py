"""The demo from a wheel and from a git URL, installed outside the checkout and run without root.

These install the dependencies, so they need a package index. Both take the committed tree.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
NOBODY = 65534
ORDINARY_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def python():
    """An interpreter that the ordinary user can run, which one under root's home is not."""
    for candidate in filter(None, (sys.executable, shutil.which("python3", path=os.defpath))):
        try:
            check = [candidate, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
            if subprocess.run(check, cwd="/", capture_output=True, **ORDINARY_USER).returncode == 0:
                return candidate
        except PermissionError:
            continue
    pytest.fail("An ordinary user can run no Python 3.11 or later here.")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo_passes(python, source):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        pip = (sys.executable, "-m", "pip")
        requirement = f"git+{CHECKOUT.as_uri()}"
        if source == "wheel":
            run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, requirement)
            [requirement] = folder.glob("kubelet_hotplug-*.whl")
        run(python, "-m", "venv", "--without-pip", folder / "venv", umask=0o022)
        run(*pip, "--python", folder / "venv/bin/python", "install", "--no-compile", requirement, umask=0o022)

        home = folder / "home"
        home.mkdir()
        if ORDINARY_USER:
            os.chown(home, NOBODY, NOBODY)
        environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": os.defpath}
        output = run(folder / "venv/bin/hotplug", "demo", cwd=home, env=environment, **ORDINARY_USER)
        assert "nothing restarted" in output
        assert list(home.iterdir()) == []
