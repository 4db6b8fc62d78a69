"""Pack the waiting pods onto nodes, each where the least growth makes room for it."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from msgspec import structs

from hotplug.model.node import FENCE_TAINT
from hotplug.model.placement import Placement
from hotplug.model.resize import ResizeReason
from hotplug.planning.autoscaling.budget import HOST_IS_SHORT, Budget
from hotplug.planning.autoscaling.candidates import Candidates, NodeGroups
from hotplug.planning.autoscaling.filters import NodeFilters
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import BYTES_PER_MILLICORE, NodeInfo
from hotplug.planning.autoscaling.nodes import PRESSURE_TAINT, ClusterNode
from hotplug.planning.autoscaling.pods import Pod, PodSpec
from hotplug.planning.autoscaling.sharing import Donors
from hotplug.planning.autoscaling.snapshot import Snapshot
from hotplug.planning.autoscaling.topology import Topology, TopologyRules
from hotplug.planning.autoscaling.totals import UNLIMITED, Need, cpu_limit, memory_limit

_COMPARED = 16
"""Of the nodes that lack the least, so many are compared by their growth in the hypervisor's steps."""
_LAST_RESORT = 1 << 62
_NO_LIFT = (ResizeReason.NO_DAEMON, ResizeReason.DAEMON_SILENT)


def urgency(pod: Pod) -> tuple[object, ...]:
    """Higher priorities first, and then the largest, which packs best. Replicas end up side by side."""
    spec = pod.spec
    return -spec.priority, -spec.cpu * BYTES_PER_MILLICORE - spec.memory, spec.cpu, pod.namespace, pod.name


@dataclass(slots=True)
class _Search:
    """What is worked out for one pod, and holds for its replicas."""

    key: tuple[object, ...]
    rules: TopologyRules | None
    names: frozenset[str]
    excluded: Counter[str]
    """Why the other nodes that may be resized are not among those, with how many."""
    ranked: list[NodeInfo] | None = None
    """Those that have room or may get it, by how much they lack."""
    candidates: Candidates = field(default_factory=Candidates)
    failure: Counter[str] | None = None


