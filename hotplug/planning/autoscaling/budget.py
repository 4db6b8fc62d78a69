"""What bounds the harm of a bad day: the resizes under way and per hour, benches, and the hosts' memory."""

from collections import Counter
from collections.abc import Collection

from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.record import HOUR, Size
from hotplug.planning.autoscaling.snapshot import Policy, Snapshot

_BENCHED_TOGETHER = 3


class Budget:
    def __init__(self, snapshot: Snapshot, infos: Collection[NodeInfo], policy: Policy) -> None:
        now, self._policy = snapshot.now, policy
        self._free = {
            host: free - policy.host_reserve for host, free in snapshot.inventory.free_memory.items()
        }
        self._under_way: Counter[str] = Counter()
        self._running = self.last_hour = 0
        self._hypervisors = {info.machine.hypervisor for info in infos if info.machine}
        failing: Counter[str] = Counter()
        self.benched = set(snapshot.inventory.hanging)
        """Hypervisors."""
        for info in infos:
            record, machine = info.record, info.machine
            self.last_hour += sum(at > now - HOUR for at in record.recent)
            hypervisor = machine.hypervisor if machine else ""
            failing[hypervisor] += record.benched_until > now
            if not record.attempt:
                continue
            if now - record.attempt.since < policy.stuck_after:
                self._under_way[hypervisor] += 1
                self._running += 1
            elif info.name in snapshot.running:
                self.benched.add(hypervisor)
            if machine:
                self._spend(info, max(0, record.attempt.to.memory - machine.size.memory))
        self.benched |= {name for name, count in failing.items() if count >= _BENCHED_TOGETHER}
        self.benched.discard("")

    def obstacle(self, info: NodeInfo, size: Size) -> str:
        """To growing so far."""
        assert info.size
        return self.host_obstacle(info, size.memory - info.size.memory) or self.rate_limit_reason(info)

    def host_obstacle(self, info: NodeInfo, more: int) -> str:
        short = more and info.machine and more > self._free.get(info.machine.host, more)
        return "on a host that is short of memory" if short else ""

    def rate_limit_reason(self, info: NodeInfo) -> str:
        """Why no resize of this node can begin now, unless it has one already."""
        assert info.machine
        return (
            "" if info.grows or info.shrinking else self._rate_limit_reason(info.machine.hypervisor, share=1)
        )

    def waiting_hypervisors(self) -> frozenset[str]:
        return frozenset(name for name in self._hypervisors if self._rate_limit_reason(name, share=1))

    def may_shrink(self, hypervisor: str) -> bool:
        """Half of each limit is kept for growth, which a pod waits for."""
        return not self._rate_limit_reason(hypervisor, share=0.5)

    def _rate_limit_reason(self, hypervisor: str, *, share: float) -> str:
        if self.last_hour >= self._policy.max_per_hour * share:
            return "held by the limit of resizes per hour"
        slots = self._policy.max_concurrent * share
        # The last slot is for another hypervisor, so that one which hangs cannot take them all.
        if self._running >= slots - (len(self._hypervisors) > 1 and self._under_way[hypervisor] > 0):
            return "held by the limit of resizes under way"
        return ""

    def note(self, info: NodeInfo, size: Size) -> None:
        """Before the node is given that size."""
        assert info.machine
        assert info.size
        self._spend(info, max(0, size.memory - info.size.memory))
        if not (info.grows or info.shrinking):
            self._under_way[info.machine.hypervisor] += 1
            self._running += 1
            self.last_hour += 1

    def _spend(self, info: NodeInfo, memory: int) -> None:
        if info.machine and (host := info.machine.host) in self._free:
            self._free[host] -= memory
