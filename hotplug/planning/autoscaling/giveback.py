"""From a node's demands to its one desired size, and to when each resource may fall to that.

Each resource has a timer of its own, so CPUs that come and go do not keep idle memory from going back.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hotplug.model.peaks import Peak, slide
from hotplug.planning.autoscaling import skipping
from hotplug.planning.autoscaling.demands import REQUESTS, SPARE
from hotplug.planning.autoscaling.history import Desired, Goal, Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.snapshot import Attempt, Demand
from hotplug.planning.resizing import limits as resize_limits

_FOLLOW_PODS = (REQUESTS, SPARE)
"""These demands count by their peak. The daemon keeps the peak of use, and the others have none."""


class Timer(NamedTuple):
    since: float
    amount: int
    """What the machine has had since then."""
    peaks: tuple[Peak[str], ...]


class Timers(NamedTuple):
    """They are not stored, so a new leader only shrinks later. None starts at the next pass."""

    cpus: Timer | None = None
    memory: Timer | None = None
    stored_at: float = -math.inf
    """When the desired size was last written."""

    def without(self, attempt: Attempt) -> "Timers":
        start, to = attempt.start, attempt.to
        return Timers(
            self.cpus if start.cpus == to.cpus else None,
            self.memory if start.memory == to.memory else None,
            self.stored_at,
        )


def observe(old: Timers, info: NodeInfo, now: float) -> Timers:
    """A resize of a resource starts its wait again. So does any time in which the node is left alone."""
    if skipping.is_left_alone(info):
        return Timers(stored_at=old.stored_at)
    timers, history = old, info.history
    if info.base and info.machine:
        followed = [each for each in info.demands if each.name in _FOLLOW_PODS]
        cpus = max(Peak(each.cpus, now, each.name) for each in followed)
        memory = max(Peak(each.memory, now, each.name) for each in followed)
        timers = Timers(
            _advance(old.cpus, info.base.cpus, cpus, history.cpus.idle_time(info.shrink_after)),
            _advance(old.memory, info.base.memory, memory, history.memory.idle_time(info.shrink_after)),
            old.stored_at,
        )
    return timers.without(info.attempt) if info.attempt else timers


def _advance(timer: Timer | None, amount: int, demand: Peak[str], wait: float) -> Timer:
    if timer is None or timer.amount != amount:
        return Timer(demand.at, amount, (demand,))
    return Timer(timer.since, amount, slide(timer.peaks, demand, window=wait if wait < math.inf else 0))


def desired_size(info: NodeInfo, timers: Timers) -> Desired:
    assert info.machine
    assert info.base
    machine, base, history = info.machine, info.base, info.history
    cpus = _goal(
        [(each.cpus, each) for each in info.demands],
        base.cpus,
        timers.cpus,
        wait=history.cpus.idle_time(info.shrink_after),
        most=info.policy.cpus.most or 0,
        rounded=machine.round_cpus,
    )
    memory = _goal(
        [(each.memory, each) for each in info.demands],
        base.memory,
        timers.memory,
        wait=history.memory.idle_time(info.shrink_after),
        most=info.policy.memory.most or 0,
        rounded=machine.round_memory,
    )
    return Desired(cpus=cpus, memory=memory, blocked=info.blocked or skipping.lasting_reason(info))


def _goal(
    demands: Sequence[tuple[int, Demand]],
    present: int,
    timer: Timer | None,
    *,
    wait: float,
    most: int,
    rounded: Callable[[int], int],
) -> Goal:
    if more := [(amount, each.name) for amount, each in demands if each.grows and amount > present]:
        amount, name = max(more)
        return Goal(max(present, min(rounded(min(amount, most)), most)), name)
    if timer is None:
        amount, name = max((amount, each.name) for amount, each in demands)
        return Goal(rounded(min(amount, present)), name)
    kept = max((amount, each.name) for amount, each in demands if each.name not in _FOLLOW_PODS)
    due, name = timer.since + wait, kept[1]
    for peak in timer.peaks:
        amount, name = max((peak.amount, peak.cause), kept)
        if amount < present and (smaller := rounded(amount)) < present:
            return Goal(smaller, name, shrink_at=due if due < math.inf else None)
        due = max(due, peak.at + wait)
    return Goal(present, name)


def size_due(info: NodeInfo, desired: Desired, now: float) -> Size | None:
    """The smaller size, if a timer has run out."""
    assert info.machine
    assert info.size
    size, history = info.size, info.history
    cpus = desired.cpus.amount if desired.cpus.is_due(now) else size.cpus
    memory = desired.memory.amount if desired.memory.is_due(now) else size.memory
    # Only the node knows which CPUs are pinned, and which memory can leave. While it declines, ask for less.
    if memory < size.memory and history.memory.refusals:
        part = (size.memory - memory) >> history.memory.refusals % 3
        if (larger := info.machine.round_memory(size.memory - part)) < size.memory:
            memory = larger
        cpus = size.cpus
    return Size(cpus, memory) if (cpus, memory) != (size.cpus, size.memory) else None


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
