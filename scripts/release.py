"""Build the wheel, the bundle, both images and the chart, with one version, and their checksums.

Whatever an earlier build left in the output folder is removed. Needs uv, micromamba, helm and what
image.py needs.
"""

import shutil
import sys
from pathlib import Path

import bundle
import image
import yaml

BUILT = "hotplug-* kubelet_hotplug-* SHA256SUMS"


def write_release(project: Path, top: Path, output: Path) -> None:
    version, chart, fresh = bundle.version_of(top), top / "manifests/chart", top.parent / "dist"
    described = yaml.safe_load((chart / "Chart.yaml").read_text())
    for field in ("version", "appVersion"):
        if described[field] != version:
            sys.exit(f"error: manifests/chart/Chart.yaml: {field}: {described[field]}. Write {version}.")
    bundle.run("helm", "package", chart, "--destination", fresh)
    bundle.write_bundle(top, fresh)
    image.write_images(project, fresh)
    shutil.copy(next((top.parent / "wheel").glob("*.whl")), fresh)
    files = sorted(file for file in fresh.iterdir() if file.suffix != ".sha256")
    (fresh / "SHA256SUMS").write_text("".join(map(bundle.checksum_line, files)))
    bundle.delete(output, BUILT)
    shutil.copytree(fresh, output, dirs_exist_ok=True)
    print(f"{output}: {', '.join(file.name for file in files)}")


if __name__ == "__main__":
    bundle.main(__doc__, write_release)
