"""When a node has been larger than its pods need for long enough, and what size it returns to."""

from dataclasses import dataclass
from math import ceil

from hotplug.planning.autoscaling.record import Size
from hotplug.planning.autoscaling.room import Room, step_up
from hotplug.planning.autoscaling.snapshot import Policy

_Peaks = tuple[tuple[int, float], ...]
"""Amounts in falling order, each with the last time that it was requested. The last is the present one."""


@dataclass(frozen=True, slots=True)
class Demand:
    """A node's requests of late. It is not stored, so a new leader only waits longer before it shrinks."""

    since: float
    size: Size | None
    cpu: _Peaks
    memory: _Peaks


def observe(old: Demand | None, room: Room, now: float, policy: Policy) -> Demand:
    """Any resize, and any time in which the node is left alone, starts the wait again."""
    if old is None or room.frozen or old.size != room.base or old.since < room.record.ended:
        old = Demand(now, room.base, (), ())
    start = now - policy.shrink_after
    return Demand(
        old.since,
        old.size,
        _slide(old.cpu, room.cpu, start, now),
        _slide(old.memory, room.memory, start, now),
    )


def _slide(peaks: _Peaks, amount: int, start: float, now: float) -> _Peaks:
    # The amount seen last may have lasted until just now.
    known = (*peaks[:-1], *((last, now) for last, _ in peaks[-1:]))
    return (*(each for each in known if each[0] > amount and each[1] > start), (amount, now))


def smaller_size(demand: Demand, room: Room, now: float, policy: Policy) -> Size | None:
    machine, size, first, scaling = room.machine, room.size, room.record.first, room.scaling
    if not (machine and size and first) or now - demand.since < policy.shrink_after:
        return None
    factor = 1 + policy.headroom_percent / 100
    cpus, memory = size.cpus, size.memory
    if scaling.cpus.most:
        spare = max(0, room.offered_cpu - ceil(demand.cpu[0][0] * factor)) // 1000
        least = max(cpus - spare, scaling.cpus.least or first.cpus, scaling.least_cpus)
        cpus = min(cpus, step_up(machine.cpu_steps, least) or cpus)
    if scaling.memory.most:
        spare = room.bytes_for(max(0, room.offered_memory - ceil(demand.memory[0][0] * factor)))
        least = max(memory - spare, scaling.memory.least or first.memory, scaling.least_memory)
        # Only the node knows how much is in use. Each time that it declines, ask for half as much.
        least = memory - (max(0, memory - least) >> room.record.refusals % 4)
        memory = min(memory, step_up(machine.memory_steps, least) or memory)
    return None if (cpus, memory) == (size.cpus, size.memory) else Size(cpus, memory)
