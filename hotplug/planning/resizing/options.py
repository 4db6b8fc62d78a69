"""How a resize is to be made, and how it has ended."""

from dataclasses import dataclass
from typing import Literal

from hotplug.model.errors import HotplugError
from hotplug.model.request import Victim
from hotplug.model.resize import LEASE, ResizeReason
from hotplug.model.vm import VmSize

Status = Literal["resized", "unchanged", "planned", "refused", "cancelled", "failed"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Options:
    evict: bool = False
    force: bool = False
    """Evict even a pod that would not come back whole."""
    ignore_warnings: bool = False
    dry_run: bool = False
    host_reserve: int = 0
    """Bytes that growth must leave free on the host."""
    by: str = "hotplug resize"
    """Who is resizing, for the Event and for whoever finds the node taken."""
    batch: str = ""
    """The run of a relative `--selector`. A node that it has resized already is not resized again."""
    timeout: float = 300
    """For each of making room, the hypervisor's work, the Node's following it, and an API server's outage."""
    lease: float = LEASE
    poll: float = 0.1
    settle: float = 10
    """How long the guest may lag behind the hypervisor, and a passing obstacle may last."""
    margin: float = 300
    """How long a prepared shrink outlasts two timeouts. It must cover the difference between two clocks."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Result:
    node: str
    status: Status = "failed"
    """After `refused`, the machine is as it was. After the last two, `after` tells, if it can be read."""
    reason: ResizeReason | None = None
    cause: str = ""
    """The error in words that may be shown in the cluster."""
    hypervisor: str = ""
    machine: str = ""
    before: VmSize | None = None
    target: VmSize | None = None
    after: VmSize | None = None
    must_go: tuple[Victim, ...] = ()
    evicted: tuple[str, ...] = ()
    unplug_unfinished: bool = False
    """The Node stays lowered until the shrink is picked up, or runs out."""
    warnings: tuple[str, ...] = ()
    error: HotplugError | None = None
