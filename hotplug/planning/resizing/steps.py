"""What one pass of a resize can decide to do. Each step is made only if those before it have succeeded."""

from dataclasses import dataclass

from hotplug.model.node import Event
from hotplug.model.request import Request
from hotplug.model.resize import ResizeRecord
from hotplug.model.vm import MachineRef, VirtualMachine, VmChange, VmSize


@dataclass(frozen=True, kw_only=True, slots=True)
class WriteNode:
    """One write. It fails unless our annotations are as in the snapshot, so it proves the ownership."""

    record: ResizeRecord | None = None
    """None leaves the record as it is."""
    request: Request | None = None
    withdraw_request: bool = False


@dataclass(frozen=True, slots=True)
class Read:
    hypervisor: str
    machine: MachineRef


@dataclass(frozen=True, slots=True)
class Change:
    """Plug or unplug."""

    hypervisor: str
    machine: VirtualMachine
    change: VmChange
    timeout: float


@dataclass(frozen=True, slots=True)
class Save:
    hypervisor: str
    machine: VirtualMachine
    size: VmSize


Call = Read | Change | Save
"""It runs in a worker, one at a time, and its result arrives in a later snapshot."""


@dataclass(frozen=True, slots=True)
class AbandonCall:
    """Stop waiting for the call that is running."""


@dataclass(frozen=True, slots=True)
class Say:
    text: str


@dataclass(frozen=True, slots=True)
class PostEvent:
    event: Event


Step = WriteNode | PostEvent | AbandonCall | Call | Say
