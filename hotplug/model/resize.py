"""What a resize is asked for, and the one record that it keeps on the Node.

The record is a lease, so that one process resizes a node at a time. It is all that the next process needs
to pick up after a crash. The daemon reads it to learn whether an unplug has begun. A node can write its own
annotations, so a record never starts a resize and never carries one further than was asked.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from hotplug.model.errors import HotplugError
from hotplug.model.hold import PREFIX
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import Node
from hotplug.model.quantity import Amount
from hotplug.model.state import Count
from hotplug.model.stored import Stored, decode
from hotplug.model.vm import VmSize

RESIZE = f"{PREFIX}resize"
VERSION = 2
AUTOSCALER = "hotplug autoscale"
LEASE = 15.0
"""Seconds without a renewal, after which a resize's process is taken for dead."""
ABANDONED_AFTER = 4 * LEASE
"""The same for a reader that has not watched the record, and must allow for the difference of two clocks."""


class ResizePhase(StrEnum):
    CHECKING = "Checking"
    GROWING = "Growing"
    PREPARING = "Preparing"
    """The daemon lowers the Node and makes the pods fit."""
    UNPLUGGING = "Unplugging"
    CONFIRMING = "Confirming"
    """The guest is asked what it has lost."""
    SAVING = "Saving"
    FINISHING = "Finishing"
    """The daemon ends the shrink, at the size that the machine really has."""
    UNDOING = "Undoing"
    WAITING = "Waiting"
    """For the Node to offer the new size."""
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def has_ended(self) -> bool:
        return self in (ResizePhase.SUCCEEDED, ResizePhase.FAILED)


class ResizeReason(StrEnum):
    """Why a resize has failed, or cannot begin."""

    NO_DAEMON = "NoDaemon"
    DAEMON_STARTING = "DaemonStarting"
    DAEMON_SILENT = "DaemonSilent"
    PAUSED = "Paused"
    NOT_READY = "NodeNotReady"
    BUSY = "Busy"
    """Another resize or command is at work on the node."""
    MACHINE_NOT_FOUND = "MachineNotFound"
    HOST_FULL = "HostFull"
    REFUSED = "Refused"
    CANCELLED = "Cancelled"
    INTERRUPTED = "Interrupted"
    """It was cancelled after it had changed something."""
    MACHINE_FAILED = "MachineFailed"
    HYPERVISOR_FAILED = "HypervisorFailed"
    NODE_FAILED = "NodeDidNotFollow"
    RECORD_LOST = "RecordLost"
    API_FAILED = "ApiServerFailed"


class ResizeError(HotplugError):
    def __init__(self, message: str, reason: ResizeReason = ResizeReason.NODE_FAILED) -> None:
        super().__init__(message)
        self.reason = reason


class RefusedError(ResizeError):
    """A check has failed before the machine was touched."""

    exit_code = 4

    def __init__(self, message: str, reason: ResizeReason = ResizeReason.REFUSED) -> None:
        super().__init__(message, reason)


@dataclass(frozen=True, kw_only=True, slots=True)
class Wanted:
    """The size to give a machine. None leaves that resource alone."""

    cpus: Amount | None = None
    memory: Amount | None = None
    only: Literal["grow", "shrink"] | None = None
    """The one direction allowed, for a size that was decided from an earlier look at the machine."""
    urgent: bool = False
    """Running pods need the memory, so it is plugged even while the Node cannot be raised."""

    @classmethod
    def exactly(
        cls,
        *,
        cpus: int | None = None,
        memory: int | None = None,
        only: Literal["grow", "shrink"] | None = None,
        urgent: bool = False,
    ) -> "Wanted":
        return cls(
            cpus=Amount(cpus) if cpus else None,
            memory=Amount(memory) if memory else None,
            only=only,
            urgent=urgent,
        )

    @property
    def resources(self) -> frozenset[str]:
        return frozenset(name for name, amount in ((CPU, self.cpus), (MEMORY, self.memory)) if amount)

    def starting_from(self, present: VmSize) -> VmSize:
        return VmSize(
            cpus=self._amount(self.cpus, present.cpus),
            memory_bytes=self._amount(self.memory, present.memory_bytes),
        )

    def _amount(self, asked: Amount | None, present: int) -> int:
        amount = asked.starting_from(present) if asked else present
        if self.only == "grow":
            return max(amount, present)
        return min(amount, present) if self.only == "shrink" else amount

    def __str__(self) -> str:
        return f"cpus={self.cpus or ''},memory={self.memory or ''}"


