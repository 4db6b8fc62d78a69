"""The files of an installation, and writing only those that differ."""

import os
from contextlib import suppress
from dataclasses import dataclass

import hotplug
from hotplug.host.sysroot import HostError, Sysroot, replace_file
from hotplug.kubelet.unit import repair_drop_in_path
from hotplug.ops.install.units import DAEMON, DEVICES, FOLDER

COMPLETIONS = {
    "bash": "/usr/local/share/bash-completion/completions/hotplug",
    "zsh": "/usr/local/share/zsh/site-functions/_hotplug",
    "fish": "/usr/local/share/fish/vendor_completions.d/hotplug.fish",
}


@dataclass(frozen=True, slots=True)
class File:
    path: str
    """Inside the sysroot."""
    content: str = ""
    link: str = ""
    """If set, it is a symbolic link to this."""


def enabling_link(unit: str) -> File:
    """What `systemctl enable` makes, but needing no running systemd."""
    return File(f"{FOLDER}/multi-user.target.wants/{unit}", link=f"{FOLDER}/{unit}")


def repair_hooks(sysroot: Sysroot) -> list[str]:
    units = (name.removesuffix(".d") for name in sorted(sysroot.names(FOLDER)) if name.endswith(".service.d"))
    return [path for path in map(repair_drop_in_path, units) if sysroot.exists(path)]


def installed(sysroot: Sysroot) -> list[str]:
    """Every file that some `install` has left."""
    paths = [path for unit in (DAEMON, DEVICES) for path in (enabling_link(unit).path, f"{FOLDER}/{unit}")]
    paths += [*repair_hooks(sysroot), *COMPLETIONS.values()]
    return [path for path in paths if os.path.lexists(sysroot.link_path(path))]


def differs(sysroot: Sysroot, file: File) -> bool:
    path = sysroot.link_path(file.path)
    try:
        if file.link:
            return os.readlink(path) != file.link
        with open(path, "rb") as present:
            return present.read() != os.fsencode(file.content)
    except OSError:
        return True


def write(sysroot: Sysroot, file: File) -> None:
    path = sysroot.link_path(file.path)
    if not file.link:
        replace_file(path, os.fsencode(file.content))
        return
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(path)
        os.symlink(file.link, path)
    except OSError as error:
        raise HostError(f"{path}: cannot link: {error.strerror}. Run as root.") from None


def remove(sysroot: Sysroot, name: str) -> None:
    path = sysroot.link_path(name)
    try:
        os.unlink(path)
    except OSError as error:
        raise HostError(f"{path}: cannot remove: {error.strerror}. Run as root.") from None
    if os.path.dirname(path).endswith(".service.d"):
        with suppress(OSError):
            os.rmdir(os.path.dirname(path))


def last_change(sysroot: Sysroot, names: tuple[str, ...]) -> float:
    """Of these files or of hotplug's own code. By ctime, which unpacking an archive cannot set back."""
    times = [0.0]
    for path in (hotplug.__file__, *map(sysroot.path, names)):
        with suppress(OSError):
            times.append(os.stat(path).st_ctime)
    return max(times)
