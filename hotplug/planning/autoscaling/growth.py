"""Pack the waiting pods onto nodes, each where the least growth makes room for it."""

from bisect import insort
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.filters import NodeFilters
from hotplug.planning.autoscaling.pods import Pod, PodSpec
from hotplug.planning.autoscaling.record import Size
from hotplug.planning.autoscaling.room import BYTES_PER_MILLICORE, Room
from hotplug.planning.autoscaling.snapshot import Snapshot
from hotplug.planning.autoscaling.topology import Topology, TopologyRules

_COMPARED = 16
"""Of the nodes that lack the least, so many are compared by their growth in the hypervisor's steps."""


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
    ranked: list[Room] | None = None
    failure: Counter[str] | None = None


class Packer:
    def __init__(self, snapshot: Snapshot, rooms: Mapping[str, Room], budget: Budget) -> None:
        self._snapshot, self._rooms, self._budget = snapshot, rooms, budget
        self._filters = NodeFilters(snapshot.nodes)
        self._managed = frozenset(name for name, room in rooms.items() if room.managed)
        self._placed: list[tuple[Pod, str]] = []
        self._search: _Search | None = None
        self._repelled = any(pod.spec.anti_affinity for pod in snapshot.pods)

    @cached_property
    def _topology(self) -> Topology:
        topology = Topology(self._snapshot.pods, self._filters, self._snapshot.namespaces)
        for pod, node in self._placed:
            topology.add(pod, node)
        return topology

    def fits(self, pod: Pod, room: Room) -> bool:
        """With no more growth."""
        search, spec = self._search_for(pod), pod.spec
        return room.name in search.names and not (
            any(room.lacks(spec.cpu, spec.memory)) or self._obstacle(search, spec, room)
        )

    def put(self, pod: Pod, room: Room) -> None:
        search = self._search_for(pod)
        room.take(pod.spec)
        if search.rules:
            search.rules.place(room.name)
        elif "_topology" in vars(self):
            self._topology.add(pod, room.name)
        self._placed.append((pod, room.name))
        if search.ranked:
            search.ranked.remove(room)
            insort(search.ranked, room, key=lambda each: _shortfall(each, pod.spec))

    def place(self, pod: Pod) -> Room | Counter[str]:
        """The pod's node, or else how many of those that may be resized each cause rules out."""
        search, spec = self._search_for(pod), pod.spec
        if search.failure is not None:
            return search.failure
        if search.ranked is None:
            search.ranked = [room for name, room in self._rooms.items() if name in search.names]
            search.ranked.sort(key=lambda room: _shortfall(room, spec))
        causes: list[str] = []
        choices: list[tuple[Room, Size | None]] = []
        for room in search.ranked:
            outcome = self._try(search, spec, room)
            if not isinstance(outcome, str):
                choices.append((room, outcome))
                if len(choices) == _COMPARED:
                    break
            elif room.managed:
                causes.append(outcome)
        if not choices:
            search.failure = search.excluded + Counter(causes)
            return search.failure
        room, size = min(choices, key=_preference)
        if size:
            self._budget.note(room, size)
            room.grow(size)
        self.put(pod, room)
        room.placed.append(pod)
        return room

    def _try(self, search: _Search, spec: PodSpec, room: Room) -> Size | str | None:
        """The size that makes room, None if there is room already, or the obstacle."""
        cpu, memory = room.lacks(spec.cpu, spec.memory)
        size = room.size_with(cpu, memory) if cpu or memory else None
        if isinstance(size, str):
            return size
        return self._obstacle(search, spec, room) or (size and self._budget.obstacle(room, size)) or size

    def _obstacle(self, search: _Search, spec: PodSpec, room: Room) -> str:
        return room.obstacle(spec) or (search.rules.obstacle(room.name) if search.rules else "")

    def _search_for(self, pod: Pod) -> _Search:
        spec, filters = pod.spec, self._filters
        volumes = self._snapshot.storage.placements(pod) or ()
        has_rules = bool(spec.affinity or spec.spread or self._repelled)
        key = (spec, volumes, (pod.namespace, pod.labels) if has_rules else None)
        if self._search and self._search.key == key:
            return self._search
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
        self._search = _Search(
            key, TopologyRules(pod, self._topology) if has_rules else None, names, excluded
        )
        return self._search


def _shortfall(room: Room, spec: PodSpec) -> int:
    cpu, memory = room.cpu + spec.cpu - room.offered_cpu, room.memory + spec.memory - room.offered_memory
    return (cpu * BYTES_PER_MILLICORE if cpu > 0 < spec.cpu else 0) + (
        memory if memory > 0 < spec.memory else 0
    )


def _preference(choice: tuple[Room, Size | None]) -> tuple[int, bool, bool]:
    """Among equals, spare a shrink, and then spare a resize."""
    room, size = choice
    return room.cost(size) if size else 0, room.shrinking, room.grows != bool(size)
