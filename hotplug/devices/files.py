"""Device files: finding them by pattern, and following their links without ever leaving /dev."""

import os
import re
import stat
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hotplug.devices.rules import WORLD_WRITABLE
from hotplug.host.sysroot import HostError, Sysroot, is_gone

_MOST_LINKS = 40


class OutsideDevError(Exception):
    """A link leads out of /dev, or through a part of it that anyone can write to."""


@dataclass(frozen=True, slots=True)
class DeviceFile:
    path: str
    """With no link in it."""
    number: str
    """As under /sys/dev: `char/188:0`."""


class DevFolder:
    """/dev at one moment: it remembers the folders that it has been through."""

    def __init__(self, sysroot: Sysroot) -> None:
        self._sysroot = sysroot
        self._folders = {"/dev"}

    def glob(self, pattern: str) -> list[str]:
        paths = ["/dev"]
        for step in pattern.split("/")[2:]:
            if not re.search(r"[*?\[]", step):
                paths = [f"{path}/{step}" for path in paths]
                continue
            paths = [
                f"{path}/{name}"
                for path in paths
                for name in sorted(self._names(path))
                if fnmatchcase(name, step) and not name.startswith(".")
            ]
        return paths

    def _names(self, path: str) -> list[str]:
        try:
            found = self._follow(path)
        except OutsideDevError:
            return []
        return self._sysroot.names(found[0]) if found else []

    def device(self, path: str) -> DeviceFile | None:
        """None unless `path` leads to a character or block device."""
        found = self._follow(path)
        if not found or not found[1]:
            return None
        number = self._sysroot.device_number(found[0], found[1])
        return DeviceFile(found[0], number) if number else None

    def _follow(self, path: str) -> tuple[str, os.stat_result | None] | None:
        """One step at a time: realpath would leave the sysroot, and forgive a detour through /proc."""
        here, steps, links, facts = "", path.split("/")[::-1], 0, None
        while steps:
            step, facts = steps.pop(), None
            if step in ("", ".", ".."):
                here = here.rpartition("/")[0] if step == ".." else here
                continue
            there = f"{here}/{step}"
            if (not here and step != "dev") or (here == "/dev" and step in WORLD_WRITABLE):
                raise OutsideDevError
            if there not in self._folders:
                try:
                    facts = os.lstat(self._sysroot.link_path(there))
                    target = (
                        os.readlink(self._sysroot.link_path(there)) if stat.S_ISLNK(facts.st_mode) else ""
                    )
                except OSError as error:
                    if is_gone(error):
                        return None
                    raise HostError(f"{self._sysroot.link_path(there)}: {error.strerror}.") from None
                if target:
                    if (links := links + 1) > _MOST_LINKS:
                        return None
                    steps += target.split("/")[::-1]
                    here = "" if target.startswith("/") else here
                    continue
                if stat.S_ISDIR(facts.st_mode):
                    self._folders.add(there)
            here = there
        if not here:
            raise OutsideDevError
        return here, facts
