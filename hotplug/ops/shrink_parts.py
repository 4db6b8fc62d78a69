"""Which CPUs and memory blocks a shrink gives back, and taking them offline."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from hotplug.host.numa import read_topology
from hotplug.host.offline import offline_block, offline_cpu, online_zones, removable_cpus
from hotplug.host.parts import block_size
from hotplug.host.sysroot import HostError
from hotplug.kubelet.pinned import pinned_cpus
from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.machine import CPU, MEMORY, Parts
from hotplug.model.state import Ceiling
from hotplug.planning.checkpoints_reserved import packed
from hotplug.planning.shrink import choose_blocks, choose_cpus
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.machine import MachineOutcome


@dataclass(frozen=True, kw_only=True, slots=True)
class Choice:
    parts: Parts
    movable: IdSet
    protected: IdSet
    """Reserved and pinned CPUs, which must stay."""


def choose_parts(edges: Edges, outcome: MachineOutcome, ceiling: Ceiling, *, offline: bool) -> Choice:
    """Without `offline` the hypervisor chooses; this then only checks that enough CPUs are free to go."""
    sysroot, config, online = edges.sysroot, outcome.seen.kubelet.config, outcome.seen.machine.online
    cpus = blocks = movable = protected = NONE
    if ceiling.cpus:
        reserved = config.reserved_cpus
        if config.static_cpus and not reserved:
            reserved = packed(read_topology(sysroot), -(-config.reserved.get(CPU, 0) // 1000))
        protected = reduce(IdSet.__or__, pinned_cpus(sysroot, config).values(), reserved) & online
        removable = removable_cpus(sysroot, online) if offline else online
        cpus = choose_cpus(online, keep=ceiling.cpus, removable=removable, protected=protected)
    if ceiling.memory and offline:
        size = block_size(sysroot)
        if size is None:
            raise HotplugError("this kernel cannot take memory offline. Leave out --offline.")
        zones = online_zones(sysroot, outcome.seen.present.blocks)
        amount = max(0, outcome.plan.sizes.actual[MEMORY] - ceiling.memory)
        blocks = choose_blocks(zones, amount=amount, block_size=size)
        movable = IdSet.of(block for block in blocks if zones[block] == "Movable")
    return Choice(parts=Parts(cpus, blocks) if offline else Parts(), movable=movable, protected=protected)


def take_offline(edges: Edges, parts: Parts, *, deadline: float, say: Callable[[str], None]) -> None:
    say(f"Taking {parts} offline.")
    # Memory first: it is what fails, and then no CPU has been disturbed.
    for block in reversed(list(parts.blocks)):
        try:
            offline_block(edges.sysroot, block, timeout=deadline - time.monotonic())
        except HostError as error:
            cure = "Only memory that came online as online_movable is likely to empty."
            raise HostError(f"{str(error).rstrip('.')}. {cure}") from None
    for cpu in reversed(list(parts.cpus)):
        offline_cpu(edges.sysroot, cpu, timeout=deadline - time.monotonic())
