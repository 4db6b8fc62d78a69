"""What the machine has, as read from the kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotplug.model.idset import NONE, IdSet

CPU, MEMORY, SWAP, STORAGE, PODS = "cpu", "memory", "swap", "ephemeral-storage", "pods"
HUGEPAGES = "hugepages-"

ResourceList = Mapping[str, int]
"""An amount for each resource, named as on a Node: millicores for `cpu`, bytes for the rest."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Machine:
    boot: str
    online: IdSet
    size: ResourceList
    page_size: int = 4096
    ballooned: int | None = 0
    """Bytes that a balloon has taken out of MemTotal; None if it is moving, or keeps no count."""


@dataclass(frozen=True, slots=True)
class Parts:
    """CPUs and memory blocks, by their sysfs numbers."""

    cpus: IdSet = NONE
    blocks: IdSet = NONE

    def __bool__(self) -> bool:
        return bool(self.cpus or self.blocks)

    def __or__(self, other: "Parts") -> "Parts":
        return Parts(self.cpus | other.cpus, self.blocks | other.blocks)

    def __and__(self, other: "Parts") -> "Parts":
        return Parts(self.cpus & other.cpus, self.blocks & other.blocks)

    def __sub__(self, other: "Parts") -> "Parts":
        return Parts(self.cpus - other.cpus, self.blocks - other.blocks)

    def __str__(self) -> str:
        named = (("CPU", self.cpus), ("memory block", self.blocks))
        return " and ".join(f"{noun}{'s' if len(ids) > 1 else ''} {ids}" for noun, ids in named if ids)


@dataclass(frozen=True, slots=True)
class MemoryUse:
    working_set: int
    cache: int = 0
    """The part of it that the kernel could reclaim."""

    @property
    def without_cache(self) -> int:
        return max(0, self.working_set - self.cache)


@dataclass(frozen=True, kw_only=True, slots=True)
class Kubepods:
    """The cgroup that holds every pod."""

    memory_max: int | None
    cpu_weight: int
    cpus: IdSet
    """Empty when it inherits every online CPU."""
    working_set: int
    inactive_file: int = 0
    """The page cache that the working set leaves out. Pods may be reading it all the same."""
