"""Which nodes are worth trying in full for a pod.

In a large cluster most are ruled out wholesale: by a limit on resizes, by their maximum, or by their pool's
limits. So nodes are grouped by those, and a group costs little more than its nodes that already have room.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.pods import PodSpec
from hotplug.planning.autoscaling.policy import PoolLimits
from hotplug.planning.autoscaling.totals import UNLIMITED


@dataclass(slots=True)
class Candidates:
    nodes: list[NodeInfo] = field(default_factory=list)
    """Those that have room or may get it."""
    unmovable: Counter[str] = field(default_factory=Counter)
    """Why others may not."""
    beyond_limits: list[list[NodeInfo]] = field(default_factory=list)
    """By pool, those that lack more than its limits leave."""


class _Range(NamedTuple):
    most_cpus: int
    most_memory: int
    cpu_bound: str
    memory_bound: str
    limits: PoolLimits | None


class _Fixed:
    """Nodes that cannot grow in this pass, so that their room can only get less."""

    def __init__(self, infos: list[NodeInfo]) -> None:
        self.infos = sorted(infos, key=lambda each: each.cpu - each.offered_cpu)
        self._lacking = [each.cpu - each.offered_cpu for each in self.infos]
        self._order = {each.name: index for index, each in enumerate(infos)}

    def with_room(self, spec: PodSpec) -> list[NodeInfo]:
        likely = self.infos[: bisect_right(self._lacking, -spec.cpu)] if spec.cpu else self.infos
        return sorted(_with_room(likely, spec), key=lambda each: self._order[each.name])


class NodeGroups:
    def __init__(self, infos: Mapping[str, NodeInfo], names: frozenset[str], budget: Budget) -> None:
        """Of the nodes with those names. It holds for as long as the same hypervisors must wait."""
        self._totals = budget.totals
        fixed: dict[str, list[NodeInfo]] = defaultdict(list)
        self._movable: dict[_Range, list[NodeInfo]] = defaultdict(list)
        for info in (info for name, info in infos.items() if name in names):
            if not info.managed:
                fixed[""].append(info)
            elif cause := info.skip_reason or budget.rate_limit_reason(info):
                fixed[cause].append(info)
            else:
                limits = info.policy.pools[0] if info.policy.pools else None
                allowed = _Range(info.most_cpus, info.most_memory, info.cpu_bound, info.memory_bound, limits)
                self._movable[allowed].append(info)
        self._fixed = {cause: _Fixed(each) for cause, each in fixed.items()}

    def candidates(self, spec: PodSpec) -> Candidates:
        found = Candidates()
        for allowed, infos in self._movable.items():
            self._add_movable(found, allowed, infos, spec)
        for cause, group in self._fixed.items():
            found.nodes += (kept := group.with_room(spec))
            if cause:
                found.unmovable[cause] += len(group.infos) - len(kept)
        return found

    def _add_movable(self, found: Candidates, allowed: _Range, infos: list[NodeInfo], spec: PodSpec) -> None:
        if spec.cpu > allowed.most_cpus * 1000:
            infos, before = _with_room(infos, spec, more_memory=UNLIMITED), len(infos)
            found.unmovable[allowed.cpu_bound] += before - len(infos)
        if spec.memory > allowed.most_memory:
            infos, before = _with_room(infos, spec, more_cpu=UNLIMITED), len(infos)
            found.unmovable[allowed.memory_bound] += before - len(infos)
        kept = infos
        if allowed.limits:
            cpus, memory = self._totals.room(allowed.limits)
            kept = _with_room(infos, spec, max(0, cpus) * 1000, max(0, memory))
        if len(kept) < len(infos):
            within = set(kept)
            found.beyond_limits.append([each for each in infos if each not in within] if kept else infos)
        found.nodes += kept


def _with_room(
    infos: list[NodeInfo], spec: PodSpec, more_cpu: int = 0, more_memory: int = 0
) -> list[NodeInfo]:
    """Those on which the pod's requests would fit, if each offered so much more."""
    cpu = spec.cpu - more_cpu if spec.cpu else -UNLIMITED
    memory = spec.memory - more_memory if spec.memory else -UNLIMITED
    return [
        each
        for each in infos
        if each.offered_cpu - each.cpu >= cpu and each.offered_memory - each.memory >= memory
    ]
