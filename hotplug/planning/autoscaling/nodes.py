"""A Node as the autoscaler sees it, and the machine behind it."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from hotplug.model.documents import nearest
from hotplug.model.errors import HotplugError
from hotplug.model.fence import TAINT_KEY
from hotplug.model.hold import PREFIX
from hotplug.model.machine import CPU, MEMORY, ResourceList
from hotplug.model.node import MAX_CPUS, MAX_MEMORY, MIN_CPUS, MIN_MEMORY, UNPLUGGED, Node, Taint
from hotplug.model.quantity import MIB, parse_memory, parse_milli
from hotplug.model.resize import ResizeRecord, resize_record
from hotplug.model.state import STATE, State
from hotplug.model.text import printable
from hotplug.model.vm import NodeIdentity, VirtualMachine
from hotplug.planning.autoscaling.history import HISTORY, NO_HISTORY, History, Size, decode_history
from hotplug.planning.autoscaling.pods import NODE_NAME, Labels
from hotplug.planning.resizing.eligibility import Eligibility, eligibility, parts_of, why_unusable
from hotplug.planning.resizing.limits import Limits
from hotplug.planning.resizing.matching import identity_of

_RANGE = (MIN_CPUS, MAX_CPUS, MIN_MEMORY, MAX_MEMORY)
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_MEMORY_NOISE = 100 * MIB


@dataclass(frozen=True, slots=True)
class Bounds:
    """A resource with no `most` is never moved."""

    least: int | None = None
    most: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Scaling:
    """What is known only of a node that has a `max-cpus` or `max-memory` annotation."""

    cpus: Bounds = Bounds()
    memory: Bounds = Bounds()
    error: str = ""
    """What is wrong with its annotations."""
    unreadable: bool = False
    """The error is about the rest of the Node."""
    history: History = NO_HISTORY
    resize: ResizeRecord | None = None
    eligibility: Eligibility = field(default_factory=Eligibility)
    obstacle: str = ""
    """Why the autoscaler leaves it alone, though `hotplug resize` might not."""
    moving: bool = False
    """Its size is being changed, by whomever."""
    offline: frozenset[str] = frozenset()
    """The resources of which somebody has left parts offline. A growth would bring those up."""
    fenced: bool = False
    eviction_percent: float = 0
    memory_in_use: int = 0
    movable_memory: bool = False
    free_slots: int | None = None
    node: Node | None = None
    """As much of it as is needed for its machine's limits."""
    version: tuple[object, ...] = ()
    """When this changes, the hypervisor must be asked about the machine again."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ClusterNode:
    name: str
    labels: Labels
    allocatable: ResourceList
    taints: tuple[Taint, ...] = ()
    """Those that keep pods off. The fence is not among them, as it is lifted within seconds."""
    scaling: Scaling | None = None
    identity: NodeIdentity | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Machine:
    hypervisor: str
    vm: VirtualMachine
    limits: Limits

    @property
    def size(self) -> Size:
        return Size.of(self.vm.size)

    @property
    def host(self) -> tuple[str, str]:
        return self.hypervisor, self.vm.host


@dataclass(frozen=True, kw_only=True, slots=True)
class Inventory:
    """What the hypervisors last said."""

    machines: Mapping[str, Machine] = field(default_factory=dict)
    """By node. One that is still being asked about is left out."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """By node: why it has no machine."""
    free_memory: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """By hypervisor and host, for those that tell."""
    unconfirmed: Set[str] = frozenset()
    """The nodes of which some hypervisor has not said whether it has a machine with their UUID too."""
    unreachable_hypervisors: frozenset[str] = frozenset()


def summarize(node: Node, allocatable: ResourceList) -> ClusterNode:
    """`allocatable` has the resources of device plugins too."""
    cordoned = node.cordon_owner not in (None, "fence")
    taints = (
        Taint(each.key, each.effect, each.value)
        for each in node.taints
        if each.effect != "PreferNoSchedule" and each.key not in (TAINT_KEY, _CORDON.key)
    )
    return ClusterNode(
        name=node.name,
        labels={**node.labels, NODE_NAME: node.name},
        allocatable=allocatable,
        taints=(*taints, _CORDON) if cordoned else tuple(taints),
        scaling=_scaling(node, cordoned) if node.is_autoscaled or _misspelt(node) else None,
        identity=identity_of(node),
    )


def _misspelt(node: Node) -> list[str]:
    ends = (f"{PREFIX}min", f"{PREFIX}max")
    return [name for name in node.annotations if name.lower().startswith(ends) and name not in _RANGE]


def _scaling(node: Node, cordoned: bool) -> Scaling:
    for name in _misspelt(node):
        error = f"{name}: no such annotation. {nearest(name, _RANGE)}"
        return Scaling(error=printable(error, 300), obstacle="with a bad annotation")
    try:
        cpus, memory = _bounds(node, MIN_CPUS, MAX_CPUS), _bounds(node, MIN_MEMORY, MAX_MEMORY)
        history, state = decode_history(node.annotations.get(HISTORY, "")), node.current_state
        resize = resize_record(node)
    except (ValueError, HotplugError) as error:
        return Scaling(error=printable(error, 300), obstacle="with a bad annotation")
    if not (state and state.readiness):
        return Scaling(
            cpus=cpus, memory=memory, history=history, resize=resize, eligibility=eligibility(node)
        )
    readiness, size = state.readiness, node.resources.size
    if why_unusable(node, state, CPU):
        cpus = Bounds()
    if why_unusable(node, state, MEMORY):
        memory = Bounds()
    request, limits = node.request, readiness.range
    unanswered = request and not (state.response and state.response.id == request.id and state.response.done)
    # The guest loses a part before its hypervisor stops counting it, so the end of each change counts too.
    changes = (state.actual, state.offline, state.accepted, not state.shrink, resize and resize.spec.holder)
    return Scaling(
        cpus=cpus,
        memory=memory,
        history=history,
        resize=resize,
        eligibility=eligibility(node),
        obstacle=_obstacle(node, state, cordoned, usable=bool(cpus.most or memory.most)),
        moving=bool(unanswered or state.shrink or node.fence_kind)
        or state.size[CPU] != size.get(CPU)
        or abs(state.size[MEMORY] - size.get(MEMORY, 0)) > _MEMORY_NOISE + state.balloon,
        offline=frozenset(each for each in (CPU, MEMORY) if parts_of(state.offline, each)),
        fenced=node.fence_kind is not None,
        eviction_percent=min(readiness.eviction_percent, 99),
        memory_in_use=readiness.memory_in_use,
        movable_memory=readiness.movable_memory,
        free_slots=limits.free_slots if limits else None,
        node=Node(name=node.name, boot=node.boot, annotations={STATE: node.annotations[STATE]}),
        version=(node.boot, limits, changes),
    )


def _obstacle(node: Node, state: State, cordoned: bool, *, usable: bool) -> str:
    causes = {
        "cordoned": cordoned,
        "with an unplug to accept": UNPLUGGED in node.conditions and node.conditions[UNPLUGGED].active,
        "capped": state.cap is not None,
        "unable to use a hot-add": not usable,
    }
    return next((cause for cause, holds in causes.items() if holds), "")


def _bounds(node: Node, least_name: str, most_name: str) -> Bounds:
    least, most = _bound(node, least_name), _bound(node, most_name)
    if least and most and least > most:
        raise ValueError(f"{least_name} is more than {most_name}. Lower the one, or raise the other.")
    return Bounds(least, most)


def _bound(node: Node, name: str) -> int | None:
    if (text := node.annotations.get(name)) is None:
        return None
    try:
        return parse_memory(text) if name in (MIN_MEMORY, MAX_MEMORY) else _parse_cpus(text)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _parse_cpus(text: str) -> int:
    try:
        cpus, rest = divmod(parse_milli(text), 1000)
    except ValueError:
        cpus = rest = 0
    if rest or not 1 <= cpus <= 65536:
        raise ValueError(f'"{text[:64]}" is not a number of CPUs. Write a whole number, such as 8.')
    return cpus
