"""What bounds the harm of a bad day: the rate of resizes, backoffs, hosts' memory and pools' limits."""

from collections import Counter
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from hotplug.model.resize import ResizeReason
from hotplug.model.vm import Host
from hotplug.planning.autoscaling import nodeinfo
from hotplug.planning.autoscaling.history import HOUR, Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.snapshot import Policy, Snapshot
from hotplug.planning.autoscaling.totals import UNLIMITED, Totals, cpu_limit, memory_limit

HOST_IS_SHORT = "on a host that is short of memory"
_PER_HOUR, _UNDER_WAY = "held by the limit of resizes per hour", "held by the limit of resizes under way"
_FAILING_TOGETHER = 3
"""So many of a hypervisor's nodes must fail in the hypervisor before it is in backoff itself."""


class Ceiling(NamedTuple):
    amount: int
    cause: str


class Budget:
    def __init__(self, snapshot: Snapshot, infos: Collection[NodeInfo], policy: Policy) -> None:
        now, self._policy = snapshot.now, policy
        self._free = {
            host: free - policy.host_reserve for host, free in snapshot.inventory.free_memory.items()
        }
        self.totals = Totals(infos, now)
        self.short_hosts: set[Host] = set()
        self.hourly_limit = policy.hourly_limit(len(infos))
        self._under_way: Counter[str] = Counter()
        self._running = self._shrinking = self.last_hour = self._shrinks_last_hour = 0
        self._hypervisors = {info.machine.hypervisor for info in infos if info.machine}
        failing: Counter[str] = Counter()
        for info in infos:
            history, attempt, machine = info.history, info.attempt, info.machine
            self.last_hour += sum(at > now - HOUR for at in history.recent)
            self._shrinks_last_hour += sum(at > now - HOUR for at in history.recent_shrinks)
            hypervisor = machine.hypervisor if machine else ""
            has_failed = history.backoff_until > now and history.reason == ResizeReason.HYPERVISOR_FAILED
            is_stuck = info.name in snapshot.running and attempt and now - attempt.since >= policy.stuck_after
            if has_failed or is_stuck:
                failing[hypervisor] += 1
            if attempt and info.counted_on and not attempt.ended:
                self._count(hypervisor, shrinks=not attempt.grows)
            self.spend(info, _memory_to_come(info, now))
        # A slow resize gives up its slot. But where all are slow, more of them would only make that worse.
        slow = sum(attempt.slow for attempt in snapshot.running.values())
        self._running += max(0, slow - policy.max_concurrent)
        self.in_backoff = {name for name, count in failing.items() if name and count >= _FAILING_TOGETHER}
        """Hypervisors."""

    def obstacle(self, info: NodeInfo, size: Size, *, obtainable: int = 0) -> str:
        """Why this node cannot grow that far, even if its host gets `obtainable` back."""
        assert info.size
        more = size.memory - info.size.memory
        return (
            self.totals.obstacle(info, size)
            or self.host_obstacle(info, more, obtainable=obtainable)
            or self.rate_limit_reason(info)
        )

    def ceilings(self, info: NodeInfo, *, of_host: bool = True) -> tuple[Ceiling, Ceiling]:
        """The most CPUs and the most memory that the node may get, for a demand that takes what it can."""
        assert info.machine
        assert info.size
        limits = info.machine.limits
        cpus = [Ceiling(info.most_cpus, info.cpu_bound), Ceiling(limits.cpus.most, nodeinfo.CPU_CEILING)]
        most_memory = info.policy.memory.most if info.is_short_of_memory else info.most_memory
        memory = [
            Ceiling(most_memory or 0, nodeinfo.MAX_MEMORY if most_memory else info.memory_bound),
            Ceiling(limits.memory.most, nodeinfo.MEMORY_CEILING),
        ]
        pool, (pool_cpus, pool_memory) = info.policy.pool, self.totals.ceilings(info)
        cpus.append(Ceiling(pool_cpus, cpu_limit(pool)))
        memory.append(Ceiling(pool_memory, memory_limit(pool)))
        if of_host:
            memory.append(Ceiling(info.size.memory + max(0, self.host_room(info)), HOST_IS_SHORT))
        return min(cpus, key=attrgetter("amount")), min(memory, key=attrgetter("amount"))

    def host_room(self, info: NodeInfo) -> int:
        """It is negative once memory has been promised that donors have yet to give back."""
        return self._free.get(info.machine.host, UNLIMITED) if info.machine else UNLIMITED

    def affordable_memory(self, info: NodeInfo) -> int:
        """The most that the node can have within its pool's limits, and with no donor."""
        present = info.size.memory if info.size else 0
        return min(self.totals.ceilings(info)[1], present + self.host_room(info))

    def is_short(self, info: NodeInfo, size: Size) -> bool:
        assert info.size
        return bool(self.host_obstacle(info, size.memory - info.size.memory))

    def host_obstacle(self, info: NodeInfo, more: int, *, obtainable: int = 0) -> str:
        if not more or more <= (room := self.host_room(info)):
            return ""
        self.note_short_host(info)
        return HOST_IS_SHORT if more > room + obtainable else ""

    def note_short_host(self, info: NodeInfo) -> None:
        assert info.machine
        self.short_hosts.add(info.machine.host)

    def rate_limit_reason(self, info: NodeInfo) -> str:
        """Why no resize of this node can begin now, unless it has one already."""
        assert info.machine
        return "" if info.grows or info.attempt else self._rate_limit_reason(info.machine.hypervisor)

    def reserve_reason(self, info: NodeInfo) -> str:
        """The same for growth that no pod needs yet, which leaves a fifth of each limit to those that do."""
        if info.grows or info.attempt:
            return ""
        if self.last_hour >= self.hourly_limit - self.hourly_limit // 5:
            return _PER_HOUR
        slots = self._policy.max_concurrent
        return _UNDER_WAY if self._running >= slots - slots // 5 else self.rate_limit_reason(info)

    def waiting_hypervisors(self) -> frozenset[str]:
        return frozenset(name for name in self._hypervisors if self._rate_limit_reason(name))

    def may_shrink(self, hypervisor: str) -> bool:
        """Shrinks may take only half of each limit, as the rest is kept for growth, which a pod waits for."""
        within_share = (
            self._shrinks_last_hour < self.hourly_limit / 2
            and self._shrinking < self._policy.max_concurrent / 2
        )
        return within_share and not self._rate_limit_reason(hypervisor)

    def _rate_limit_reason(self, hypervisor: str) -> str:
        if self.last_hour >= self.hourly_limit:
            return _PER_HOUR
        slots = self._policy.max_concurrent
        # The last slot is for another hypervisor, so that one which hangs cannot take them all.
        if len(self._hypervisors) > 1 and self._under_way[hypervisor]:
            slots -= 1
        return _UNDER_WAY if self._running >= slots else ""

    def grow(self, info: NodeInfo, size: Size) -> None:
        """For a pod, which needs all of it. If the host lacks that for now, the growth waits."""
        if self.is_short(info, size):
            info.await_host()
        self.note(info, size)
        info.grow(size)

    def note(self, info: NodeInfo, size: Size) -> None:
        """Before the node is given that size."""
        assert info.machine
        assert info.size
        self.spend(info, max(0, size.memory - info.size.memory))
        self.totals.count(info, size.cpus, size.memory)
        if not (info.grows or info.attempt):
            shrinks = size.cpus < info.size.cpus or size.memory < info.size.memory
            self._count(info.machine.hypervisor, shrinks=shrinks)
            self.last_hour += 1
            self._shrinks_last_hour += shrinks

    def _count(self, hypervisor: str, *, shrinks: bool) -> None:
        self._under_way[hypervisor] += 1
        self._running += 1
        self._shrinking += shrinks

    def spend(self, info: NodeInfo, memory: int) -> None:
        if info.machine and (host := info.machine.host) in self._free:
            self._free[host] -= memory


def _memory_to_come(info: NodeInfo, now: float) -> int:
    """What a growth that is under way, by whomever, has yet to take from the host."""
    record, machine = info.scaling.resize, info.machine
    if not machine or (info.attempt and info.attempt.ended):
        return 0
    target = 0
    if info.attempt:
        target = info.attempt.to.memory
    elif record and record.is_held(now) and record.spec.target:
        target = min(record.spec.target.memory_bytes, machine.limits.memory.most)
    return max(0, target - machine.size.memory)
