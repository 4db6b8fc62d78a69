"""What the kernel and udev know of a device. libudev cannot follow a sysroot, so this reads its files."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from hotplug.host.sysroot import HostError, Sysroot

_DATABASE = "/run/udev/data"


@dataclass(frozen=True, slots=True)
class Description:
    properties: Mapping[str, str]
    """As `udevadm info` prints them."""
    links: tuple[str, ...]
    settled: bool
    """False while udevd has yet to run its rules on the device."""


class Udev:
    """One look at the machine: each file is read at most once."""

    def __init__(self, sysroot: Sysroot) -> None:
        self._sysroot = sysroot
        self._running = sysroot.exists("/run/udev/control")
        self._described: dict[str, Description] = {}
        self._folders: dict[str, str] = {}
        self._numa: dict[str, int | None] = {}

    def everything(self) -> dict[str, Description]:
        """By device number."""
        numbers = (
            f"{kind}/{name}" for kind in ("block", "char") for name in self._sysroot.names(f"/sys/dev/{kind}")
        )
        return {number: self.describe(number) for number in numbers}

    def describe(self, number: str) -> Description:
        if number not in self._described:
            self._described[number] = self._read(number)
        return self._described[number]

    def _read(self, number: str) -> Description:
        properties, links = {}, []
        if folder := self._folder(number):
            lines = (self._attribute(f"{folder}/uevent") or "").splitlines()
            properties = dict(line.partition("=")[::2] for line in lines)
            properties["DEVPATH"] = folder.removeprefix("/sys")
            properties["SUBSYSTEM"] = os.path.basename(self._link(f"{folder}/subsystem"))
            if "DEVNAME" in properties:
                properties["DEVNAME"] = os.path.join("/dev", properties["DEVNAME"])
        record = self._sysroot.read_optional(f"{_DATABASE}/{number[0]}{number.partition('/')[2]}")
        for line in (record or "").splitlines():
            if line.startswith("E:"):
                name, _, value = line[2:].partition("=")
                properties[name] = value
            elif line.startswith("S:"):
                links.append(f"/dev/{line[2:]}")
        return Description(properties, tuple(sorted(links)), settled=record is not None or not self._running)

    def numa_node(self, number: str) -> int | None:
        """That of the nearest parent with one, which is mostly a PCI function."""
        return self._numa_of(self._folder(number))

    def _numa_of(self, folder: str) -> int | None:
        if not folder.startswith("/sys/devices/"):
            return None
        if folder not in self._numa:
            text = self._attribute(f"{folder}/numa_node") or ""
            self._numa[folder] = int(text) if text.isdecimal() else self._numa_of(os.path.dirname(folder))
        return self._numa[folder]

    def _folder(self, number: str) -> str:
        if number not in self._folders:
            target = self._link(f"/sys/dev/{number}")
            self._folders[number] = target and os.path.normpath(os.path.join("/sys/dev/char", target))
        return self._folders[number]

    def _link(self, name: str) -> str:
        with suppress(OSError):
            return os.readlink(self._sysroot.link_path(name))
        return ""

    def _attribute(self, name: str) -> str | None:
        with suppress(HostError):  # one failing driver must not hide every other device
            return self._sysroot.read_optional(name)
        return None
