"""What a pass of the autoscaler starts from, and the steps that it can decide on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hotplug.model.node import Event
from hotplug.model.quantity import GIB
from hotplug.model.resize import Wanted
from hotplug.model.usage import DEFAULT_TARGET
from hotplug.planning.autoscaling.history import History, Size
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory
from hotplug.planning.autoscaling.pods import Labels, Pod
from hotplug.planning.autoscaling.storage import Storage


@dataclass(frozen=True, kw_only=True, slots=True)
class Policy:
    shrink_after: float = 600
    """Infinity is never."""
    headroom_percent: int = 20
    target_utilization: int = DEFAULT_TARGET
    """The percentage of memory in use that a node grows to stay under. With 0, use grows nothing."""
    host_reserve: int = 2 * GIB
    max_concurrent: int = 10
    max_per_hour: int | None = None
    """None follows the size of the cluster."""
    scheduler_grace: float = 60
    """How long the scheduler has to use the room that was made for a pod."""
    stuck_after: float = 300
    """From then on a resize is no longer counted on."""

    def hourly_limit(self, nodes: int) -> int:
        """The default is there to stop a runaway. It lets each node grow and shrink every ten minutes."""
        return self.max_per_hour or max(120, 12 * nodes)


class Demand(NamedTuple):
    """A size that something asks for, as the hypervisor counts. 0 asks for nothing."""

    name: str
    cpus: int = 0
    memory: int = 0
    grows: bool = False
    """Without this, it only keeps the machine from shrinking."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Attempt:
    """A resize of the autoscaler's that is under way, as a plan counts it."""

    start: Size
    to: Size
    since: float
    """When it was last given a target."""
    cpu: int
    memory: int
    """These two are what the Node offers to pods at the larger of the two sizes."""
    urgent: bool = False
    """Running pods need its memory."""
    slow: bool = False
    """The daemon or the machine has not answered its first questions, though it should have by now."""
    ended: bool = False
    """It still counts, until the watch shows the Node as it has left it."""

    @property
    def grows(self) -> bool:
        return self.to.cpus >= self.start.cpus and self.to.memory >= self.start.memory


@dataclass(frozen=True, kw_only=True, slots=True)
class Snapshot:
    now: float
    nodes: Sequence[ClusterNode]
    pods: Sequence[Pod]
    """All that have not finished."""
    inventory: Inventory
    storage: Storage = field(default_factory=Storage)
    namespaces: Mapping[str, Labels] = field(default_factory=dict)
    running: Mapping[str, Attempt] = field(default_factory=dict)
    """By node, the resizes that this process is making."""


@dataclass(frozen=True, slots=True)
class Resize:
    """Begin a resize, or give a running growth a larger target."""

    node: str
    attempt: Attempt
    wanted: Wanted
    pods: tuple[Pod, ...] = ()
    events: tuple[Event, ...] = ()
    """For the Node."""
    resumed: bool = False
    """It picks up what an earlier leader has left, or an unplug that was not seen to end."""
    causes: tuple[str, ...] = ()
    """The names of the demands that a growth is for."""
    donates_to: str = ""
    """The node that a shrink makes room for on their host."""


@dataclass(frozen=True, slots=True)
class CancelShrink:
    node: str
    why: str


@dataclass(frozen=True, slots=True)
class Store:
    node: str
    history: History


@dataclass(frozen=True, slots=True)
class Explain:
    """It is planned for as long as it is true, and posted once."""

    subject: Pod | str
    """A pod, or a node's name."""
    event: Event


Step = Resize | CancelShrink | Store | Explain