class ResizeSpec(Stored, frozen=True, kw_only=True):
    holder: str = ""
    """A random ID of the process that owns the resize. It is empty once that has let go."""
    by: str = ""
    asked: str = ""
    target: VmSize | None = None
    """What `asked` came to, so that `+2` is not added twice."""
    batch: str = ""
    """The run of a relative `resize --selector` that this is part of."""


class ResizeStatus(Stored, frozen=True, kw_only=True):
    phase: str = ""
    reason: str = ""
    """These two are a ResizePhase and a ResizeReason. As text, a later release's do not garble the record."""
    cause: str = ""
    """The reason in words, and never in a hypervisor's own."""
    renewed: Annotated[float, msgspec.Meta(ge=0, lt=1e11)] = 0
    before: VmSize | None = None
    after: VmSize | None = None
    allocatable: tuple[Count, Count] | None = None
    """The millicores and bytes that the Node offered at the size `before`."""
    request: str = ""
    """The ID of its latest request, by which the daemon tells the owner's abort from anyone else's."""
    shrink: str = ""
    """The ID of the request that prepares its shrink, until that shrink has ended."""
    unplug: VmSize | None = None
    """Written before the hypervisor is asked to shrink to this."""
    batch_ended: bool = False


class ResizeRecord(Stored, frozen=True, kw_only=True):
    version: int
    spec: ResizeSpec = ResizeSpec()
    status: ResizeStatus = ResizeStatus()

    def is_held(self, now: float, lease: float = ABANDONED_AFTER) -> bool:
        return bool(self.spec.holder) and now - self.status.renewed < lease

    @property
    def is_unfinished(self) -> bool:
        """Whether it is under way, or has left work for the next resize."""
        status = self.status
        unfollowed = status.reason == ResizeReason.DAEMON_SILENT and status.after not in (None, status.before)
        return (
            bool(self.spec.holder or status.shrink or unfollowed) or status.reason == ResizeReason.INTERRUPTED
        )


class _Version1(Stored, frozen=True, kw_only=True):
    version: int
    holder: str = ""
    by: str = ""
    renewed: float = 0
    asked: str = ""
    before: VmSize | None = None
    target: VmSize | None = None
    shrink: str = ""
    unplug: VmSize | None = None

    def upgraded(self) -> ResizeRecord:
        """It had no phase, and was removed on success."""
        if not self.holder:
            phase = ResizePhase.FAILED
        elif self.shrink:
            phase = ResizePhase.UNPLUGGING if self.unplug else ResizePhase.PREPARING
        else:
            phase = ResizePhase.GROWING if self.target else ResizePhase.CHECKING
        status = ResizeStatus(
            phase=phase,
            reason="" if self.holder else ResizeReason.INTERRUPTED,
            renewed=self.renewed,
            before=self.before,
            shrink=self.shrink,
            unplug=self.unplug,
        )
        spec = ResizeSpec(holder=self.holder, by=self.by, asked=self.asked, target=self.target)
        return ResizeRecord(version=VERSION, spec=spec, status=status)


class _Versioned(Stored, frozen=True):
    version: int


def resize_record(node: Node) -> ResizeRecord | None:
    """A garbled record reads as none. Raises RefusedError for that of a newer release."""
    text = node.annotations.get(RESIZE, "")
    header = decode(text, _Versioned)
    if header and header.version > VERSION:
        raise RefusedError(
            f"the {RESIZE} annotation of {node.name} is in format {header.version}, from a newer hotplug. "
            "Upgrade hotplug, or remove that annotation."
        )
    if header and header.version == 1:
        old = decode(text, _Version1)
        return old.upgraded() if old else None
    return decode(text, ResizeRecord)


def readable_record(node: Node) -> ResizeRecord | None:
    """The record, for a reader that must not be stopped by a newer release's."""
    try:
        return resize_record(node)
    except RefusedError:
        return None


def begun_unplug(node: Node) -> ResizeRecord | None:
    """The resize whose hypervisor may at any moment take the parts of the Node's standing shrink."""
    record = readable_record(node)
    if not (record and record.status.unplug):
        return None
    state = node.current_state
    return record if state and state.shrink and state.shrink.request == record.status.shrink else None


def resize_under_way(node: Node, now: float) -> ResizeRecord | None:
    """The resize that a live process is making, or whose unplug may still happen."""
    record = readable_record(node)
    return record if record and record.is_held(now) else begun_unplug(node)
