"""What bounds the harm of a bad day: the resizes under way and per hour, benches, and the hosts' memory."""

from collections import Counter
from collections.abc import Collection

from hotplug.planning.autoscaling.record import HOUR, Size
from hotplug.planning.autoscaling.room import Room
from hotplug.planning.autoscaling.snapshot import Policy, Snapshot

_BENCHED_TOGETHER = 3


class Budget:
    def __init__(self, snapshot: Snapshot, rooms: Collection[Room], policy: Policy) -> None:
        now, self._policy = snapshot.now, policy
        self._free = {
            host: free - policy.host_reserve for host, free in snapshot.inventory.free_memory.items()
        }
        self._under_way: Counter[str] = Counter()
        self._running = self.last_hour = 0
        self._hypervisors = {room.machine.hypervisor for room in rooms if room.machine}
        failing: Counter[str] = Counter()
        self.benched = set(snapshot.inventory.hanging)
        """Hypervisors."""
        for room in rooms:
            record, machine = room.record, room.machine
            self.last_hour += sum(at > now - HOUR for at in record.recent)
            hypervisor = machine.hypervisor if machine else ""
            failing[hypervisor] += record.benched_until > now
            if not record.attempt:
                continue
            if now - record.attempt.since < policy.stuck_after:
                self._under_way[hypervisor] += 1
                self._running += 1
            elif room.name in snapshot.running:
                self.benched.add(hypervisor)
            if machine:
                self._spend(room, max(0, record.attempt.to.memory - machine.size.memory))
        self.benched |= {name for name, count in failing.items() if count >= _BENCHED_TOGETHER}
        self.benched.discard("")

    def obstacle(self, room: Room, size: Size) -> str:
        """To growing so far."""
        assert room.size
        return self.host_obstacle(room, size.memory - room.size.memory) or self.no_turn(room)

    def host_obstacle(self, room: Room, more: int) -> str:
        short = more and room.machine and more > self._free.get(room.machine.host, more)
        return "on a host that is short of memory" if short else ""

    def no_turn(self, room: Room) -> str:
        """Why no resize of this node can begin now, unless it has one already."""
        assert room.machine
        return "" if room.grows or room.shrinking else self._no_turn(room.machine.hypervisor, share=1)

    def waiting_hypervisors(self) -> frozenset[str]:
        return frozenset(name for name in self._hypervisors if self._no_turn(name, share=1))

    def may_shrink(self, hypervisor: str) -> bool:
        """Half of each limit is kept for growth, which a pod waits for."""
        return not self._no_turn(hypervisor, share=0.5)

    def _no_turn(self, hypervisor: str, *, share: float) -> str:
        if self.last_hour >= self._policy.max_per_hour * share:
            return "held by the limit of resizes per hour"
        slots = self._policy.max_concurrent * share
        # The last slot is for another hypervisor, so that one which hangs cannot take them all.
        if self._running >= slots - (len(self._hypervisors) > 1 and self._under_way[hypervisor] > 0):
            return "held by the limit of resizes under way"
        return ""

    def note(self, room: Room, size: Size) -> None:
        """Before the room is given that size."""
        assert room.machine
        assert room.size
        self._spend(room, max(0, size.memory - room.size.memory))
        if not (room.grows or room.shrinking):
            self._under_way[room.machine.hypervisor] += 1
            self._running += 1
            self.last_hour += 1

    def _spend(self, room: Room, memory: int) -> None:
        if room.machine and (host := room.machine.host) in self._free:
            self._free[host] -= memory
