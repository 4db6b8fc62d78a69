"""`nox` runs lint, types and tests. CONTRIBUTING.md describes the other sessions."""

import shutil
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "types", "tests"]

LOCK = "requirements-dev.txt"
# The newest whose output runs on our floor, protobuf 5.26. Later ones demand their own release at import.
STUB_GENERATOR = "grpcio-tools==1.65.5"


def run(session: nox.Session, *command: str) -> None:
    session.install("-q", "-r", LOCK)
    session.run(*command, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, and the layers."""
    run(session, "ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """mypy, strict, on the source."""
    run(session, "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Everything that needs neither root nor a network."""
    # Much of a test is waiting, so it takes four workers to keep two cores busy.
    run(session, "pytest", "-n", "4", "--dist", "worksteal")


@nox.session
def packaging(session: nox.Session) -> None:
    """The demo from a wheel and from a git URL. Needs a package index."""
    run(session, "pytest", "tests/packaging")


@nox.session
def e2e(session: nox.Session) -> None:
    """A real kubelet in a virtual machine. Needs root. `-- -m smoke` runs one short test."""
    run(session, "pytest", "tests/e2e")


@nox.session
def soak(session: nox.Session) -> None:
    """A thousand random fault schedules, and ten with real processes and real SIGKILL."""
    run(session, "python", "-m", "tests.faults", "--count=1000")
    session.run("python", "-m", "tests.faults", "--real", "--count=10", "--jobs=1")
    session.run("pytest", "tests/faults/test_resize.py", env={"EVERY_FAULT": "1"})


@nox.session
def bench(session: nox.Session) -> None:
    """Each speed and size target beside its baseline. `-- --no-lab` needs no root."""
    run(session, "python", "-m", "tests.bench")


@nox.session
def bundle(session: nox.Session) -> None:
    """One checksummed archive, interpreter included, in dist/."""
    run(session, "python", "scripts/bundle.py")


@nox.session
def image(session: nox.Session) -> None:
    """The Containerfile's two images as OCI archives, in dist/."""
    run(session, "python", "scripts/image.py")


@nox.session
def chart(session: nox.Session) -> None:
    """Lint the chart, and check its output against the schemas of Kubernetes 1.32 to 1.36. Needs helm."""
    run(session, "pytest", "tests/chart")


@nox.session
def release(session: nox.Session) -> None:
    """The wheel, the bundle, both images and the chart, with their checksums, in a clean dist/."""
    shutil.rmtree("dist", ignore_errors=True)
    run(session, "python", "scripts/release.py")


@nox.session
def policies(session: nox.Session) -> None:
    """Write the v1beta1 and v1alpha1 policy files, and the chart's copies of files in manifests/."""
    run(session, "python", "scripts/policies.py")


@nox.session(python="3.11")
def stubs(session: nox.Session) -> None:
    """Write the typed stubs beside each .proto file. The generator has no wheels for the newest Pythons."""
    session.install("-q", STUB_GENERATOR)
    protos = sorted(str(path) for package in ("cri", "hotplug") for path in Path(package).rglob("*.proto"))
    session.run("python", "-m", "grpc_tools.protoc", "-I.", "--python_out=.", "--pyi_out=.", *protos)


@nox.session
def lock(session: nox.Session) -> None:
    """Write the lock file again. `-- --upgrade` moves every pin."""
    session.install("-q", "uv")
    options = (
        "--universal",
        "--python-version=3.11",
        "--no-annotate",
        "--custom-compile-command=nox -s lock",
    )
    session.run(
        "uv",
        "pip",
        "compile",
        "-q",
        "requirements-dev.in",
        "--group=dev",
        *options,
        "-o",
        LOCK,
        *session.posargs,
    )
    if "--upgrade" in session.posargs:
        session.run("python", "scripts/conda_pins.py")
