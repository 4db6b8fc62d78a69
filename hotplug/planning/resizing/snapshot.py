"""Everything that one pass of a resize knows: what it has just observed, and what earlier passes found."""

from dataclasses import dataclass, field

from hotplug.model.errors import HotplugError
from hotplug.model.node import Node
from hotplug.model.request import Request, Victim
from hotplug.model.resize import ResizePhase, ResizeRecord, Wanted
from hotplug.model.vm import MachineRef, VirtualMachine, VmSize
from hotplug.planning.resizing.steps import Call

_LEAST_TRIES = 8


@dataclass(frozen=True, kw_only=True, slots=True)
class Found:
    """Where a node's machine runs."""

    hypervisor: str
    machine: MachineRef
    unasked: tuple[str, ...] = ()
    """A sentence for each hypervisor that has not said whether it runs a clone with the same UUID."""


@dataclass(frozen=True, slots=True)
class CallResult:
    call: Call
    vm: VirtualMachine | None = None
    """What a `Read` has found."""
    error: HotplugError | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class ApiFailure:
    """The last pass has failed at a request to the API server, or this one could not read the Node."""

    error: HotplugError
    transient: bool
    seconds: float
    tries: int
    """These two count since a pass last succeeded."""

    def outlasts(self, seconds: float) -> bool:
        """Time alone does not show an outage, since this process may have been starved or asleep."""
        return not self.transient or (self.seconds > seconds and self.tries >= _LEAST_TRIES)


@dataclass(kw_only=True, slots=True)
class PhaseProgress:
    """What is forgotten at each change of phase."""

    entered: float = 0
    made: CallResult | None = None
    """The change or the save that this phase has made."""
    answered: bool = False
    """The daemon has answered what this phase first asks of it."""
    doubted: bool = False
    """A check has failed on a state that may be out of date."""
    next_request: float = 0
    announced: bool = False
    aborted: bool = False
    lines_said: int = 0
    """Of the daemon's progress."""
    blocked_since: float | None = None


@dataclass(kw_only=True, slots=True)
class Progress:
    """What the passes so far have found. Only the record's share of it must survive a crash.

    A pass changes its own copy, which counts only once the pass's write has been stored.
    """

    phase: ResizePhase = ResizePhase.CHECKING
    within: PhaseProgress = field(default_factory=PhaseProgress)
    active_at: float = 0
    """When something last happened. The longer ago that is, the less often it looks."""

    claimed: bool = False
    record: ResizeRecord | None = None
    """The last one that it stored. Any other on the Node means that it is no longer the owner."""
    rival: tuple[ResizeRecord, float] | None = None
    """Another owner's record, and since when that has stood unchanged."""
    inherited: ResizeRecord | None = None
    """An unfinished resize, which stays in the record until this one has a target of its own."""
    boot: str = ""
    lost: bool = False
    """It may write no more, and only waits to learn the machine's size."""

    found: Found | None = None
    vm: VirtualMachine | None = None
    read_at: float | None = None
    """None if the machine may have changed since."""
    read_error: HotplugError | None = None
    unreadable_since: float = 0
    next_read: float = 0

    request: Request | None = None
    """The one that it awaits the daemon's answer to."""
    requests_sent: int = 0
    asking_since: float | None = None
    daemon_unheard: bool = False
    """It has gone ahead with no ping, and the daemon has not answered anything since."""

    asked: str = ""
    resumed: Wanted | None = None
    """The absolute size that a repeated command means."""
    resources: frozenset[str] = frozenset()
    """Those whose size it saves for the next start."""
    before: VmSize | None = None
    allocatable: tuple[int, int] | None = None
    start: VmSize | None = None
    """The size that the target was planned from. It differs from `before` if the resize was resumed."""
    target: VmSize | None = None
    after: VmSize | None = None
    awaited: Wanted = field(default_factory=Wanted)
    """What the Node must come to offer."""

    shrink: str = ""
    unplug: VmSize | None = None
    picking_up: bool = False
    """The shrink is an earlier process's. Once it has ended, the checks begin."""
    unplug_error: HotplugError | None = None
    may_land_late: bool = False
    """An unplug has been asked for, and has not been seen to end."""
    guest_size: VmSize | None = None
    has_left: bool = False

    touched: bool = False
    """Whether the machine or a pod may have been changed."""
    must_go: tuple[Victim, ...] = ()
    evicted: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    errors: tuple[HotplugError, ...] = ()
    """What the resize will end with, once it has left the Node true. The first gives the reason."""
    announced: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class ResizeSnapshot:
    name: str
    holder: str
    wanted: Wanted
    cancelled: bool = False
    cancel_cause: str = ""
    now: float
    """By the cluster's clock."""
    elapsed: float
    """Since the resize began. It stands still while the API server fails, which uses up nobody's time."""
    progress: Progress
    node: Node | None
    """None if it has gone, or if `api_failure` says why it cannot be read."""
    api_failure: ApiFailure | None = None
    found: Found | HotplugError | None = None
    """None while the hypervisors are being asked."""
    running: tuple[Call, float] | None = None
    """The call that has not ended, and for how many seconds it has run."""
    result: CallResult | None = None
    """That of a call which has ended since the last pass."""
    host_free_memory: int | None = None
    """What the machine's host has, less what has been promised."""
    host_is_changing: bool = False
    """Another resize is plugging memory there, which may be counted twice for the moment."""
