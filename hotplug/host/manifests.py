"""The files that ship with hotplug: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

from hotplug.model.errors import HotplugError

_PACKAGE = Path(__file__).parents[1]


def manifest(name: str) -> str:
    for folder in (_PACKAGE / "manifests", _PACKAGE.parent / "manifests"):
        if (folder / name).is_file():
            return (folder / name).read_text(encoding="utf-8")
    raise HotplugError(f"{_PACKAGE}/manifests/{name}: missing. Install hotplug again.")
