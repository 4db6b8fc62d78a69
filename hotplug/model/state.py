"""What cannot be observed, and so is stored: the Node's state annotation, and its copy on the machine."""

import functools
from typing import Annotated, Literal

import msgspec

from hotplug.model.changes import KeptLimit
from hotplug.model.errors import HotplugError
from hotplug.model.fence import FenceHistory
from hotplug.model.guest_memory import BootMemory, KernelZone
from hotplug.model.hold import PREFIX
from hotplug.model.idset import MOST_CPUS, NONE, IdSet
from hotplug.model.kubelet import ProcessId
from hotplug.model.machine import CPU, MEMORY, Parts
from hotplug.model.memory import MemoryParts, SizeRange
from hotplug.model.node_resources import NodeResources
from hotplug.model.request import Response
from hotplug.model.stored import Seconds, Stored, decode
from hotplug.model.witness import Proof

STATE = f"{PREFIX}state"
VERSION = 1
Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class Extent(Stored, frozen=True, kw_only=True):
    cpus: IdSet
    memory: Positive
    """With a balloon's share counted in."""

    def __post_init__(self) -> None:
        if len(self.cpus) > MOST_CPUS:
            raise ValueError("no machine has that many CPUs")

    def amounts(self) -> dict[str, int]:
        return {CPU: len(self.cpus) * 1000, MEMORY: self.memory}


class Ceiling(Stored, frozen=True, kw_only=True):
    """An upper bound on what is advertised. None leaves that resource alone."""

    cpus: Positive | None = None
    memory: Positive | None = None

    def amounts(self) -> dict[str, int]:
        bounds = {CPU: self.cpus and self.cpus * 1000, MEMORY: self.memory}
        return {name: bound for name, bound in bounds.items() if bound}


class Shrink(Stored, frozen=True, kw_only=True):
    to: Ceiling
    deadline: Seconds
    ready: bool = False
    """The pods fit. Until then only the Node is lowered."""
    slack: Count = 0
    """How far above `to.memory` MemTotal may end: a block that holds its own page map gives back less."""
    balloon: Count = 0
    """The balloon's share that `to.memory` allows for."""
    offlined: Parts = Parts()
    """Recorded before any goes offline, so that whatever happens they can be put back."""
    movable: IdSet = NONE
    """The offlined blocks to put back in the movable zone, or they could never leave again."""

    memory_parts: MemoryParts = MemoryParts()
    named_cpus: IdSet = NONE
    early: Ceiling | None = None
    """The size that taking parts offline leaves before any pod is evicted."""
    request: str = ""
    """The ID of the request that began it, by which a resize knows its own."""

    @property
    def granted(self) -> Ceiling | None:
        return self.to if self.ready else self.early


class Restart(Stored, frozen=True, kw_only=True):
    at: Seconds
    size: str
    outcome: Literal["started", "done", "failed"]
    message: str = ""


class SizeHistory(Stored, frozen=True, kw_only=True):
    """The last few amounts from which a kubelet or hotplug may have worked out a container's values."""

    memory: tuple[Positive, ...] = ()
    swap: tuple[Count, ...] = ()


class Verdict(Stored, frozen=True, omit_defaults=False):
    reaches_scheduler: bool
    """Whether a hot-add would."""
    message: str
    cure: str = ""


class PodsPerCore(Stored, frozen=True, kw_only=True):
    """The kubelet's podsPerCore, under which more CPUs let a node run more pods, and its maxPods."""

    count: Positive
    most: Count


