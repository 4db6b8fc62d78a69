"""Build one checksummed archive of hotplug and an interpreter, for nodes with no network or an old Python.

It runs on the build machine's architecture, with glibc 2.28 or later, and unpacks to a folder `hotplug`.
Needs uv; and micromamba, unless --python names an interpreter.
"""

import argparse
import gzip
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
PYTHON = "3.13"
CONDA_PINS = Path(__file__).with_name("conda-pins.txt")
CONDA_PLATFORM = f"linux-{platform.machine().removeprefix('x86_')}"
HOME = "/opt/hotplug"
EPOCH = 1577836800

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
# hotplug uses the kubernetes package only for GCP logins. Its generated API, most of it, loads lazily.
UNUSED_PACKAGES = (
    "bin kubernetes/aio kubernetes/client/api/*_api.py kubernetes/client/models/[a-z]*.py aiohttp* "
    "grpc/_cython/_cygrpc psutil/tests"
)
IMPORT_EVERYTHING = """
import importlib, pkgutil, hotplug
for module in pkgutil.walk_packages(hotplug.__path__, "hotplug."):
    # A hypervisor's library is an extra, which no node needs.
    if not module.name.startswith(("hotplug.__main__", "hotplug.resize.drivers.")):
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


def conda_create(target: Path, packages: Iterable[str], *, home: str) -> Path:
    """`home` is the prefix to build into the files, from which OpenSSL, say, reads its configuration."""
    prefix = ("--prefix", target, "--relocate-prefix", home)
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--quiet", "--yes", "--no-pyc", *prefix, *channel, *packages)
    return target


def pinned(section: str) -> list[str]:
    """From conda-pins.txt, which `nox -s lock` writes."""
    lines = (line.split() for line in CONDA_PINS.read_text().splitlines())
    return [words[1].format(platform=CONDA_PLATFORM) for words in lines if words[:1] == [section]]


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


def install(project: Path, python: Path, packages: Path, scratch: Path, *, extras: str = "") -> None:
    """hotplug and its pinned dependencies. The wheel is left in `scratch`/wheel."""
    run("uv", "build", "--quiet", "--wheel", "--out-dir", scratch / "wheel", project)
    wheel, machine = next((scratch / "wheel").glob("*.whl")), platform.machine()
    where = ("--python", python, "--python-platform", f"{machine}-manylinux_2_28", "--target", packages)
    lines = (project / "requirements-dev.txt").read_text().splitlines()
    (scratch / "pins.txt").write_text("\n".join(line for line in lines if "==" in line))
    how = ("--only-binary", ":all:", "--link-mode", "copy", "--constraints", scratch / "pins.txt")
    run("uv", "pip", "install", "--quiet", *how, *where, f"{wheel}{extras}")
    # These record where and when it was built.
    delete(packages, " ".join(f"*.dist-info/{name}" for name in ("RECORD", "direct_url.json", "uv_*.json")))
    delete(packages, UNUSED_PACKAGES + " .lock")


def compile_all(python: Path, folder: Path, *, strip: Path, prefix: str) -> None:
    """An archive gives every file one date, which bytecode must therefore not depend on."""
    names = ("-s", strip, "-p", prefix, "--invalidation-mode", "unchecked-hash")
    run(python, "-I", "-B", "-m", "compileall", "-q", *names, folder)


def assemble(project: Path, interpreter: Path | None, scratch: Path) -> Path:
    """The folder that becomes /opt/hotplug. The wheel that went into it is left in `scratch`/wheel."""
    top = scratch / "hotplug"
    source = interpreter or conda_create(scratch / "conda", pinned("python"), home=f"{HOME}/python")
    packages, python = copy_interpreter(source, top / "python"), top / "python/bin/python3"
    copy_licences(source, top / "licenses")
    shutil.copy2(project / "LICENSE", top)

    install(project, python, packages, scratch)
    # The daemon's file system is read-only, so it could keep no bytecode of its own.
    delete(top, "**/__pycache__")
    compile_all(python, top / "python/lib", strip=top, prefix=HOME)

    (top / "hotplug").write_text(LAUNCHER)
    (top / "hotplug").chmod(0o755)
    (top / "python/bin/hotplug").symlink_to("../../hotplug")  # how `install` finds the launcher
    (top / "manifests").symlink_to((packages / "hotplug/manifests").relative_to(top))
    run(python, "-I", "-B", "-c", IMPORT_EVERYTHING, cwd=scratch)
    return top


def version_of(top: Path) -> str:
    return run(top / "hotplug", "--version").split()[-1]


def tar(folder: Path, *names: str) -> bytes:
    """The same bytes for the same files, whoever made them and when."""
    same = ("--sort=name", "--format=gnu", f"--mtime=@{EPOCH}", "--hard-dereference", "--mode=go-w,a+rX")
    owner = ("--owner=0", "--group=0", "--numeric-owner")
    return subprocess.check_output(["tar", *same, *owner, "-C", folder, "-c", *names])


def checksum_line(file: Path) -> str:
    return f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"


def publish(data: bytes, file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    Path(f"{file}.sha256").write_text(checksum_line(file))
    print(f"{file.name} ({len(data) / 2**20:.1f} MiB)")
    return file


def write_bundle(top: Path, output: Path) -> Path:
    name = f"hotplug-{version_of(top)}-linux-{platform.machine()}.tar.gz"
    return publish(gzip.compress(tar(top.parent, top.name), 6, mtime=0), output / name)


def main(description: str | None, write: Callable[[Path, Path, Path], object]) -> None:
    """`write` is given the project, the assembled folder, and the folder for its results."""

    def folder(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=description)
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
        write(given.project, assemble(given.project, given.python, Path(scratch).resolve()), given.output)


if __name__ == "__main__":
    main(__doc__, lambda _, top, output: write_bundle(top, output))
