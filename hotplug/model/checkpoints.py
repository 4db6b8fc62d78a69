"""What the kubelet's CPU and memory managers keep on disk, and the layout that they check it against."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec

from hotplug.model.idset import IdSet

CPU_FILE, MEMORY_FILE = "cpu_manager_state", "memory_manager_state"
Unsigned = Annotated[int, msgspec.Meta(ge=0)]
Ids = tuple[Unsigned, ...] | None
"""Go tells a nil list from an empty one, and so does the checksum."""


class _Wire(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"
):
    """An unknown field is refused: rewriting the file would lose it."""


class PodCpus(_Wire, frozen=True, kw_only=True):
    cpu_set: str


class Baseline(_Wire, frozen=True, kw_only=True):
    baseline: str


class CpuState(_Wire, frozen=True, kw_only=True):
    policy_name: str
    default_cpu_set: str
    entries: dict[str, dict[str, str]] = {}
    pod_entries: dict[str, PodCpus] = {}
    baselines: dict[str, dict[str, Baseline]] = {}


class Table(_Wire, frozen=True, kw_only=True):
    total: Unsigned
    system_reserved: Unsigned
    allocatable: Unsigned
    reserved: Unsigned
    free: Unsigned


class NumaState(_Wire, frozen=True, kw_only=True):
    number_of_assignments: int
    memory_map: dict[str, Table]
    cells: Ids


class Block(_Wire, frozen=True, kw_only=True):
    numa_affinity: Ids
    type: str
    size: Unsigned


Blocks = tuple[Block, ...] | None


class PodBlocks(_Wire, frozen=True, kw_only=True):
    memory_blocks: Blocks


class MemoryState(_Wire, frozen=True, kw_only=True):
    policy_name: str
    machine_state: dict[int, NumaState]
    entries: dict[str, dict[str, Blocks]] = {}
    pod_entries: dict[str, PodBlocks] = {}


Format = Literal["struct", "struct+podEntries", "data"]


@dataclass(frozen=True, slots=True)
class Checkpoint:
    state: CpuState | MemoryState
    format: Format = "struct"
    sealed: bool = True
    """False when its checksum is 0."""


@dataclass(frozen=True, slots=True)
class Place:
    node: int
    socket: int
    core: int
    """The lowest CPU number of the core, as the kubelet names it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Topology:
    cpus: Mapping[int, Place]
    """The online ones."""
    memory: int
    swap: int = 0
    nodes: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    """Bytes of `memory` and of each kind of huge page, by NUMA node."""

    @property
    def online(self) -> IdSet:
        return IdSet.of(self.cpus)


@dataclass(frozen=True, slots=True)
class Dropped:
    """An assignment that cannot be kept."""

    pod_uid: str
    container: str
    """Empty for the pod's own."""
    why: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Migration:
    file: str
    """CPU_FILE or MEMORY_FILE."""
    result: Checkpoint | None = None
    """None to leave the file as it is."""
    summary: str
    dropped: tuple[Dropped, ...] = ()
    fault: bool = False
    """The kubelet will refuse the file, and we cannot help it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Repair:
    """What stands between the kubelet and its next start."""

    migrations: tuple[Migration, ...] = ()
    misfits: tuple[str, ...] = ()
    """What to change in its configuration."""

    @property
    def obstacles(self) -> tuple[str, ...]:
        return (*self.misfits, *(each.summary for each in self.migrations if each.fault))

    @property
    def dropped(self) -> tuple[Dropped, ...]:
        return tuple(dropped for each in self.migrations for dropped in each.dropped)

    @property
    def rewrites(self) -> tuple[str, ...]:
        return tuple(each.file for each in self.migrations if each.result)
