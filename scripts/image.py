"""Build the Containerfile's images as OCI archives, for this machine's architecture.

As root on Debian it needs no image registry: it makes the base images from apt's mirror and this machine's
micromamba, and installs buildah and mmdebstrap if they are missing. Elsewhere, and with --engine, the engine
pulls the base images that the Containerfile pins.
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import bundle

KINDS = {"daemon": "image", "autoscaler": "autoscaler-image"}
"""Each target's name in dist/."""
ENGINES = ("podman", "docker", "buildah")
LOCAL_DEBIAN, LOCAL_MICROMAMBA = "localhost/hotplug-debian:trixie", "localhost/hotplug-micromamba:latest"
SLIM = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
SLIM += ["--dpkgopt=path-include=/usr/share/doc/*/copyright"]
TRUSTED = Path("/etc/ssl/certs/ca-certificates.crt")


def can_make_bases() -> bool:
    is_debian = sys.platform == "linux" and platform.freedesktop_os_release()["ID"] == "debian"
    return is_debian and os.geteuid() == 0 and bool(shutil.which("micromamba"))


def make_bases(scratch: Path) -> None:
    """buildah keeps them. `buildah rmi` has them made anew, with Debian's latest updates."""
    if missing := [name for name in ("buildah", "mmdebstrap") if not shutil.which(name)]:
        print(f"installing {' and '.join(missing)} with apt")
        bundle.run("apt-get", "update", "-qq")
        bundle.run("apt-get", "install", "-qq", "--no-install-recommends", *missing, "crun")
    stored = bundle.run("buildah", "images", "--format", "{{.Name}}:{{.Tag}}").split()
    if LOCAL_MICROMAMBA not in stored:
        commit(LOCAL_MICROMAMBA, Path(shutil.which("micromamba") or "").resolve(), "/bin/micromamba")
    if LOCAL_DEBIAN not in stored:
        write_debian(scratch / "debian.tar")
        commit(LOCAL_DEBIAN, scratch / "debian.tar", "/")


def write_debian(archive: Path) -> None:
    """From this host's mirror, and so by this host's rule for that mirror's age."""
    targets = ("--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    if not (mirrors := bundle.run("apt-get", "indextargets", *targets).split()):
        sys.exit("error: apt knows no Debian mirror. Run apt-get update.")
    rules = archive.with_name("apt.conf")
    rules.write_text(bundle.run("apt-config", "dump", "Acquire::Check-Valid-Until") + "\n")
    how = ("--quiet", "--variant=apt", f"--aptopt={rules}", *SLIM)
    forget_host = '--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf"'
    bundle.run("mmdebstrap", *how, forget_host, "trixie", archive, mirrors[0])


def commit(name: str, source: Path, place: str) -> None:
    container = bundle.run("buildah", "from", "scratch")
    bundle.run("buildah", "add", "--quiet", container, source, place)
    bundle.run("buildah", "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
    bundle.run("buildah", "commit", "--quiet", "--rm", container, name)


def write_images(project: Path, output: Path, targets: Iterable[str] = KINDS, engine: str = "") -> None:
    version = re.findall(r'__version__ = "(.+)"', (project / "hotplug/__init__.py").read_text())[0]
    options = ["--label", f"org.opencontainers.image.version={version}"]
    if TRUSTED.exists():
        options += ["--secret", f"id=ca,src={TRUSTED}"]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if not engine and can_make_bases():
            make_bases(scratch)
            engine = "buildah"
            options += [
                "--build-arg",
                f"DEBIAN={LOCAL_DEBIAN}",
                "--build-arg",
                f"MICROMAMBA={LOCAL_MICROMAMBA}",
            ]
            options += ["--pull-never", "--isolation", "chroot"]  # which also works inside a container
        elif not (engine := engine or next(filter(shutil.which, ENGINES), "")):
            sys.exit(f"error: no container engine was found. Install one of {', '.join(ENGINES)}.")
        for target in targets:
            archive = scratch / f"{target}.tar"
            build(engine, [*options, "--target", target], project, archive, version)
            name = f"hotplug-{version}-{KINDS[target]}-{platform.machine()}.tar"
            bundle.publish(archive.read_bytes(), output / name)


def build(engine: str, options: list[str], project: Path, archive: Path, version: str) -> None:
    id_file = archive.with_suffix(".id")
    if engine != "docker":
        options = [*options, "--layers", "--timestamp", str(bundle.EPOCH)]
    command = [engine, "build", "-f", project / "Containerfile", "--iidfile", id_file, *options, project]
    if not shutil.which(engine) or subprocess.run(command).returncode:
        sys.exit(f"error: {engine} could not build the image.")
    if engine == "docker":  # from release 25 on, this is an OCI archive too
        bundle.run(engine, "tag", id_file.read_text(), name := f"hotplug-{archive.stem}:{version}")
        bundle.run(engine, "save", "--output", archive, name)
    else:
        bundle.run(engine, "push", "--quiet", id_file.read_text(), f"oci-archive:{archive}:{version}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=KINDS, action="append", help="by default, both")
    parser.add_argument("--engine", choices=ENGINES, default="")
    parser.add_argument("--output", type=Path, default=bundle.PROJECT / "dist", metavar="DIR")
    parser.add_argument("--project", type=Path, default=bundle.PROJECT, metavar="DIR")
    given = parser.parse_args()
    write_images(given.project.resolve(), given.output, given.target or KINDS, given.engine)
