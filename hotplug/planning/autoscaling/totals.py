"""Each pool's total size, which no growth may take beyond the pool's limits."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.policy import PoolLimits

UNLIMITED = 1 << 62


def cpu_limit(pool: str) -> str:
    return f"held by limits.cpus of the pool {pool}"


def memory_limit(pool: str) -> str:
    return f"held by limits.memory of the pool {pool}"


class Need(NamedTuple):
    """A size that a pod needs, or memory in use, and that only the pool's limits stand against."""

    info: NodeInfo
    size: Size


@dataclass(slots=True)
class PoolTotal:
    cpus: int = 0
    memory: int = 0
    """With the growth that is under way or planned, and without the shrinks that have yet to end."""
    refused: set[str] = field(default_factory=set)
    """The causes by which its limits have held a growth back in this pass."""
    promised_cpus: int = 0
    promised_memory: int = 0
    """What is kept for a need while other nodes give it up."""


class Totals:
    def __init__(self, infos: Iterable[NodeInfo], now: float) -> None:
        self.pools: dict[str, PoolTotal] = defaultdict(PoolTotal)
        self.needs: dict[str, list[Need]] = defaultdict(list)
        """By pool, those that it has refused, the most urgent first."""
        self._counted: dict[str, tuple[int, int]] = {}
        for info in infos:
            if info.policy.pools:
                self.count(info, *_committed(info, now))

    def count(self, info: NodeInfo, cpus: int, memory: int) -> None:
        """That the node has so much, or may come to."""
        if not info.policy.pools:
            return
        old_cpus, old_memory = self._counted.get(info.name, (0, 0))
        cpus, memory = self._counted[info.name] = max(cpus, old_cpus), max(memory, old_memory)
        for each in info.policy.pools:
            total = self.pools[each.pool]
            total.cpus += cpus - old_cpus
            total.memory += memory - old_memory

    def ceilings(self, info: NodeInfo) -> tuple[int, int]:
        """The most CPUs and memory that its pool's limits leave for this node."""
        if not info.policy.pools:
            return UNLIMITED, UNLIMITED
        cpus, memory = self._counted[info.name]
        more_cpus, more_memory = self.room(info.policy.pools[0])
        return cpus + max(0, more_cpus), memory + max(0, more_memory)

    def room(self, limits: PoolLimits) -> tuple[int, int]:
        """It is negative where a pool is beyond a limit that has been lowered."""
        total = self.pools[limits.pool]
        return (
            (limits.cpus or UNLIMITED) - total.cpus - total.promised_cpus,
            (limits.memory or UNLIMITED) - total.memory - total.promised_memory,
        )

    def obstacle(self, info: NodeInfo, size: Size) -> str:
        cpus, memory = self.ceilings(info)
        if size.cpus > cpus:
            return cpu_limit(info.policy.pool)
        return memory_limit(info.policy.pool) if size.memory > memory else ""

    def note_cause(self, info: NodeInfo, cause: str) -> bool:
        """Gives whether a demand that was not met for this cause was held back by the node's pool."""
        pool = info.policy.pool
        if is_limit := cause in (cpu_limit(pool), memory_limit(pool)):
            self.pools[pool].refused.add(cause)
        return is_limit

    def refuse(self, need: Need) -> None:
        if self.note_cause(need.info, self.obstacle(*need)):
            self.needs[need.info.policy.pool].append(need)


def _committed(info: NodeInfo, now: float) -> tuple[int, int]:
    """Until its hypervisor has been asked, a node counts as its daemon, or else its kubelet, describes it."""
    record, machine = info.scaling.resize, info.machine
    sizes = [(machine.size.cpus, machine.size.memory) if machine else info.node.reported_size]
    if info.attempt:
        sizes.append((info.attempt.to.cpus, info.attempt.to.memory))
    elif record and record.is_held(now) and (target := record.spec.target):
        most = (
            (machine.limits.cpus.most, machine.limits.memory.most)
            if machine
            else (info.most_cpus, info.most_memory)
        )
        sizes.append((min(target.cpus, most[0]), min(target.memory_bytes, most[1])))
    return max(cpus for cpus, _ in sizes), max(memory for _, memory in sizes)
