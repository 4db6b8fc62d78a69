"""What each demand asks of a node.

A demand names a size for each resource, and the largest wins. Some can make a machine grow. The others only
keep it from shrinking, as there is no point in growing for headroom, or for a peak that has passed.
"""

from math import ceil

from hotplug.planning.autoscaling.budget import HOST_IS_SHORT, Budget
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.snapshot import Demand, Policy

REQUESTS, WAITING_PODS, SPARE = "requests", "waiting pods", "spare room"
USE, PEAK_USE, MINIMUM = "memory in use", "peak memory use", "minimum"
UNKNOWN_USE, RISING_USE, PRESSURE = "unreported memory use", "rising memory use", "memory pressure"


def of_requests(info: NodeInfo, headroom_percent: int) -> Demand:
    factor = 1 + headroom_percent / 100
    cpus, memory = info.cpus_for(ceil(info.cpu * factor)), info.memory_for(ceil(info.memory * factor))
    if info.policy.pools:  # only pods keep a node above its pool's maximum, and no headroom does
        cpus = max(min(cpus, info.most_cpus), info.cpus_for(info.cpu))
        memory = max(min(memory, info.most_memory), info.memory_for(info.memory))
    return Demand(REQUESTS, max(cpus, info.cpus_for_pods(info.pods)), memory)


def of_spare(info: NodeInfo) -> list[Demand]:
    cpu, memory = info.policy.spare_cpu, info.policy.spare_memory
    if not (cpu or memory):
        return []
    cpus = min(info.cpus_for(info.cpu + cpu), info.most_cpus) if cpu else 0
    total = min(info.memory_for(info.memory + memory), info.most_memory) if memory else 0
    return [Demand(SPARE, cpus, total, grows=True)]


def of_floors(info: NodeInfo) -> list[Demand]:
    return [
        Demand(each.name, min(each.cpus, info.most_cpus), min(each.memory, info.most_memory), grows=True)
        for each in info.policy.floors
    ]


def of_minimum(info: NodeInfo) -> Demand:
    """A resource that may not move stays as it is."""
    assert info.machine
    assert info.base
    policy, limits, first = info.policy, info.machine.limits, info.history.first or info.base
    cpus, memory = policy.cpus.least or first.cpus, policy.memory.least or first.memory
    if policy.pools:
        cpus, memory = min(cpus, info.most_cpus), min(memory, info.most_memory)
    cpus, memory = max(cpus, limits.cpus.least), max(memory, limits.memory.least)
    return Demand(
        MINIMUM, cpus if info.most_cpus else info.base.cpus, memory if info.most_memory else info.base.memory
    )


def of_peak_use(info: NodeInfo, policy: Policy) -> list[Demand]:
    """Whatever casts doubt on the peak keeps all the memory that the machine has."""
    assert info.base
    usage, present = info.scaling.usage, info.base.memory
    if not info.most_memory:
        return []
    if usage is None:
        return [Demand(UNKNOWN_USE, memory=present)]
    if info.target_utilization:
        keeps = usage.keeps(info.target_utilization)
    else:
        keeps = ceil(usage.peak * (1 + policy.headroom_percent / 100))
    demands = [Demand(PEAK_USE, memory=info.memory_for_use(keeps))]
    if usage.stalled or info.node.is_under_pressure:
        demands.append(Demand(PRESSURE, memory=present))
    elif usage.rising:
        demands.append(Demand(RISING_USE, memory=present))
    return demands


def grow_towards(info: NodeInfo, demand: Demand, budget: Budget) -> str:
    """Grow as far towards the demand as is allowed. Gives the reason if that is not all the way."""
    assert info.size
    cpus, memory = budget.ceilings(info)
    size = Size(
        info.cpus_towards(demand.cpus, cpus.amount), info.memory_towards(demand.memory, memory.amount)
    )
    if size != info.size:
        budget.note(info, size)
        info.grow(size)
    if size.memory < demand.memory and memory.cause == HOST_IS_SHORT:
        budget.note_short_host(info)
    lacks = ((cpus.cause, size.cpus < demand.cpus), (memory.cause, size.memory < demand.memory))
    causes = [cause for cause, is_lacking in lacks if is_lacking]
    for cause in causes:
        budget.totals.note_cause(info, cause)
    return causes[0] if causes else ""


def grow_ahead(info: NodeInfo, demand: Demand, budget: Budget) -> None:
    """For a floor or for spare room. No pod needs that yet, so it waits for every limit."""
    assert info.size
    info.demands.append(demand)
    if info.shrinking or (demand.cpus <= info.size.cpus and demand.memory <= info.size.memory):
        return
    cause = (
        info.skip_reason
        or (HOST_IS_SHORT if info.awaits_host else "")
        or info.offline_reason(cpus=demand.cpus > info.size.cpus, memory=demand.memory > info.size.memory)
        or budget.reserve_reason(info)
        or grow_towards(info, demand, budget)
    )
    info.blocked = info.blocked or cause
