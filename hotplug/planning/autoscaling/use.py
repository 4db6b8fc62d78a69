"""Growth for memory that running pods use, before the kubelet evicts one of them.

It is planned before anything else, so it gets a short host's memory first. No limit on resizes holds it up.
"""

from collections.abc import Iterable, Iterator

from msgspec import structs

from hotplug.model.usage import Usage
from hotplug.planning.autoscaling import messages, skipping
from hotplug.planning.autoscaling.budget import HOST_IS_SHORT, Budget
from hotplug.planning.autoscaling.demands import USE, grow_towards
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.sharing import AWAITING_DONORS, Donors
from hotplug.planning.autoscaling.snapshot import Attempt, CancelShrink, Demand, Explain, Snapshot
from hotplug.planning.autoscaling.totals import Need, memory_limit

_DONORS_LEAD = 30


def grow_for_use(
    snapshot: Snapshot, infos: Iterable[NodeInfo], budget: Budget, donors: Donors
) -> Iterator[CancelShrink]:
    for info, usage in sorted(_watched(infos), key=lambda each: each[1].allocatable - each[1].used):
        running, line = snapshot.running.get(info.name), _line(info, usage)
        if running and not (running.grows or running.ended) and _must_give_way(running, info, line):
            yield CancelShrink(info.name, "the pods' use of memory is rising")
        heading = running.to if running and running.grows and not running.ended else info.base
        if line > (heading.memory if heading else info.memory_for_use(usage.allocatable)):
            _grow(snapshot, info, usage, budget, donors)


def _watched(infos: Iterable[NodeInfo]) -> list[tuple[NodeInfo, Usage]]:
    return [(info, usage) for info in infos if (usage := info.scaling.usage) and info.policy.memory.most]


def _line(info: NodeInfo, usage: Usage) -> int:
    """The size under which the machine must grow."""
    return info.memory_for_use(usage.line(info.target_utilization)) if info.target_utilization else 0


def _must_give_way(shrink: Attempt, info: NodeInfo, line: int) -> bool:
    """One of CPUs alone is in the way only of a growth, and so not on a node that can get no more."""
    assert info.scaling.usage
    if shrink.to.memory == shrink.start.memory:
        return line > shrink.to.memory and not info.history.cannot_grow
    return line > shrink.to.memory or info.scaling.usage.rising


def _grow(snapshot: Snapshot, info: NodeInfo, usage: Usage, budget: Budget, donors: Donors) -> None:
    running = snapshot.running.get(info.name)
    demand = Demand(USE, memory=info.memory_for_use(usage.needs(info.target_utilization)), grows=True)
    info.demands.append(demand)
    info.is_short_of_memory = True
    info.blocked = skipping.urgent_skip_reason(info, snapshot)
    if running and not running.grows:
        info.blocked = info.blocked or skipping.BEING_RESIZED
    if not (info.machine and info.size):
        return
    if info.blocked in skipping.PASSING:  # its turn comes in a moment, and no pod may take the memory first
        budget.spend(info, max(0, min(demand.memory, info.most_memory) - info.size.memory))
    if info.blocked:
        return
    if not info.counted_on or not running:  # an unfinished resize of a dead leader's gives way to this one
        info.restart_from(running.to if running else info.machine.size)
    cause = grow_towards(info, demand, budget)
    if cause == memory_limit(info.policy.pool):
        most = min(info.policy.memory.most or 0, info.machine.limits.memory.most)
        budget.totals.refuse(Need(info, Size(info.size.cpus, info.memory_towards(demand.memory, most))))
    info.is_urgent, info.blocked = info.grows, cause
    # Donors need longer than a growth does, so during a rise they begin a step ahead.
    foreseen = demand.memory + min(usage.rate * _DONORS_LEAD, demand.memory)
    most = budget.ceilings(info, of_host=False)[1].amount
    lacking = info.memory_towards(foreseen, most) - info.size.memory
    room = budget.host_room(info)
    if lacking and lacking > room and (obtainable := donors.obtainable_soon(info)):
        budget.note_short_host(info)
        budget.spend(info, lacking)
        donors.make_room(info)
        budget.spend(info, 0 if cause else -lacking)  # what is only foreseen is not kept from others
        if cause == HOST_IS_SHORT and room + obtainable > 0:
            info.blocked = AWAITING_DONORS


def say_which_cannot_grow(infos: Iterable[NodeInfo]) -> Iterator[Explain]:
    """Once for each node that is over its line and gets no more, after all donors have been chosen."""
    for info, usage in _watched(infos):
        is_stuck = info.is_short_of_memory and not info.is_urgent
        if is_stuck and info.blocked not in (*skipping.PASSING, AWAITING_DONORS):
            info.cannot_grow = info.blocked
            if info.history.cannot_grow != info.blocked:
                yield Explain(info.name, messages.cannot_grow_for_use(info.blocked, usage))
                info.history = structs.replace(info.history, cannot_grow=info.blocked)
        elif info.history.cannot_grow and info.base and _line(info, usage) <= info.base.memory:
            info.history = structs.replace(info.history, cannot_grow="")
