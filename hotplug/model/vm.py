"""A node's virtual machine, as its hypervisor describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.stored import Stored
from hotplug.model.text import counted, human_bytes

Host = tuple[str, str]
"""A hypervisor, and the `memory_source` of some of its machines."""
Guard = Callable[[], None]
"""It raises a MachineError if a change may no longer be made."""


def unguarded() -> None:
    pass


class HypervisorError(HotplugError):
    """A driver's call has failed. Unless it is a MachineError, the hypervisor as a whole is in trouble."""


class LoginRefusedError(HypervisorError):
    """The hypervisor does not accept the credentials. Trying again at once cannot help."""


class MachineError(HypervisorError):
    """The trouble is one machine's, or its host's. Part of a change may have been made."""


class MachineGoneError(MachineError):
    """The machine no longer runs there, or its ID is now another's. It must be looked up again."""


class SizeChangedError(MachineError):
    """The machine was not as the change expected, so the change was not made. Read it, and plan again."""


class LapsedError(MachineError):
    """A change has stopped, perhaps half-way, as its resize can no longer be sure that it owns the node."""


class UnfinishedError(MachineError):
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
class MachineRef:
    """A running machine. Any connection to its hypervisor can read it by this."""

    id: str
    """Whatever its driver needs to read it again."""
    name: str
    """The hypervisor's own name for it."""
    uuid: str = ""
    """In lower case."""
    other_uuid: str = ""
    """The same UUID in another form that the guest may report."""
    host: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Listing:
    """Every running machine of one hypervisor."""

    machines: tuple[MachineRef, ...]
    provider: str = ""
    """The scheme of the providerIDs that this hypervisor's cloud provider writes."""
    gaps: tuple[str, ...] = ()
    """Sentences on what could not be listed. A machine that is not found may be there."""

    def matching(self, node: NodeIdentity) -> list[MachineRef]:
        """The machines with that Node's UUID. A name is never enough."""
        scheme, _, path = node.provider_id.lower().partition("://")
        named = path.rpartition("/")[2]
        uuids = {node.system_uuid.lower(), named} - {""}
        found = [each for each in self.machines if uuids & {each.uuid, each.other_uuid}]
        if named and scheme == self.provider:
            # Each Proxmox cluster numbers its own machines, so an ID only tells clones apart.
            return [each for each in found if named in (each.id, each.uuid)]
        return found


@dataclass(frozen=True, kw_only=True, slots=True)
class VirtualMachine(MachineRef):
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
    host_free_memory: int | None = None
    host_memory_advice: str = ""
    """Sentences on what limits that figure, and on the setting that would allow more."""
    huge_pages: str = ""
    """The size of the host's pages from whose pool it takes its memory."""
    awaits_power_cycle: bool = False
    """Its next start will give it more room to grow."""
    next_fixed_memory: int | None = None
    """If its next start turns its memory into DIMMs, what is left outside them."""
    starts_ballooned: bool = False
    """At its next start, a balloon takes memory that the guest has now."""
    warnings: tuple[str, ...] = ()
    """Sentences on settings under which the guest does not keep all of its size."""

    @property
    def memory_source(self) -> str:
        """Machines with the same one compete for memory."""
        return f"{self.host} ({self.huge_pages} huge pages)" if self.huge_pages else self.host


@dataclass(frozen=True, kw_only=True, slots=True)
class VmChange:
    """It is absolute, so making it again does nothing more."""

    expected: VmSize
    """The size that it was planned from. Made from any other, a growth could take something away."""
    size: VmSize
    slots: IdSet = NONE
    """The DIMMs that are to go. Whatever other memory must go is virtio-mem's."""

    def is_due(self, name: str, present: VmSize) -> bool:
        """Whether a machine of the `present` size still needs it. Raises SizeChangedError."""
        if present == self.size:
            return False
        if present != self.expected:
            raise SizeChangedError(
                f"something else has resized {name} meanwhile, from {self.expected} to {present}. Try again."
            )
        return True
