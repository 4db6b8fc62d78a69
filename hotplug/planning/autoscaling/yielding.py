"""When a pool's limit refuses a real need, the pool's other nodes give up their idle capacity at once.

Otherwise spare room, which no timer ever takes back, could keep a pod waiting for good. The donors are chosen
as for a host that is short. Nothing is taken unless that will meet the need, and what comes free is kept from
the minimums and the spare room that are planned after it.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from hotplug.planning.autoscaling import demands, skipping
from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.sharing import AWAITING_DONORS, Donors
from hotplug.planning.autoscaling.totals import Need


class _Offer(NamedTuple):
    donor: NodeInfo
    cpus: int
    memory: int


def make_room_in_pools(infos: Collection[NodeInfo], budget: Budget, donors: Donors) -> set[str]:
    """Gives the pools in which room is on its way."""
    members, relieved = defaultdict(list), set()
    for info in infos if budget.totals.needs else ():
        if info.machine:
            members[info.policy.pool].append(info)
    for pool, needs in budget.totals.needs.items():
        offers = [
            _Offer(info, _idle_cpus(info), donors.idle_memory(info))
            for info in members[pool]
            if donors.may_give(info) and not info.is_short_of_memory
        ]
        returning = _returning(members[pool])
        for need in needs:
            others = [each for each in offers if each.donor is not need.info]
            if _make_room(need, others, returning, budget):
                if any(_returning(members[pool])):
                    need.info.blocked = AWAITING_DONORS
                    relieved.add(pool)
                break
    return relieved


def _returning(infos: list[NodeInfo]) -> tuple[int, int]:
    """What the shrinks that are under way or planned will take off the total."""
    cpus = memory = 0
    for info in infos:
        attempt, to = info.attempt, info.size if info.donates_to else None
        if attempt and not attempt.grows and (info.counted_on or attempt.ended):
            to = attempt.to
        if to and info.machine:
            cpus += max(0, info.machine.size.cpus - to.cpus)
            memory += max(0, info.machine.size.memory - to.memory)
    return cpus, memory


def _make_room(need: Need, offers: list[_Offer], returning: tuple[int, int], budget: Budget) -> bool:
    needy, totals = need.info, budget.totals
    assert needy.size
    more_cpus, more_memory = need.size.cpus - needy.size.cpus, need.size.memory - needy.size.memory
    room_cpus, room_memory = totals.room(needy.policy.pools[0])
    cpus = more_cpus - room_cpus - returning[0] if more_cpus > 0 else 0
    memory = more_memory - room_memory - returning[1] if more_memory > 0 else 0
    is_enough = cpus <= sum(each.cpus for each in offers) and memory <= sum(each.memory for each in offers)
    if not (is_enough or needy.is_short_of_memory):  # for running pods, any memory is a help
        return False
    total = totals.pools[needy.policy.pool]
    total.promised_cpus, total.promised_memory = max(0, more_cpus), max(0, more_memory)
    for donor, idle_cpus, idle_memory in sorted(
        offers, key=lambda each: -(each.cpus if cpus > 0 else each.memory)
    ):
        assert donor.size
        assert donor.machine
        size = Size(
            donor.size.cpus - (idle_cpus if cpus > 0 else 0),
            donor.size.memory - (idle_memory if memory > 0 else 0),
        )
        if size != donor.size and (needy.is_short_of_memory or budget.may_shrink(donor.machine.hypervisor)):
            cpus, memory = cpus - idle_cpus, memory - idle_memory
            budget.note(donor, size)
            donor.grow(size)
            donor.donates_to, donor.skip_reason, donor.yields_to_pool = needy.name, skipping.DONATING, True
    return True


def _idle_cpus(info: NodeInfo) -> int:
    assert info.machine
    assert info.size
    kept = (demands.of_requests(info, headroom_percent=0), demands.of_minimum(info), *demands.of_floors(info))
    least = min(max(each.cpus for each in kept), info.size.cpus)
    return info.size.cpus - info.machine.round_cpus(least)
