"""Build one checksummed archive of hotplug and an interpreter, for nodes with no network or an old Python.

It runs on the build machine's architecture, with glibc 2.28 or later, and unpacks to a folder `hotplug`.
Needs uv; and micromamba, unless --python names an interpreter.
"""

import argparse
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
PYTHON = "3.13"
HOME = "/opt/hotplug"

LAUNCHER = """\
#!/bin/sh
# -I keeps PYTHONPATH, the user's packages and the working directory away from the bundled interpreter.
self=$(readlink -f -- "$0")
exec "${self%/*}/python/bin/python3" -I -m hotplug "$@"
"""
UNUSED_LIBRARY = (
    "config-* curses dbm ensurepip idlelib lib2to3 pydoc_data sqlite3 test tkinter turtle.py turtledemo venv "
    "site-packages/* lib-dynload/_test* lib-dynload/*_test* lib-dynload/*xx* lib-dynload/_tkinter* "
    "lib-dynload/_curses* lib-dynload/_sqlite3* lib-dynload/readline* lib-dynload/_dbm*"
)
# hotplug uses the kubernetes package only for auth providers. Its generated API, most of it, loads lazily.
UNUSED_PACKAGES = (
    "bin kubernetes/aio kubernetes/client/api/*_api.py kubernetes/client/models/[a-z]*.py aiohttp* "
    "grpc/_cython/_cygrpc psutil/tests"
)
IMPORT_EVERYTHING = """
import importlib, pkgutil, hotplug
for module in pkgutil.walk_packages(hotplug.__path__, "hotplug."):
    if module.name != "hotplug.__main__":
        importlib.import_module(module.name)
"""


def run(*command: object, cwd: Path | None = None) -> str:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    program = shutil.which(str(command[0]), path=path)
    if program is None:
        other = ", or name an interpreter with --python" if command[0] == "micromamba" else ""
        sys.exit(f"error: {command[0]}: not found. Install it{other}.")
    done = subprocess.run([program, *map(str, command[1:])], stdout=subprocess.PIPE, text=True, cwd=cwd)
    if done.returncode:
        sys.exit(f"{done.stdout}error: {Path(program).name} exited with {done.returncode}.")
    return done.stdout.strip()


def delete(folder: Path, patterns: str) -> None:
    for path in [path for pattern in patterns.split() for path in folder.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def fetch_interpreter(target: Path) -> Path:
    # OpenSSL reads its configuration from the prefix built into it, which must not be a folder in /tmp.
    prefix = ("--prefix", target, "--relocate-prefix", f"{HOME}/python")
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--quiet", "--yes", "--no-pyc", *prefix, *channel, f"python={PYTHON}")
    return target


def copy_interpreter(source: Path, target: Path) -> Path:
    """Only the program, its library, and the shared objects that those need. Gives site-packages."""
    program = source / "bin/python3"
    if not program.is_file() or (source / "pyvenv.cfg").exists() or source == Path("/usr"):
        sys.exit(f"error: {source}: not a relocatable Python. Give a folder that holds its own bin/python3.")
    version = run(program, "-I", "-c", "import sysconfig; print(sysconfig.get_python_version())")
    library = target / f"lib/python{version}"
    shutil.copytree(source / f"lib/python{version}", library, ignore=shutil.ignore_patterns("__pycache__"))
    delete(library, UNUSED_LIBRARY + " EXTERNALLY-MANAGED")
    (target / "bin").mkdir()
    shutil.copy2(program, target / "bin/python3")
    binaries = [program, *(source / path.relative_to(target) for path in library.glob("lib-dynload/*.so"))]
    for found in set(re.findall(r"=> (/.+) \(0x", run("ldd", *binaries))):
        if Path(found).resolve().is_relative_to(source):
            shutil.copy2(found, target / "lib" / Path(found).name)
    if (source / "ssl/cacert.pem").exists():
        (target / "ssl").mkdir()
        shutil.copy2(source / "ssl/cacert.pem", target / "ssl/cert.pem")
    if shutil.which("strip"):
        run("strip", "--strip-debug", target / "bin/python3", *target.glob("lib/*.so*"))
        for module in library.glob("lib-dynload/*.so"):
            run("strip", "--strip-debug", module)
    return library / "site-packages"


def copy_licences(source: Path, target: Path) -> None:
    """conda keeps each package's licence in its cache, not in the environment."""
    for record in source.glob("conda-meta/*.json"):
        cached = re.search(r'"extracted_package_dir": "([^"]+)"', record.read_text())
        if cached and (Path(cached[1]) / "info/licenses").is_dir():
            shutil.copytree(Path(cached[1]) / "info/licenses", target / record.stem)


def build(project: Path, interpreter: Path | None, output: Path, scratch: Path) -> Path:
    top = scratch / "hotplug"
    source = interpreter or fetch_interpreter(scratch / "conda")
    packages, python = copy_interpreter(source, top / "python"), top / "python/bin/python3"
    copy_licences(source, top / "licenses")
    shutil.copy2(project / "LICENSE", top)

    run("uv", "build", "--quiet", "--wheel", "--out-dir", scratch / "wheel", project)
    wheel, machine = next((scratch / "wheel").glob("*.whl")), platform.machine()
    where = ("--python", python, "--python-platform", f"{machine}-manylinux_2_28", "--target", packages)
    run("uv", "pip", "install", "--quiet", "--only-binary", ":all:", "--link-mode", "copy", *where, wheel)
    delete(packages, UNUSED_PACKAGES + " .lock *.dist-info/direct_url.json *.dist-info/uv_cache.json")
    # The daemon's file system is read-only, so it could keep no bytecode of its own.
    delete(top, "**/__pycache__")
    names = ("-s", top, "-p", HOME, "--invalidation-mode", "unchecked-hash")
    run(python, "-I", "-B", "-m", "compileall", "-q", *names, top / "python/lib")

    (top / "hotplug").write_text(LAUNCHER)
    (top / "hotplug").chmod(0o755)
    (top / "python/bin/hotplug").symlink_to("../../hotplug")  # how `install` finds the launcher
    (top / "manifests").symlink_to((packages / "hotplug/manifests").relative_to(top))
    run(python, "-I", "-B", "-c", IMPORT_EVERYTHING, cwd=scratch)
    version = run(top / "hotplug", "--version").split()[-1]

    output.mkdir(parents=True, exist_ok=True)
    archive = output / f"hotplug-{version}-linux-{machine}.tar.gz"
    owner = ("--owner=0", "--group=0", "--numeric-owner", "--mode=go-w,a+rX")
    run("tar", "--sort=name", *owner, "-C", scratch, "-czf", archive, "hotplug")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    Path(f"{archive}.sha256").write_text(f"{digest}  {archive.name}\n")
    return archive


def main() -> None:
    def folder(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python",
        type=folder,
        metavar="DIR",
        help=f"a relocatable CPython 3.11 or later, in place of conda-forge's {PYTHON}",
    )
    parser.add_argument("--output", type=folder, default=PROJECT / "dist", metavar="DIR")
    parser.add_argument("--project", type=folder, default=PROJECT, metavar="DIR")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        archive = build(given.project, given.python, given.output, Path(scratch).resolve())
    print(f"{archive} ({archive.stat().st_size >> 20} MiB)")


if __name__ == "__main__":
    main()
