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
from hotplug.model.state import STATE, PodsPerCore, State
from hotplug.model.text import printable
from hotplug.model.usage import HISTORY, Usage, usage_of
from hotplug.model.vm import Host, NodeIdentity, VirtualMachine
from hotplug.planning.autoscaling.history import NO_HISTORY, History, Size, decode_history
from hotplug.planning.autoscaling.pods import NODE_NAME, Labels
from hotplug.planning.autoscaling.policy import Bounds, NodePolicy
from hotplug.planning.resizing.eligibility import Eligibility, eligibility, parts_of, why_unusable
from hotplug.planning.resizing.limits import Limits, round_cpus, round_memory
from hotplug.planning.resizing.matching import identity_of

_RANGE = (MIN_CPUS, MAX_CPUS, MIN_MEMORY, MAX_MEMORY)
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
PRESSURE_TAINT = Taint("node.kubernetes.io/memory-pressure", "NoSchedule")
_MEMORY_NOISE = 100 * MIB
_MOST_ROUNDINGS = 8


@dataclass(frozen=True, kw_only=True, slots=True)
class Scaling:
    """What a Node and its daemon say about resizing it."""

    cpus: Bounds = field(default_factory=Bounds)
    memory: Bounds = field(default_factory=Bounds)
    """These two are the range in its annotations."""
    usable: frozenset[str] = frozenset((CPU, MEMORY))
    """The resources that its kubelet would follow."""
    can_widen_kubepods: bool = True
    """Running pods could use new memory, even if the Node cannot be raised for now."""
    error: str = ""
    """What is wrong with its annotations."""
    unreadable: bool = False
    """The error is about the rest of the Node."""
    history: History = NO_HISTORY
    resize: ResizeRecord | None = None
    eligibility: Eligibility = field(default_factory=Eligibility)
    obstacle: str = ""
    """Why the autoscaler leaves it alone, though `hotplug resize` might not."""
    cordoned: bool = False
    is_shrinking: bool = False
    moving: bool = False
    """Its size is being changed, by whomever."""
    offline: frozenset[str] = frozenset()
    """The resources of which somebody has left parts offline. A growth would bring those up."""
    fenced: bool = False
    eviction_percent: float = 0
    usage: Usage | None = None
    overhead: int = 0
    """How far MemTotal falls short of the machine's size."""
    plugged: tuple[int, int] | None = None
    """The CPUs and the memory that its daemon sees, online or not."""
    pressure_changed: float = 0
    """When its condition MemoryPressure last did."""
    pods_per_core: PodsPerCore | None = None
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
    scaling: Scaling = field(default_factory=Scaling)
    policy: NodePolicy | None = None
    """A node without one is never resized."""
    identity: NodeIdentity | None = None
    reported_size: tuple[int, int] = (0, 0)
    """Its machine's CPUs and memory, as well as the Node can tell."""

    @property
    def is_under_pressure(self) -> bool:
        return PRESSURE_TAINT in self.taints


@dataclass(frozen=True, kw_only=True, slots=True)
class Machine:
    hypervisor: str
    vm: VirtualMachine
    limits: Limits
    _rounded: dict[int, int] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Trying each set of DIMMs is too slow for every pass."""

    @property
    def size(self) -> Size:
        return Size.of(self.vm.size)

    @property
    def host(self) -> Host:
        return self.hypervisor, self.vm.memory_source

    def round_cpus(self, count: int) -> int:
        return round_cpus(count, self.vm)

    def round_memory(self, amount: int) -> int:
        if amount not in self._rounded:
            if len(self._rounded) >= _MOST_ROUNDINGS:
                self._rounded.clear()
            self._rounded[amount] = round_memory(amount, self.vm, self.limits.block_size)
        return self._rounded[amount]


@dataclass(frozen=True, kw_only=True, slots=True)
class Inventory:
    """What the hypervisors last said."""

    machines: Mapping[str, Machine] = field(default_factory=dict)
    """By node. One that is still being asked about is left out."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """By node: why it has no machine."""
    free_memory: Mapping[Host, int] = field(default_factory=dict)
    """For the hosts that tell."""
    returning_memory: Mapping[Host, int] = field(default_factory=dict)
    """What has been given back, and is not yet in that figure."""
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
    scaling, is_annotated = _scaling(node, cordoned), node.is_autoscaled or _misspelt(node)
    capacity = node.resources.size
    return ClusterNode(
        name=node.name,
        labels={**node.labels, NODE_NAME: node.name},
        allocatable=allocatable,
        taints=(*taints, _CORDON) if cordoned else tuple(taints),
        scaling=scaling,
        policy=NodePolicy(cpus=scaling.cpus, memory=scaling.memory) if is_annotated else None,
        identity=identity_of(node),
        reported_size=scaling.plugged or (capacity.get(CPU, 0) // 1000, capacity.get(MEMORY, 0)),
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
        usable=frozenset(each for each in (CPU, MEMORY) if not why_unusable(node, state, each)),
        can_widen_kubepods=not why_unusable(node, state, MEMORY, urgent=True),
        obstacle=_obstacle(node, state),
        cordoned=cordoned,
        is_shrinking=state.shrink is not None,
        moving=bool(unanswered or state.shrink or node.fence_kind)
        or state.size[CPU] != size.get(CPU)
        or abs(state.size[MEMORY] - size.get(MEMORY, 0)) > _MEMORY_NOISE + state.balloon,
        offline=frozenset(each for each in (CPU, MEMORY) if parts_of(state.offline, each)),
        fenced=node.fence_kind is not None,
        eviction_percent=min(readiness.eviction_percent, 99),
        usage=usage_of(node),
        overhead=(state.overhead or 0) + state.balloon,
        plugged=(
            len(state.actual.cpus) + len(state.offline.cpus),
            state.actual.memory + (state.overhead or 0) + len(state.offline.blocks) * state.block_size,
        ),
        pressure_changed=node.pressure_changed,
        pods_per_core=readiness.pods_per_core,
        movable_memory=readiness.movable_memory,
        free_slots=limits.free_slots if limits else None,
        node=Node(name=node.name, boot=node.boot, annotations={STATE: node.annotations[STATE]}),
        version=(node.boot, limits, changes),
    )


def _obstacle(node: Node, state: State) -> str:
    if UNPLUGGED in node.conditions and node.conditions[UNPLUGGED].active:
        return "with an unplug to accept"
    return "capped" if state.cap else ""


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
