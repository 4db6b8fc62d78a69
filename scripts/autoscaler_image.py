"""Build the autoscaler's image as an OCI archive: hotplug with every driver's library, on Debian.

libvirt has no wheel, and needs ssh or TLS, so this is not the nodes' small image. It needs a Debian host with
uv and mmdebstrap, and root.
"""

import argparse
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import bundle
import image

SUITE, PYTHON = "trixie", "3.13"
PACKAGES = "python3,python3-libvirt,openssh-client,ca-certificates"
UNUSED = "dev/* usr/share/locale usr/share/man usr/share/info usr/share/doc/*/changelog* var/cache/* etc/apt"
LAUNCHER = "#!/usr/bin/python3 -I\nfrom hotplug.cli import main\n\nmain()\n"
IMPORTS = "import hotplug.cli.autoscale; from hotplug.resize.drivers import libvirt, proxmox, vsphere"


def debian(root: Path) -> None:
    """From this host's mirror, and so by this host's rule for that mirror's age."""
    targets = ("--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    if not (mirrors := bundle.run("apt-get", "indextargets", *targets).split()):
        sys.exit("error: apt knows no Debian mirror. Run apt-get update.")
    rules = root.with_name("apt.conf")
    rules.write_text(bundle.run("apt-config", "dump", "Acquire::Check-Valid-Until") + "\n")
    how = ("--quiet", "--variant=essential", f"--include={PACKAGES}", f"--aptopt={rules}")
    bundle.run("mmdebstrap", *how, SUITE, root, mirrors[0])
    bundle.delete(root, UNUSED + " etc/hostname etc/resolv.conf")
    (root / "etc/ssh/ssh_config.d/hotplug.conf").write_text("GlobalKnownHostsFile /etc/hotplug/known_hosts\n")
    for name in ("etc/passwd", "etc/group"):  # ssh refuses a user that has no name
        with (root / name).open("a") as file:
            file.write(image.TEXTS[name].splitlines(keepends=True)[-1])


def install(project: Path, root: Path) -> str:
    """Gives hotplug's version."""
    scratch, inside = root.parent, f"usr/local/lib/python{PYTHON}/dist-packages"
    bundle.run("uv", "build", "--quiet", "--wheel", "--out-dir", scratch / "wheel", project)
    wheel = next((scratch / "wheel").glob("*.whl"))
    lines = (project / "requirements-dev.txt").read_text().splitlines()
    (scratch / "pins.txt").write_text("\n".join(line for line in lines if "==" in line))
    where = ("--python-version", PYTHON, "--python-platform", f"{platform.machine()}-manylinux_2_28")
    how = ("--only-binary", ":all:", "--link-mode", "copy", "--constraints", scratch / "pins.txt")
    bundle.run(
        "uv", "pip", "install", "-q", *how, *where, "--target", root / inside, f"{wheel}[proxmox,vsphere]"
    )
    bundle.delete(root / inside, bundle.UNUSED_PACKAGES + " grpc* .lock")
    launcher = root / "usr/local/bin/hotplug"
    launcher.write_text(LAUNCHER)
    launcher.chmod(0o755)
    # The archive gives every file one date, which bytecode must therefore not depend on.
    compiling = ("-m", "compileall", "-qf", "--invalidation-mode", "unchecked-hash")
    bundle.run(
        "chroot", root, "python3", *compiling, f"/{inside}", f"/usr/lib/python{PYTHON}", "/usr/lib/python3"
    )
    bundle.run("chroot", root, "python3", "-I", "-B", "-c", IMPORTS)
    return wheel.name.split("-")[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=bundle.PROJECT / "dist", metavar="DIR")
    parser.add_argument("--project", type=Path, default=bundle.PROJECT, metavar="DIR")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        debian(root)
        version = install(given.project.resolve(), root)
        # The chart's pod has no other writable folder, and a `command` driver's program may expect this one.
        shutil.rmtree(root / "tmp")
        (root / "tmp").symlink_to("dev/shm")
        layer = bundle.tar(root, *sorted(each.name for each in root.iterdir()))
        image.write_archive([layer], version, Path(scratch), given.output, kind="autoscaler-image")


if __name__ == "__main__":
    main()
