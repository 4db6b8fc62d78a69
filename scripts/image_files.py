"""Lay out the files that one of the images gets. The Containerfile runs this in its build stages."""

import argparse
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import bundle

# The later builds of glibc refuse the plain CPU models that hypervisors give by default.
BASE = ("sysroot_{platform}=2.28", "libstdcxx", "libudev1", "bash")
"""What `nox -s lock` pins."""
GLIBC = (
    "ld-linux-*.so.? libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1 libresolv.so.2 "
    "libnss_files.so.2 libnss_dns.so.2"
)
# For gRPC, for pyudev, and for the shell through which a part is taken offline.
LIBRARIES = "libstdc++.so.6 libgcc_s.so.1 libudev.so.1 libreadline.so.8 libtinfo.so.6"
TEXTS = {
    "etc/passwd": "root:x:0:0::/tmp:/bin/sh\nhotplug:x:65532:65532::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\nhotplug:x:65532:\n",
    "etc/nsswitch.conf": "hosts: files dns\n",
    "etc/ld.so.conf": "",
}
DRIVERS = "import hotplug.cli.autoscale; from hotplug.resize.drivers import libvirt, proxmox, vsphere"


def write_libraries(root: Path, scratch: Path) -> None:
    source = bundle.conda_create(scratch / "base", bundle.pinned("base"), home="/usr")
    glibc = next(source.glob("*-conda-linux-gnu/sysroot"))
    for folder in ("usr/bin", "usr/sbin", "usr/lib64", "etc", "tmp"):
        (root / folder).mkdir(parents=True)
    links = {"bin": "usr/bin", "sbin": "usr/sbin", "lib": "usr/lib64", "lib64": "usr/lib64"}
    for name, target in (links | {"usr/lib": "lib64", "usr/bin/sh": "bash"}).items():
        (root / name).symlink_to(target)
    found = [file for pattern in GLIBC.split() for file in (glibc / "lib64").glob(pattern)]
    for file in (*found, *(source / "lib" / name for name in LIBRARIES.split())):
        shutil.copy(file, root / "usr/lib64")
    shutil.copy(source / "bin/bash", root / "usr/bin")
    if shutil.which("strip"):
        bundle.run("strip", "--strip-debug", *(root / "usr/lib64").iterdir())
    for name, text in TEXTS.items():
        (root / name).write_text(text)
    # Python finds libudev by asking ldconfig.
    bundle.run(shutil.copy(glibc / "sbin/ldconfig", root / "usr/sbin"), "-X", "-r", root)
    bundle.delete(root, "var")
    bundle.copy_licences(source, root / "usr/share/licenses")


def write_launcher(root: Path, python: str) -> None:
    launcher = root / "usr/local/bin/hotplug"
    launcher.parent.mkdir(parents=True, exist_ok=True)
    launcher.write_text(f"#!{python} -I\nfrom hotplug.cli import main\n\nmain()\n")
    launcher.chmod(0o755)


def daemon(root: Path, scratch: Path) -> None:
    """The bundle, on the little that it needs."""
    write_libraries(root, scratch)
    top = bundle.assemble(bundle.PROJECT, None, scratch)
    shutil.copytree(top, root / bundle.HOME.lstrip("/"), symlinks=True)
    write_launcher(root, f"{bundle.HOME}/python/bin/python3")  # the bundle's own needs readlink


def autoscaler(root: Path, scratch: Path) -> None:
    """hotplug with every driver's library, for the Python that runs this."""
    packages = root / sysconfig.get_path("purelib").lstrip("/")
    bundle.install(bundle.PROJECT, Path(sys.executable), packages, scratch, extras="[proxmox,vsphere]")
    bundle.delete(packages, "grpc*")
    bundle.compile_all(Path(sys.executable), packages, strip=root, prefix="/")
    bundle.run(sys.executable, "-B", "-c", DRIVERS, cwd=packages)
    write_launcher(root, sys.executable)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=("daemon", "autoscaler"))
    parser.add_argument("root", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (daemon if given.target == "daemon" else autoscaler)(given.root, Path(folder))
    bundle.run("chmod", "-R", "go-w,a+rX", given.root)
