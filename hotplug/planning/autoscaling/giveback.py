"""When a node has been larger than its pods need for long enough, and what size it returns to."""

from dataclasses import dataclass
from math import ceil

from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.snapshot import Policy
from hotplug.planning.resizing import limits as resize_limits
from hotplug.planning.resizing.limits import round_cpus, round_memory

_Peaks = tuple[tuple[int, float], ...]
"""Amounts in falling order, each with the last time that it was requested. The last is the present one."""


@dataclass(frozen=True, slots=True)
class Demand:
    """A node's requests and use of late. It is not stored, so a new leader only shrinks later."""

    since: float
    size: Size | None
    cpu: _Peaks
    memory: _Peaks


def observe(old: Demand | None, info: NodeInfo, now: float, policy: Policy) -> Demand:
    """Any resize, and any time in which the node is left alone, starts the wait again."""
    if (
        old is None
        or info.skip_reason
        or info.attempt
        or old.size != info.base
        or old.since < info.history.ended
    ):
        old = Demand(now, info.base, (), ())
    start = now - info.history.idle_time(policy.shrink_after)
    return Demand(
        old.since,
        old.size,
        _slide(old.cpu, info.cpu, start, now),
        _slide(old.memory, max(info.memory, info.scaling.memory_in_use), start, now),
    )


def _slide(peaks: _Peaks, amount: int, start: float, now: float) -> _Peaks:
    # The amount seen last may have lasted until just now.
    known = (*peaks[:-1], *((last, now) for last, _ in peaks[-1:]))
    return (*(each for each in known if each[0] > amount and each[1] > start), (amount, now))


def smaller_size(demand: Demand, info: NodeInfo, now: float, policy: Policy) -> Size | None:
    machine, size, scaling, refusals = info.machine, info.size, info.scaling, info.history.refusals
    if not (machine and size) or now - demand.since < info.history.idle_time(policy.shrink_after):
        return None
    first, factor = info.history.first or size, 1 + policy.headroom_percent / 100
    cpus, memory, limits = size.cpus, size.memory, machine.limits
    if scaling.cpus.most:
        spare = max(0, info.offered_cpu - ceil(demand.cpu[0][0] * factor)) // 1000
        cpus = min(cpus, max(cpus - spare, scaling.cpus.least or first.cpus, limits.cpus.least))
    if scaling.memory.most:
        spare = info.bytes_for(max(0, info.offered_memory - ceil(demand.memory[0][0] * factor)))
        memory = min(memory, max(memory - spare, scaling.memory.least or first.memory, limits.memory.least))
    if (cpus, memory) == (size.cpus, size.memory):
        return None
    # Only the node knows what memory is in use, and which CPUs are pinned. While it declines, ask for less.
    less = size.memory - memory
    wishes = ((cpus, less), (size.cpus, less // 2), (cpus, 0), (size.cpus, less // 4))
    sizes = dict.fromkeys(
        Size(round_cpus(count, machine.vm), round_memory(size.memory - amount, machine.vm, limits.block_size))
        for count, amount in wishes
    )
    smaller = [each for each in sizes if each != size]
    return smaller[refusals % len(smaller)] if smaller else None


def why_one_way(info: NodeInfo, size: Size) -> str:
    """Why growth to this size may never be given back, if that can be seen beforehand."""
    assert info.machine
    present = info.machine.size
    return resize_limits.why_one_way(
        info.machine.vm,
        more_cpus=size.cpus > present.cpus,
        more_memory=size.memory > present.memory,
        movable_memory=info.scaling.movable_memory,
    )
