"""A node's virtual machine, as its hypervisor describes it."""

from dataclasses import dataclass
from typing import Literal

from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.stored import Stored
from hotplug.model.text import counted, human_bytes


class HypervisorError(HotplugError):
    """A hypervisor has refused a call, or cannot be reached. Part of a change may have been made."""


class UnfinishedError(HypervisorError):
    """A change was asked for and has not been seen to end, so it may still happen."""


@dataclass(frozen=True, kw_only=True, slots=True)
class NodeIdentity:
    node: str
    provider_id: str
    system_uuid: str


class VmSize(Stored, frozen=True, kw_only=True, omit_defaults=False):
    cpus: int
    memory_bytes: int
    """Nominal, as the hypervisor counts it."""

    def __str__(self) -> str:
        return f"{counted(self.cpus, 'CPU')} and {human_bytes(self.memory_bytes)}"


@dataclass(frozen=True, kw_only=True, slots=True)
class Range:
    """The amounts of one resource that a running machine can be given."""

    least: int
    most: int
    steps: tuple[tuple[int, int], ...] = ((0, 1),)
    """Each is a start and a step, in rising order. An amount is a start plus a whole number of its step."""
    why_no_less: str = ""
    why_no_more: str = ""
    """These two are sentences that name the cure."""
    one_way: bool = False
    """What is added can never be unplugged."""

    @classmethod
    def fixed(cls, amount: int, why: str) -> "Range":
        return cls(least=amount, most=amount, why_no_less=why, why_no_more=why)

    def step_at(self, amount: int) -> tuple[int, int]:
        return max((each for each in self.steps if each[0] <= amount), default=self.steps[0])

    def round_up(self, amount: int) -> int:
        start, step = self.step_at(amount)
        return start - (start - amount) // step * step


@dataclass(frozen=True, kw_only=True, slots=True)
class VmDimm:
    slot: int
    size_bytes: int


@dataclass(frozen=True, kw_only=True, slots=True)
class VirtualMachine:
    id: str
    """Whatever its driver needs to read it again."""
    name: str
    """The hypervisor's own name for it."""
    size: VmSize
    next_start: VmSize
    """The size that a power cycle would give it."""
    cpus: Range
    memory: Range
    removal: Literal["unknown", "last first", "any"] = "unknown"
    """Which memory the hypervisor can be told to take. Of CPUs, the highest always go first."""
    dimms: tuple[VmDimm, ...] = ()
    """Those that can be unplugged, in the order of their slots."""
    virtio_mem: int = 0
    """The bytes that are plugged in that way."""
    pending: bool = False
    """The hypervisor is still trying to reach another size."""
    host: str = ""
    host_free_memory: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class VmChange:
    """It is absolute, so making it again does nothing more."""

    size: VmSize
    slots: IdSet = NONE
    """The DIMMs that are to go. Whatever other memory must go is virtio-mem's."""
