"""What a plan shows."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Change:
    kind: Literal["node", "cgroup", "container", "machine", "pod", "kubelet"]
    name: str
    field: str
    current: int | str
    desired: int | str


@dataclass(frozen=True, slots=True)
class Skipped:
    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class KeptLimit:
    """A container's limit that stays above a new kubelet's on purpose. It is no undone work."""

    name: str
    field: str
    current: int | str
    desired: int | str
    reason: str


def same_pages(current: int | None, desired: int | None, page_size: int) -> bool:
    """The kernel rounds a memory limit down to whole pages. None is `max`."""
    if current is None or desired is None:
        return current is desired
    return current // page_size == desired // page_size


def limit_value(limit: int | None) -> int | str:
    return "max" if limit is None else limit
