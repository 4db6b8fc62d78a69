"""What a pass of the autoscaler starts from, and the steps that it can decide on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hotplug.model.node import Event
from hotplug.model.quantity import GIB
from hotplug.model.resize import Wanted
from hotplug.planning.autoscaling.history import History, Size
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory
from hotplug.planning.autoscaling.pods import Labels, Pod, Storage


@dataclass(frozen=True, kw_only=True, slots=True)
class Policy:
    shrink_after: float = 600
    headroom_percent: int = 20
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
    warning: Event | None = None
    resumed: bool = False
    """It picks up what an earlier leader has left, or an unplug that was not seen to end."""


@dataclass(frozen=True, slots=True)
class CancelShrink:
    node: str
    pod: Pod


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
