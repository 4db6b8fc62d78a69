"""The rules file: which devices to offer under which names, and how many pods may start at once."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from hotplug.devices.places import Places
from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.model.documents import convert, parse_document
from hotplug.model.errors import FieldError, InputError
from hotplug.model.settings import Duration, decode_unit
from hotplug.model.text import printable

RULES_FILE = "/etc/hotplug/devices.yaml"
WORLD_WRITABLE = ("shm", "mqueue", "hugepages")
"""Folders of /dev where any user could plant a link to a disk."""

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_RESOURCE = re.compile(rf"({_LABEL}(?:\.{_LABEL})*)/[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")
_SUBSYSTEM = re.compile(r"(?![A-Z]+$|[A-Z][a-z]+$)[-\w*?\[\]!|]+", re.ASCII)
_LONGEST_DOMAIN = 253 - len("requests.")  # a quota on the resource must be a valid name too
_Count = Annotated[int, msgspec.Meta(ge=1, le=1000)]
_Problem = tuple[str, str]
"""A field's path, and what is wrong with it."""


class DeviceRule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    resource: str
    path: str | None = None
    udev: dict[str, str] = {}
    count: _Count = 1
    permissions: Literal["r", "w", "rw", "rwm"] = "rw"
    container_path: str | None = None


class SlotRule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    resource: str
    count: _Count | None = None
    per_cpu: Annotated[float, msgspec.Meta(gt=0, le=1000)] | None = None
    deadline: Duration = Duration(300)

    def limit(self, cpus: int) -> int:
        # Rounded first: 0.58 * 50 is 28.999999999999996.
        return self.count or max(1, math.floor(round((self.per_cpu or 0) * cpus, 6)))


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1] = 1
    devices: tuple[DeviceRule, ...] = ()
    slots: tuple[SlotRule, ...] = ()


@dataclass(frozen=True, slots=True)
class Rules:
    source: str
    devices: tuple[DeviceRule, ...]
    slots: tuple[SlotRule, ...]


def load_rules(sysroot: Sysroot, path: str | None = None) -> Rules:
    source = path or sysroot.path(RULES_FILE)
    cure = "Write the rules there, or name their file with --rules."
    return parse_rules(read_user_file(source, cure=cure), source=source)


def parse_rules(data: bytes, *, source: str) -> Rules:
    document = parse_document(data, source=source)
    places = Places(data)
    try:
        file = convert(_tidy(document, places, source), _File, source=source, hook=decode_unit)
        for field, problem in _problems(file):
            raise FieldError(source, field, problem)
    except FieldError as error:
        line = places.line(error.field)
        problem = printable(": ".join(filter(None, (error.field, error.problem))))
        raise InputError(f"{source}: {f'line {line}: ' if line else ''}{problem}") from None
    return Rules(source, file.devices, file.slots)


def _tidy(document: dict[str, Any], places: Places, source: str) -> dict[str, Any]:
    """An empty section is none, and a udev value is the text that was typed."""
    tidied = {name: value for name, value in document.items() if value is not None}
    for section in ("devices", "slots"):
        if not isinstance(tidied.get(section, []), list):
            raise FieldError(source, section, "not a list. Begin each rule with `- resource:`.")
    for index, rule in enumerate(tidied.get("devices", [])):
        if not isinstance(rule, dict) or "udev" not in rule:
            continue
        # Dropping an empty one would widen the rule to devices that were never meant.
        if not isinstance(rule["udev"], dict) or not rule["udev"]:
            raise FieldError(source, f"devices[{index}].udev", "expected lines like `SUBSYSTEM: tty`.")
        for name, value in rule["udev"].items():
            if not isinstance(value, str):
                field = f"devices[{index}].udev.{name}"
                if value is None or (typed := places.typed(field)) is None:
                    raise FieldError(source, field, 'not text. Give one value, in quotes: "0403".')
                rule["udev"][name] = typed
    return tidied


def _problems(file: _File) -> Iterator[_Problem]:
    if not file.devices and not file.slots:
        yield "", "no rules. Add one under `devices:` or `slots:`."
    for index, rule in enumerate(file.devices):
        place = f"devices[{index}]"
        yield from _resource_problems(rule.resource, place)
        if rule.path is None and not rule.udev:
            yield place, "nothing to match by. Give path, udev or both."
        for field, path in (("path", rule.path), ("container_path", rule.container_path)):
            if path is not None:
                yield from _path_problems(path, f"{place}.{field}")
        if re.search(r"[*?\[]", rule.container_path or ""):
            yield f"{place}.container_path", "a pattern cannot stand here. Name one file, like /dev/modem."
        for name, value in rule.udev.items():
            if not re.fullmatch(r"[A-Za-z0-9_.]+", name) or name.islower():
                yield (
                    f"{place}.udev.{name}",
                    "not a udev property. Write it as `udevadm info` does: ID_MODEL.",
                )
            elif any(not choice or choice != choice.strip() for choice in value.split("|")):
                yield (
                    f"{place}.udev.{name}",
                    f'"{value}" is empty or has stray spaces. Write it like a* or a|b.',
                )
            elif name == "SUBSYSTEM" and not _SUBSYSTEM.fullmatch(value):
                yield f"{place}.udev.{name}", f'"{value}" is not a subsystem. Write it like tty or block.'
    taken = {rule.resource for rule in file.devices}
    for index, slots in enumerate(file.slots):
        place = f"slots[{index}]"
        yield from _resource_problems(slots.resource, place)
        if slots.resource in taken:
            yield f"{place}.resource", f'another rule has "{slots.resource}". Give slots a name of their own.'
        taken.add(slots.resource)
        if (slots.count is None) == (slots.per_cpu is None):
            yield place, "give either count or per_cpu."


def _resource_problems(name: str, place: str) -> Iterator[_Problem]:
    match = _RESOURCE.fullmatch(name)
    if not match or len(match[1]) > _LONGEST_DOMAIN:
        yield (
            f"{place}.resource",
            f'"{name}" is not an extended resource name. '
            "Write a lower-case domain, a slash and at most 63 characters, like example.com/serial.",
        )
    elif "kubernetes.io/" in name or name.startswith("requests."):
        yield f"{place}.resource", f'Kubernetes keeps "{name}" for itself. Use a domain of your own.'


def _path_problems(path: str, place: str) -> Iterator[_Problem]:
    steps = path.split("/")[2:]
    if not path.startswith("/dev/") or {"", ".", ".."} & set(steps) or not path.isprintable():
        yield place, f'"{path}" is not a plain path under /dev. Write it like /dev/ttyUSB0.'
    elif steps[0] in WORLD_WRITABLE:
        yield place, f"any user can write to /dev/{steps[0]}. Name a device file elsewhere in /dev."
    elif "**" in path or "{" in path:
        yield place, "only *, ? and [...] are patterns. Write one rule for each folder or name."
