"""Build hotplug's image as an OCI archive, with no container engine: the bundle, on the little that it needs.

It is for the build machine's architecture. Needs uv and micromamba.
"""

import gzip
import hashlib
import json
import platform
import shutil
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
LAUNCHER = f"#!{bundle.HOME}/python/bin/python3 -I\nfrom hotplug.cli import main\n\nmain()\n"
TEXTS = {
    "etc/passwd": "root:x:0:0::/tmp:/bin/sh\nhotplug:x:65532:65532::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\nhotplug:x:65532:\n",
    "etc/nsswitch.conf": "hosts: files dns\n",
    "etc/ld.so.conf": "",
}
_OCI = "application/vnd.oci.image"


def base_layer(scratch: Path) -> bytes:
    source, root = bundle.conda_create(scratch / "base", bundle.pinned("base"), home="/usr"), scratch / "os"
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
    return bundle.tar(root, *sorted(each.name for each in root.iterdir()))


def hotplug_layer(top: Path, scratch: Path) -> bytes:
    root = scratch / "program"
    shutil.copytree(top, root / bundle.HOME.lstrip("/"), symlinks=True)
    launcher = root / "usr/local/bin/hotplug"  # the bundle's own needs readlink
    launcher.parent.mkdir(parents=True)
    launcher.write_text(LAUNCHER)
    launcher.chmod(0o755)
    return bundle.tar(root, "opt", "usr")


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def write_image(top: Path, output: Path) -> Path:
    layers = [base_layer(top.parent), hotplug_layer(top, top.parent)]
    return write_archive(layers, bundle.version_of(top), top.parent, output, kind="image")


def write_archive(layers: list[bytes], version: str, scratch: Path, output: Path, *, kind: str) -> Path:
    blobs, machine = scratch / "oci/blobs/sha256", platform.machine()
    blobs.mkdir(parents=True)

    def store(kind: str, content: object) -> dict[str, object]:
        data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
        (blobs / digest(data).removeprefix("sha256:")).write_bytes(data)
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest(data), "size": len(data)}

    runs_on = {"os": "linux", "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)}
    about = {"title": "hotplug", "version": version, "licenses": "Apache-2.0"}
    start = {
        "Entrypoint": ["/usr/local/bin/hotplug"],
        "Cmd": ["--help"],
        "Env": ["PATH=/usr/local/bin:/usr/bin", "HOME=/tmp", "MALLOC_ARENA_MAX=2"],
        "Labels": {f"org.opencontainers.image.{name}": text for name, text in about.items()},
    }
    files = {"type": "layers", "diff_ids": list(map(digest, layers))}
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": store("config.v1+json", runs_on | {"config": start, "rootfs": files}),
        "layers": [store("layer.v1.tar+gzip", gzip.compress(layer, 6, mtime=0)) for layer in layers],
    }
    named = {"platform": runs_on, "annotations": {"org.opencontainers.image.ref.name": version}}
    index = {"schemaVersion": 2, "manifests": [store("manifest.v1+json", manifest) | named]}
    (scratch / "oci/index.json").write_text(json.dumps(index, sort_keys=True))
    (scratch / "oci/oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    archive = bundle.tar(scratch / "oci", "oci-layout", "index.json", "blobs")
    return bundle.publish(archive, output / f"hotplug-{version}-{kind}-{machine}.tar")


if __name__ == "__main__":
    bundle.main(__doc__, write_image)
