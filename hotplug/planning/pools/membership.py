"""Which pool each node is in, and so what is asked of it.

A kubelet can write its own Node's annotations, so those can only narrow a pool's range. For the same reason
a node in two pools, or in one that cannot be read, does not fall back on them: it is left alone.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hotplug.model.node import Event
from hotplug.model.pool import CpuRange, MemoryRange, Pool, PoolSpec
from hotplug.model.text import some
from hotplug.planning.autoscaling.filters import LabelIndex
from hotplug.planning.autoscaling.nodes import ClusterNode
from hotplug.planning.autoscaling.policy import Bounds, Floor, NodePolicy, PoolLimits
from hotplug.planning.pools.schedules import in_force

MINIMUM, SCHEDULE = "pool minimum", "schedule"
IN_SEVERAL, IN_INVALID = "in more than one pool", "in a pool whose spec is invalid"
_NO_BOUNDS = Bounds()


def assign(nodes: Sequence[ClusterNode], pools: Sequence[Pool], now: float) -> list[ClusterNode]:
    """The nodes, with the policies that their pools give them at this time."""
    index, claims = LabelIndex(list(nodes)), defaultdict(list)
    policies = {pool.name: _of_pool(pool, pool.spec, now) for pool in pools if pool.spec}
    for pool in sorted(pools, key=lambda each: each.name):
        for node in index.select(pool.selector) if pool.selector is not None else ():
            claims[node.name].append(pool)

    def assigned(node: ClusterNode) -> ClusterNode:
        claiming = claims[node.name]
        if len(claiming) == 1 and (policy := policies.get(claiming[0].name)):
            return replace(node, policy=_narrowed(policy, node.scaling.cpus, node.scaling.memory))
        return replace(node, policy=_left_alone(claiming))

    return [assigned(node) if node.name in claims else node for node in nodes]


def _limits(pool: Pool) -> PoolLimits:
    limits = pool.spec and pool.spec.limits
    return PoolLimits(pool.name, limits.cpus, limits.memory) if limits else PoolLimits(pool.name)


def _left_alone(pools: list[Pool]) -> NodePolicy:
    if len(pools) > 1:
        names = some([each.name for each in pools])
        obstacle, reason = IN_SEVERAL, "InSeveralPools"
        cause = f"the pools {names} all select it. Change its labels, or their selectors."
    else:
        obstacle, reason = IN_INVALID, "InvalidPool"
        cause = f"the spec of its pool {pools[0].name} is invalid. {pools[0].error}"
    problem = Event(reason, f"The autoscaler leaves this node alone: {cause}", warning=True)
    return NodePolicy(pools=tuple(map(_limits, pools)), obstacle=obstacle, problem=problem)


def _of_pool(pool: Pool, spec: PoolSpec, now: float) -> NodePolicy:
    active = [each for each in spec.schedules if in_force(each, now)]
    floors = (
        Floor(MINIMUM, spec.cpus.min or 0, spec.memory.min or 0),
        Floor(
            SCHEDULE,
            max((each.cpus.min or 0 for each in active), default=0),
            max((each.memory.min or 0 for each in active), default=0),
        ),
    )
    spares = [spec.spare, *(each.spare for each in active)]
    return NodePolicy(
        cpus=_bounds(spec.cpus),
        memory=_bounds(spec.memory),
        floors=tuple(each for each in floors if each.cpus or each.memory),
        spare_cpu=int(max(each.cpus or 0 for each in spares)),
        spare_memory=int(max(each.memory or 0 for each in spares)),
        target_utilization=spec.target_memory_utilization,
        shrink_after=spec.shrink_after and float(spec.shrink_after),
        pools=(_limits(pool),),
    )


def _bounds(given: CpuRange | MemoryRange) -> Bounds:
    return Bounds(int(given.min) if given.min else None, int(given.max) if given.max else None)


def _narrowed(policy: NodePolicy, own_cpus: Bounds, own_memory: Bounds) -> NodePolicy:
    if own_cpus == own_memory == _NO_BOUNDS:
        return policy
    cpus, memory = _within(policy.cpus, own_cpus), _within(policy.memory, own_memory)
    others = tuple(each for each in policy.floors if each.name != MINIMUM)
    minimum = (Floor(MINIMUM, cpus.least or 0, memory.least or 0),) if cpus.least or memory.least else ()
    return replace(policy, cpus=cpus, memory=memory, floors=minimum + others)


def _within(pool: Bounds, own: Bounds) -> Bounds:
    if not pool.most:
        return pool
    most = max(min(own.most or pool.most, pool.most), pool.least or 0)
    return Bounds(min(max(own.least or 0, pool.least or 0), most) or None, most)
