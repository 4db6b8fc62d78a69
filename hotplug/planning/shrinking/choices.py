"""A planned shrink: its size, the room it leaves, and the parts that would go."""

import bisect
from dataclasses import dataclass

from hotplug.model.arithmetic import kubepods_share
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, MEMORY, Parts, ResourceList
from hotplug.model.pod import Pod
from hotplug.model.quantity import MIB
from hotplug.model.request import Request
from hotplug.model.resources import pooled, resources_for
from hotplug.model.state import Ceiling
from hotplug.model.text import counted, human_bytes
from hotplug.planning.shrinking.memory import named_dimms, online_bytes
from hotplug.planning.sizes.admission import USE, choose_victims, shortfall
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.kubepods import safe_use
from hotplug.planning.sizes.nominal import rounded
from hotplug.planning.sizes.rules import under
from hotplug.planning.snapshot import NodeSnapshot, ShrinkFacts

_CACHE_WORTH_A_WARNING = 128 * MIB


def shrink_to(sizes: Assessment, config: KubeletConfig, request: Request, facts: ShrinkFacts) -> Ceiling:
    """The request's memory is the nominal size to keep; the ceiling's is the MemTotal that it leaves."""
    state = sizes.state
    has_cpus, nominal = len(state.actual.cpus), rounded(state.actual.memory + (state.overhead or 0))
    cpus, memory = request.cpus, request.memory
    if absent := request.cpu_ids - state.actual.cpus:
        raise InputError(
            f"--remove-cpus: {Parts(cpus=absent)} is not online. Give some of {state.actual.cpus}."
        )
    if request.cpu_ids:
        cpus = max(1, has_cpus - len(request.cpu_ids))
    if request.slots:
        memory = nominal - sum(
            online_bytes(d, facts.layout) for d in named_dimms(facts.layout, request.slots)
        )
    if cpus is not None and cpus > has_cpus:
        raise InputError(f"--cpus: {cpus} is more than the {has_cpus} online. Give the number to keep.")
    if memory is not None and memory > nominal:
        raise InputError(f"--memory: the machine has only {human_bytes(nominal)}. Give the size to keep.")
    ceiling = Ceiling(
        cpus=cpus if cpus != has_cpus else None,
        memory=max(1, sizes.actual[MEMORY] - (nominal - memory)) if memory and memory != nominal else None,
    )
    if not ceiling.amounts():
        raise InputError(
            f"the machine has {counted(has_cpus, 'CPU')} and {human_bytes(nominal)}, so there is nothing to "
            "give back. Give a smaller --cpus or --memory."
        )
    room = resources_for(under(sizes.actual, ceiling), config).allocatable
    for name, flag in ((CPU, "--cpus"), (MEMORY, "--memory")):
        if name in ceiling.amounts() and not room[name]:
            raise InputError(f"{flag}: the kubelet's reservations would leave pods nothing. Keep more.")
    return ceiling


def slack_for(sizes: Assessment, ceiling: Ceiling) -> int:
    return max(64 * MIB, (sizes.actual[MEMORY] - ceiling.memory) // 50) if ceiling.memory else 0


def _room_after(sizes: Assessment, ceiling: Ceiling, config: KubeletConfig, *, unowned: int) -> ResourceList:
    """What the pods must fit in. `unowned` is memory charged to kubepods but to no pod."""
    size = under(sizes.usable, ceiling)
    room = resources_for(size, config).allocatable
    if ceiling.memory:
        # kubepods' limit counts the huge page pools in, but no ordinary page can come from them.
        limit = max(0, kubepods_share(MEMORY, size[MEMORY], config) - pooled(size))
        room[USE] = max(0, safe_use(limit=limit, config=config) - unowned)
    return room


@dataclass(frozen=True, kw_only=True, slots=True)
class Fit:
    short: ResourceList
    """Empty if the pods fit. Those that are still terminating count."""
    victims: list[Pod] | None
    """None if no eviction would be enough."""


def check_fit(snapshot: NodeSnapshot, sizes: Assessment, ceiling: Ceiling) -> Fit:
    pods, usage = snapshot.pods or (), snapshot.usage
    unowned = max(0, snapshot.kubepods.working_set - sum(usage.values())) if snapshot.kubepods else 0
    room = _room_after(sizes, ceiling, snapshot.kubelet.config, unowned=unowned)
    return Fit(short=shortfall(pods, room, usage), victims=choose_victims(pods, room, usage))


def cache_warnings(snapshot: NodeSnapshot, ceiling: Ceiling) -> tuple[str, ...]:
    """The fit leaves inactive page cache out, though a pod that scans its files depends on just that."""
    if not (ceiling.memory and (group := snapshot.kubepods)):
        return ()
    limit = kubepods_share(MEMORY, ceiling.memory, snapshot.kubelet.config)
    lost = min(group.inactive_file, group.working_set + group.inactive_file - limit)
    if lost < _CACHE_WORTH_A_WARNING:
        return ()
    return (
        f"The pods lose about {human_bytes(lost)} of page cache. One that reads those files again, "
        "as a database does, will be slower.",
    )


def blocks_to_spare(snapshot: NodeSnapshot, sizes: Assessment, most: int, block_size: int) -> int:
    """How many the pods' present use leaves free, whatever they have requested."""

    def too_many(count: int) -> bool:
        return (
            USE in check_fit(snapshot, sizes, Ceiling(memory=sizes.actual[MEMORY] - count * block_size)).short
        )

    return bisect.bisect(range(1, most + 1), False, key=too_many)


def choose_cpus(online: IdSet, *, keep: int | None, named: IdSet, free: IdSet) -> IdSet:
    """Unless they are named, the highest numbers, which are the last that a hypervisor added."""
    candidates, count = online & free, max(0, len(online) - (keep or len(online)))
    if barred := (named & online) - candidates:
        raise HotplugError(f"{Parts(cpus=barred)} cannot go, being reserved, pinned or not removable.")
    if count > len(candidates):
        raise HotplugError(
            f"only {len(candidates)} of {len(online)} CPUs can go: the rest are reserved, pinned "
            f"or not removable. Keep at least {len(online) - len(candidates)}."
        )
    return named & online if named else IdSet.of(list(candidates)[len(candidates) - count :])