class ResizeCapabilities(Stored, frozen=True, kw_only=True):
    verdict: Verdict
    policy: str = ""
    """`current`, `older` or `none`. Empty if it is not known, or the kubelet needs none."""
    range: SizeRange | None = None
    eviction_percent: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0
    """The share of any new memory that the kubelet would keep from pods."""
    pods_per_core: PodsPerCore | None = None
    movable_memory: bool = False
    """Whether new memory would go where it can leave again."""
    resizable: tuple[str, ...] | None = None
    """Which of `cpu` and `memory` the kubelet could follow. The verdict is about both together."""
    answers_plans: bool = False
    kept: tuple[KeptLimit, ...] = ()
    """The first few of `kept_count`. They are here because this is written seldom, whatever pods do."""
    kept_count: Count = 0
    proof: Proof | None = None
    """None if the fence is off, or the daemon cannot tell yet."""
    boot_memory: BootMemory | None = None
    kernel_zone: KernelZone | None = None


class State(Stored, frozen=True, kw_only=True):
    version: int
    boot: str
    actual: Extent
    accepted: Extent
    known_parts: Parts = msgspec.field(name="seen")
    """Present at the first look, or online at some time since. Any other offline part has just arrived."""
    arrived: Parts = Parts()
    """Parts that have arrived and stayed offline."""
    offline: Parts = Parts()
    """Every part that is plugged in but offline."""
    offline_at_start: IdSet = NONE
    """Memory blocks that have been offline since the first look, and that nobody has chosen to leave so."""
    was_movable: IdSet = NONE
    """Offline blocks that a shrink took from the movable zone, to which they must return."""
    block_size: Count = 0
    balloon: Count = 0
    """The balloon's share that is being followed."""
    balloon_at_start: Count = 0
    """The share that it had when the kubelet measured the machine."""
    overhead: Count | None = None
    """How far MemTotal falls short of the nominal size."""
    history: SizeHistory = SizeHistory()
    daemon: str = ""
    pod: str = ""
    """NAMESPACE/NAME, if that daemon is a DaemonSet's."""
    stopped: bool = False
    """That daemon has ended, and none has run since."""
    readiness: ResizeCapabilities | None = None
    refused_pods: Count = 0
    """How many running pods a restarted kubelet would fail."""
    kubelet: ProcessId | None = None
    """The kubelet whose figures are known. A hold belongs to it."""
    cap: Ceiling | None = None
    cap_lifted: bool = False
    """While a kubelet starts: it would fail the running pods that exceed a cap or an unready shrink."""
    shrink: Shrink | None = None
    cordon: Literal["ours", "overridden"] | None = None
    restart: Restart | None = None
    fence: FenceHistory | None = None
    takes_requests: bool = False
    """A daemon has run that knows the request annotation."""
    response: Response | None = None

    @property
    def size(self) -> dict[str, int]:
        """The machine's CPUs and memory, less a balloon's share."""
        return self.actual.amounts() | {MEMORY: self.actual.memory - self.balloon}

    def expiring_shrink(self) -> "State":
        """Aborting a shrink is only its deadline brought forward."""
        return msgspec.structs.replace(
            self, shrink=self.shrink and msgspec.structs.replace(self.shrink, deadline=0)
        )


class KubeletReport(Stored, frozen=True, kw_only=True):
    """A kubelet's own figures, and those that hotplug has put over them or is about to."""

    kubelet: ProcessId
    kubelet_reported: NodeResources = msgspec.field(name="stale")
    shown: tuple[NodeResources, ...]


class NodeCheckpoint(Stored, frozen=True, kw_only=True):
    """The Node as last seen, for when the API server is away or an annotation has been lost."""

    state: State | None = None
    paused: bool = False
    resource_version: str = ""
    report: KubeletReport | None = msgspec.field(default=None, name="known")


class _Versioned(msgspec.Struct):
    version: int


@functools.lru_cache(maxsize=4)  # a pass asks the Node for it many times
def decode_state(text: str) -> State | None:
    header = decode(text, _Versioned)
    if header and header.version > VERSION:
        raise HotplugError(
            f"the Node's {STATE} annotation is in format {header.version}, from a newer hotplug. "
            "Upgrade hotplug, or remove that annotation."
        )
    return decode(text, State)
