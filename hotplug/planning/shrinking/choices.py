"""A planned shrink: its size, the room it leaves, and the parts that would go."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotplug.model.arithmetic import kubepods_share
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, MEMORY, Parts, ResourceList
from hotplug.model.pod import Pod
from hotplug.model.quantity import MIB
from hotplug.model.resources import describe, pooled, resources_for
from hotplug.model.state import Ceiling, Shrink
from hotplug.model.text import counted, human_bytes
from hotplug.planning.sizes.admission import USE, choose_victims, shortfall
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.kubepods import safe_use
from hotplug.planning.sizes.nominal import rounded
from hotplug.planning.sizes.rules import under
from hotplug.planning.snapshot import NodeSnapshot, ShrinkFacts


def shrink_to(sizes: Assessment, config: KubeletConfig, *, cpus: int | None, memory: int | None) -> Ceiling:
    """`memory` is the nominal size to keep; the ceiling's is the MemTotal that this will leave."""
    state = sizes.state
    has_cpus, nominal = len(state.actual.cpus), rounded(state.actual.memory + (state.overhead or 0))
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


def choose_parts(
    snapshot: NodeSnapshot, sizes: Assessment, ceiling: Ceiling, *, offline: bool
) -> tuple[Parts, IdSet]:
    """The parts to take offline, and the movable blocks among them.

    Without `offline` the hypervisor chooses, and this only checks that enough CPUs are free to go.
    """
    facts, cpus, blocks = snapshot.shrinking or ShrinkFacts(has_policy=True), NONE, NONE
    if facts.unreadable:
        raise HotplugError(facts.unreadable)
    if ceiling.cpus:
        online = snapshot.machine.online
        cpus = choose_cpus(online, keep=ceiling.cpus, removable=facts.removable, protected=facts.protected)
    if ceiling.memory and offline:
        if facts.block_size is None:
            raise HotplugError("this kernel cannot take memory offline. Leave out --offline.")
        amount = max(0, sizes.actual[MEMORY] - ceiling.memory)
        blocks = choose_blocks(facts.zones, amount=amount, block_size=facts.block_size)
    movable = IdSet.of(block for block in blocks if facts.zones[block] == "Movable")
    return Parts(cpus, blocks) if offline else Parts(), movable


def still_plugged(sizes: Assessment, shrink: Shrink) -> list[str]:
    """What the hypervisor has yet to take."""
    plugged = {**sizes.actual, MEMORY: sizes.state.actual.memory - shrink.balloon}
    extra = {name: plugged[name] - bound for name, bound in shrink.to.amounts().items()}
    return [describe(n, count) for n, count in extra.items() if count > (shrink.slack if n == MEMORY else 0)]


def choose_cpus(online: IdSet, *, keep: int, removable: IdSet, protected: IdSet) -> IdSet:
    """The highest numbers, which are the last that a hypervisor added."""
    candidates, count = list((online & removable) - protected), max(0, len(online) - keep)
    if count > len(candidates):
        raise HotplugError(
            f"only {len(candidates)} of {len(online)} CPUs can go: the rest are reserved, pinned "
            f"or not removable. Keep at least {len(online) - len(candidates)}."
        )
    return IdSet.of(candidates[len(candidates) - count :])


def choose_blocks(zones: Mapping[int, str], *, amount: int, block_size: int) -> IdSet:
    """`zones` has each online block's. Movable ones first, as only they are likely to empty."""
    count, rest = divmod(amount, block_size)
    if rest:
        raise InputError(
            f"--memory: with --offline, memory goes in whole blocks. Round it to {human_bytes(block_size)}."
        )
    candidates = [block for block, zone in zones.items() if zone in ("Movable", "Normal", "DMA32")]
    if count > len(candidates):
        raise HotplugError(
            f"only {human_bytes(len(candidates) * block_size)} can be taken offline. Keep more."
        )
    return IdSet.of(sorted(candidates, key=lambda block: (zones[block] != "Movable", -block))[:count])
