"""Match the rules against the machine."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from hotplug.devices.files import DevFolder, DeviceFile, OutsideDevError
from hotplug.devices.rules import DeviceRule, Rules
from hotplug.devices.udev import Description, Udev
from hotplug.host.sysroot import Sysroot
from hotplug.model.text import printable, some

MOST_IDS = 40_000
"""For each resource. The kubelet drops a list that is over 4 MiB."""
_PLAIN_ID = re.compile(r"[A-Za-z0-9_.:/+=@-]{1,58}")  # 63 characters at most, with a share's `#1000`


@dataclass(frozen=True, kw_only=True, slots=True)
class Device:
    id: str
    host_path: str
    """What the ID stands for. The kubelet replays it at every restart, so a stable link is best."""
    file: str
    container_path: str
    numa_node: int | None
    count: int
    permissions: str

    @property
    def shares(self) -> list[str]:
        """The IDs that the kubelet sees. A changed `count` leaves the earlier ones as they were."""
        return [self.id, *(f"{self.id}#{number}" for number in range(2, self.count + 1))]


@dataclass(frozen=True, slots=True)
class Inventory:
    matches: tuple[tuple[DeviceRule, tuple[Device, ...]], ...]
    warnings: tuple[str, ...]

    def of(self, resource: str) -> tuple[Device, ...]:
        return tuple(each for rule, found in self.matches if rule.resource == resource for each in found)


def scan(sysroot: Sysroot, rules: Rules) -> Inventory:
    """A device belongs to the first rule that matches it, or two pods could each think it theirs alone."""
    machine = _Machine(sysroot)
    owners: dict[str, int] = {}
    offered: Counter[str] = Counter()
    matches, warnings = [], []
    for index, rule in enumerate(rules.devices):
        devices = []
        left_out: dict[str, list[str]] = {}
        for path, file in machine.matching(rule):
            reason = ""
            if file is None:
                reason = "it leads outside /dev"
            elif not path.isprintable():
                reason = "its name is not printable"
            elif file.number in owners:
                if owners[file.number] != index:
                    reason = f"devices[{owners[file.number]}] matched it first"
            elif offered[rule.resource] + rule.count > MOST_IDS:
                reason = f"the kubelet takes at most {MOST_IDS} of one resource"
            else:
                owners[file.number] = index
                offered[rule.resource] += rule.count
                devices.append(machine.device(rule, path, file))
            if reason:
                left_out.setdefault(reason, []).append(path)
        place = f"{rules.source}: devices[{index}] ({rule.resource})"
        warnings += [f"{place} leaves out {some(paths)}: {reason}." for reason, paths in left_out.items()]
        if not devices and not left_out:
            warnings.append(f"{place} matches nothing now.")
        matches.append((rule, tuple(sorted(devices, key=lambda device: device.id))))
    return Inventory(tuple(matches), tuple(map(printable, warnings)))


class _Machine:
    def __init__(self, sysroot: Sysroot) -> None:
        self._dev = DevFolder(sysroot)
        self._udev = Udev(sysroot)

    def matching(self, rule: DeviceRule) -> Iterator[tuple[str, DeviceFile | None]]:
        """Paths with their files; None for a link that escapes."""
        if rule.path:
            paths = self._dev.glob(rule.path)
        else:
            fitting = (each for each in self._udev.everything().values() if _fits(rule, each))
            paths = sorted(each.properties["DEVNAME"] for each in fitting if "DEVNAME" in each.properties)
        for path in paths:
            try:
                file = self._dev.device(path)
            except OutsideDevError:
                yield path, None
                continue
            if file and (not rule.udev or _fits(rule, self._udev.describe(file.number))):
                yield path, file

    def device(self, rule: DeviceRule, path: str, file: DeviceFile) -> Device:
        host_path = path if rule.path else self._stable_link(file) or path
        return Device(
            id=_identifier(host_path),
            host_path=host_path,
            file=file.path,
            container_path=rule.container_path or path,
            numa_node=self._udev.numa_node(file.number),
            count=rule.count,
            permissions=rule.permissions,
        )

    @cached_property
    def _claims(self) -> Counter[str]:
        return Counter(link for each in self._udev.everything().values() for link in each.links)

    def _stable_link(self, file: DeviceFile) -> str | None:
        description = self._udev.describe(file.number)
        # With no serial number, every USB device of one model claims the same by-id link.
        nameless = description.properties.get("ID_BUS") == "usb" and not description.properties.get(
            "ID_SERIAL_SHORT"
        )
        for folder in ("/by-path/",) if nameless else ("/by-id/", "/by-path/"):
            for link in description.links:
                # These follow what is written on a disk, so a pod could change its own device's ID.
                from_content = re.search(r"/by-id/lvm-pv-uuid-|/by-(part)?(uuid|label)/", link)
                if folder in link and self._claims[link] == 1 and link.isprintable() and not from_content:
                    try:
                        if self._dev.device(link) == file:
                            return link
                    except OutsideDevError:
                        continue
        return None


def _fits(rule: DeviceRule, description: Description) -> bool:
    # Before udev has made its links the device would go out under one ID, and then again under another.
    return description.settled and all(
        any(
            fnmatchcase(value, choice)
            for value in _values(description, name)
            for choice in pattern.split("|")
        )
        for name, pattern in rule.udev.items()
    )


def _values(description: Description, name: str) -> tuple[str, ...]:
    if name == "DEVLINKS":
        return description.links
    return (description.properties[name],) if name in description.properties else ()


def _identifier(path: str) -> str:
    name = path.removeprefix("/dev/")
    if _PLAIN_ID.fullmatch(name):
        return name
    tail = re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.basename(name))[-45:]
    return f"{tail}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"
