"""What a pass of the autoscaler starts from, and the steps that it can decide on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from hotplug.model.node import Event
from hotplug.model.quantity import GIB
from hotplug.model.resize import Wanted
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory
from hotplug.planning.autoscaling.pods import Labels, Pod, Storage
from hotplug.planning.autoscaling.record import Record


@dataclass(frozen=True, kw_only=True, slots=True)
class Policy:
    shrink_after: float = 600
    headroom_percent: int = 20
    host_reserve: int = 2 * GIB
    max_concurrent: int = 10
    max_per_hour: int = 120
    scheduler_grace: float = 60
    """How long the scheduler has to use the room that was made for a pod."""
    stuck_after: float = 300
    """From then on a resize is no longer counted on, and its hypervisor gets no other."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Snapshot:
    now: float
    nodes: Sequence[ClusterNode]
    pods: Sequence[Pod]
    """All that have not finished."""
    inventory: Inventory
    storage: Storage = field(default_factory=Storage)
    namespaces: Mapping[str, Labels] = field(default_factory=dict)
    running: Collection[str] = ()
    """The nodes that this process is resizing. An attempt on any other was left by an earlier leader."""


@dataclass(frozen=True, slots=True)
class Resize:
    """Store the record, and then carry out its attempt."""

    node: str
    hypervisor: str
    record: Record
    wanted: Wanted
    pods: tuple[Pod, ...] = ()
    warning: Event | None = None
    resumed: bool = False


@dataclass(frozen=True, slots=True)
class CancelShrink:
    node: str
    pod: Pod


@dataclass(frozen=True, slots=True)
class Store:
    node: str
    record: Record


@dataclass(frozen=True, slots=True)
class Explain:
    """It is planned for as long as it is true, and posted once."""

    subject: Pod | str
    """A pod, or a node's name."""
    event: Event


Step = Resize | CancelShrink | Store | Explain
