"""Checks on a description's fields. Each raises ValueError, naming the field and the cure."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from hotplug.model.documents import nearest
from hotplug.model.quantity import MIB, format_binary, parse_memory, parse_milli, parse_whole

T = TypeVar("T")
Amount = str | int | float
MAX_CONTAINERS = 20_000
MAX_BLOCKS = 1 << 18
MAX_NUMA_NODES = 64
MAX_NODES = 32
HUGEPAGE_SIZES = ("2Mi", "1Gi")
_RESOURCES = ("cpu", "memory", "ephemeral-storage", *(f"hugepages-{size}" for size in HUGEPAGE_SIZES))
_SIGNALS = ("memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available")


def parsed(field: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None


def name(field: str, value: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", value):
        raise ValueError(f'{field}: "{value[:64]}" is not a name. Use lower-case letters, digits and dashes')


def version(value: str, example: str) -> None:
    if not re.fullmatch(r"v?[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}[-+.\w]{0,40}", value):
        raise ValueError(f"version: not a full version. Write all three parts, like {example}")


def cgroup_root(value: str) -> None:
    if not re.fullmatch(r"/?|(/[-\w]{1,40}){1,4}/?", value):
        raise ValueError(f'cgroupRoot: "{value[:64]}" is not a cgroup. Write it like /pods')


def within(field: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{field}: {value} is out of range. Give {low} to {high}")


def unique(field: str, names: Iterable[str]) -> None:
    seen = set()
    for each in names:
        if each in seen:
            raise ValueError(f"{field}: {each} is given twice. Rename one")
        seen.add(each)


def size(field: str, value: Amount) -> int:
    """Zero, or a number of bytes too large to be a forgotten unit."""
    return parsed(field, parse_whole, value) and parsed(field, parse_memory, value)


def blocks(memory: Amount, block_size: int) -> int:
    count, rest = divmod(parse_memory(memory), block_size)
    if rest:
        nearby = format_binary((count + 1) * block_size)
        if str(memory)[-1] in "GT":
            nearby = f"{memory}i"
        raise ValueError(f'"{memory}" is not a whole number of {block_size // MIB}Mi blocks. Try {nearby}.')
    if count > MAX_BLOCKS:
        raise ValueError(f'"{memory}" makes over {MAX_BLOCKS} blocks. Give less, or a larger blockSize.')
    return count


def resources(field: str, values: Mapping[str, Amount]) -> None:
    for key, value in values.items():
        if key not in _RESOURCES and "/" not in key:
            raise ValueError(f"{field}.{key}: no such resource. {nearest(key, _RESOURCES)}")
        parsed(f"{field}.{key}", parse_milli, value)
        if key != "cpu" and str(value).endswith("m"):
            raise ValueError(f'{field}.{key}: "{value}" is in thousandths. Write {str(value)[:-1]}Mi')


def requests_and_limits(
    requests: Mapping[str, Amount],
    limits: Mapping[str, Amount],
    fields: tuple[str, str] = ("requests", "limits"),
) -> None:
    resources(fields[0], requests)
    resources(fields[1], limits)
    for key in requests.keys() & limits.keys():
        if parse_milli(requests[key]) > parse_milli(limits[key]):
            raise ValueError(f"{fields[0]}.{key}: {requests[key]} is above its limit. Lower it")


def thresholds(values: Mapping[str, Amount]) -> None:
    for key, value in values.items():
        if key not in _SIGNALS:
            raise ValueError(f"evictionHard.{key}: no such signal. {nearest(key, _SIGNALS)}")
        if not str(value).endswith("%"):
            parsed(f"evictionHard.{key}", parse_whole, value)
        elif not re.fullmatch(r"(100|[0-9]{1,2}(\.[0-9]+)?)%", str(value)):
            raise ValueError(f'evictionHard.{key}: "{value}" is not a percentage. Write it like 7.5%')


def hugepages(pools: Mapping[str, int], memory: int) -> None:
    for key, count in pools.items():
        if key not in HUGEPAGE_SIZES:
            raise ValueError(f"hugepages.{key}: no such page size. {nearest(key, HUGEPAGE_SIZES)}")
        within(f"hugepages.{key}", count, 0, memory // parse_whole(key))