class Packer:
    def __init__(
        self, snapshot: Snapshot, infos: Mapping[str, NodeInfo], budget: Budget, donors: Donors
    ) -> None:
        self._snapshot, self._infos, self._budget, self._donors = snapshot, infos, budget, donors
        self._filters = NodeFilters([_as_it_will_be(node, snapshot.now) for node in snapshot.nodes])
        self._under_pressure = frozenset(node.name for node in snapshot.nodes if node.is_under_pressure)
        self._freeing = [info for info in infos.values() if info.leaving_pods]
        self._managed = frozenset(name for name, info in infos.items() if info.managed)
        self._placed: list[Pod] = []
        self._groups: dict[tuple[frozenset[str], frozenset[str]], NodeGroups] = {}
        self._reaches: dict[object, tuple[frozenset[str], Counter[str]]] = {}
        self._search: _Search | None = None
        self._held: dict[str, Need] = {}
        """By pool, the least growth for the present pod that only the pool's limits rule out."""
        self._repelled = any(pod.spec.anti_affinity for pod in snapshot.pods)

    @cached_property
    def _topology(self) -> Topology:
        return Topology([*self._snapshot.pods, *self._placed], self._filters, self._snapshot.namespaces)

    def fits(self, pod: Pod, info: NodeInfo) -> bool:
        """With no more growth."""
        search, spec = self._search_for(pod), pod.spec
        return info.name in search.names and not (
            any(info.lacks_for(spec)) or self._obstacle(search, spec, info)
        )

    def put(self, pod: Pod, info: NodeInfo) -> None:
        search = self._search_for(pod)
        info.take(pod.spec)
        self._placed.append(structs.replace(pod, node=info.name))
        if "_topology" in vars(self):
            self._topology.add(self._placed[-1])
        if search.rules:
            search.rules.place(info.name)
        if search.ranked is not None:
            if info in search.ranked:
                search.ranked.remove(info)
            insort(search.ranked, info, key=self._rank_of(pod.spec))

    def place_after_others(self, pod: Pod) -> NodeInfo | None:
        """The node, if any, that will have room for the pod once its terminating pods have gone."""
        spec = pod.spec
        for info in self._freeing:
            cpu, memory = info.lacks(spec.cpu, spec.memory)
            if cpu > info.leaving_cpu or memory > info.leaving_memory or info.name in self._under_pressure:
                continue
            search, had_room = self._search_for(pod), not (cpu or memory or info.obstacle(spec))
            if had_room or info.name not in search.names or info.obstacle(spec, leaving=info.leaving_pods):
                continue
            if not (search.rules and search.rules.obstacle(info.name)):
                info.count_on_leaving(spec)
                self.put(pod, info)
                return info
        return None

    def place(self, pod: Pod) -> NodeInfo | Counter[str]:
        """The pod's node, or else how many of those that may be resized each cause rules out."""
        search, spec = self._search_for(pod), pod.spec
        if search.failure is not None:
            return search.failure
        if search.ranked is None:
            self._rank(search, spec)
        self._held.clear()
        choices, causes = self._choices(search, spec, with_donors=False)
        if not choices and HOST_IS_SHORT in causes:
            choices, causes = self._choices(search, spec, with_donors=True)
        if not choices:
            search.failure = search.excluded + search.candidates.unmovable + Counter(causes)
            search.failure += self._why_beyond_limits(search, spec)
            for need in self._held.values():
                self._budget.totals.refuse(need)
            return search.failure
        info, size = min(choices, key=_preference)
        if size:
            self._budget.grow(info, size)
        self.put(pod, info)
        info.placed.append(pod)
        if info.awaits_host:
            self._donors.make_room(info)
        return info

    def _choices(
        self, search: _Search, spec: PodSpec, *, with_donors: bool
    ) -> tuple[list[tuple[NodeInfo, Size | None]], list[str]]:
        causes: list[str] = []
        choices: list[tuple[NodeInfo, Size | None]] = []
        for info in search.ranked or ():
            obtainable = self._donors.obtainable(info) if with_donors and info.machine else 0
            outcome = self._try(search, spec, info, obtainable)
            if not isinstance(outcome, str):
                choices.append((info, outcome))
                if len(choices) == _COMPARED:
                    break
            elif info.managed:
                causes.append(outcome)
        return choices, causes

    def _rank_of(self, spec: PodSpec) -> Callable[[NodeInfo], int]:
        shortfall, under_pressure = _shortfall(spec), self._under_pressure
        if not under_pressure:
            return shortfall
        return lambda info: shortfall(info) + (_LAST_RESORT if info.name in under_pressure else 0)

    def _rank(self, search: _Search, spec: PodSpec) -> None:
        key = (search.names, self._budget.waiting_hypervisors())
        if key not in self._groups:
            self._groups[key] = NodeGroups(self._infos, search.names, self._budget)
        search.candidates = self._groups[key].candidates(spec)
        search.ranked = sorted(search.candidates.nodes, key=self._rank_of(spec))

    def _why_beyond_limits(self, search: _Search, spec: PodSpec) -> Counter[str]:
        """Once a pool's limit alone has ruled one node out, it stands for the rest."""
        causes: Counter[str] = Counter()
        for infos in search.candidates.beyond_limits:
            nearest = min(infos, key=_shortfall(spec))
            for tried, info in enumerate(chain([nearest], (each for each in infos if each is not nearest))):
                cause = self._try(search, spec, info, UNLIMITED)
                if not isinstance(cause, str):
                    continue
                if cause in (cpu_limit(info.policy.pool), memory_limit(info.policy.pool)):
                    causes[cause] += len(infos) - tried
                    break
                causes[cause] += 1
        return causes

    def _try(self, search: _Search, spec: PodSpec, info: NodeInfo, obtainable: int) -> Size | str | None:
        """The size that makes room, None if there is room already, or the obstacle."""
        cpu, memory = info.lacks_for(spec)
        if cause := self._budget.host_obstacle(info, memory, obtainable=obtainable):  # it spares the rounding
            return cause
        totals = self._budget.totals
        size = None
        if cpu or memory:
            size = info.size_with(cpu, memory, affordable=self._budget.affordable_memory(info))
        if isinstance(size, str):
            return size
        if cause := self._obstacle(search, spec, info):
            return cause
        if size and (cause := totals.obstacle(info, size)):
            self._held.setdefault(info.policy.pool, Need(info, size))
            return cause
        return (size and self._budget.obstacle(info, size, obtainable=obtainable)) or size

    def _obstacle(self, search: _Search, spec: PodSpec, info: NodeInfo) -> str:
        return info.obstacle(spec) or (search.rules.obstacle(info.name) if search.rules else "")

    def _search_for(self, pod: Pod) -> _Search:
        spec = pod.spec
        volumes = self._snapshot.storage.placements(pod) or ()
        has_rules = bool(spec.affinity or spec.spread or self._repelled)
        key = (spec, volumes, (pod.namespace, pod.labels) if has_rules else None)
        if self._search and self._search.key == key:
            return self._search
        names, excluded = self._reach(spec, volumes)
        self._search = _Search(
            key, TopologyRules(pod, self._topology) if has_rules else None, names, excluded
        )
        return self._search

    def _reach(self, spec: PodSpec, volumes: tuple[Placement, ...]) -> tuple[frozenset[str], Counter[str]]:
        """The nodes that the pod may run on, and why not on the other managed ones. Many pods share that."""
        key, filters = (spec.tolerations, spec.placement, volumes), self._filters
        if key in self._reaches:
            return self._reaches[key]
        names, excluded = filters.tolerated_by(spec.tolerations), Counter[str]()
        left = self._managed & names
        excluded["cordoned or tainted"] = len(self._managed) - len(left)
        for cause, placement in (
            ("outside its node selector or affinity", spec.placement),
            *(("out of reach of its volumes", each) for each in volumes),
        ):
            if placement:
                names, before = names & filters.allowed_by(placement), len(left)
                left &= names
                excluded[cause] += before - len(left)
        self._reaches[key] = names, excluded
        return names, excluded


def _as_it_will_be(node: ClusterNode, now: float) -> ClusterNode:
    """A fence is soon lifted, if a daemon is there to do it. Growth ends a node's memory pressure."""
    if node.scaling.fenced and node.scaling.eligibility.obstacle_at(now) in _NO_LIFT:
        return replace(node, taints=(*node.taints, FENCE_TAINT))
    if not (node.policy and node.is_under_pressure):
        return node
    return replace(node, taints=tuple(each for each in node.taints if each != PRESSURE_TAINT))


def _shortfall(spec: PodSpec) -> Callable[[NodeInfo], int]:
    """What a node lacks for the pod, as one figure."""
    cpu, memory = spec.cpu, spec.memory

    def of(info: NodeInfo) -> int:
        cores, size = info.cpu + cpu - info.offered_cpu, info.memory + memory - info.offered_memory
        return (cores * BYTES_PER_MILLICORE if cores > 0 < cpu else 0) + (size if size > 0 < memory else 0)

    return of


def _preference(choice: tuple[NodeInfo, Size | None]) -> tuple[bool, int, bool, bool]:
    """A node under pressure comes last. Among equals, spare a shrink, and then spare a resize."""
    info, size = choice
    return (
        info.node.is_under_pressure,
        info.cost(size) if size else 0,
        info.shrinking,
        info.grows != bool(size),
    )
