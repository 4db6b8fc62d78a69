"""Which memory goes: whole DIMMs and virtio-mem where the guest can see them, and else single blocks."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from hotplug.model.errors import HotplugError, InputError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.machine import Parts
from hotplug.model.memory import Dimm, Layout, MemoryParts, VirtioMem
from hotplug.model.text import human_bytes, some

ZONE_CURE = (
    "Only memory that came online as movable is likely to empty; `hotplug doctor` says how to get that."
)


def online_bytes(dimm: Dimm, layout: Layout) -> int:
    return len(dimm.blocks & (layout.movable | layout.kernel)) * layout.block_size


def named_dimms(layout: Layout, slots: IdSet) -> tuple[Dimm, ...]:
    filled = IdSet.of(dimm.slot for dimm in layout.dimms)
    if empty := slots - filled:
        cure = f"Give one of {filled}." if filled else "This machine shows none, so give --memory."
        raise InputError(f"--remove-dimm: slot {empty} holds no DIMM. {cure}")
    return tuple(dimm for dimm in layout.dimms if dimm.slot in slots)


def choose_memory(layout: Layout, *, amount: int, slots: IdSet, offline: bool) -> MemoryParts:
    size, virtio = layout.block_size, _best_first(layout, layout.virtio_mem or NONE)
    if not size:
        if offline:
            raise HotplugError("this kernel cannot take memory offline. Leave out --offline.")
        return MemoryParts(misfit="This kernel has no memory hot-plug.")
    if offline and amount % size:
        raise InputError(
            f"--memory: with --offline, memory goes in whole blocks. Round it to {human_bytes(size)}."
        )
    dimms = named_dimms(layout, slots) if slots else _fitting_dimms(layout, amount, virtio)
    if dimms is None:
        return _single_blocks(layout, amount, offline=offline)
    rest = amount - sum(online_bytes(dimm, layout) for dimm in dimms)
    blocks = reduce(or_, (dimm.blocks for dimm in dimms), IdSet.of(virtio[: -(-rest // size)]))
    return MemoryParts(
        blocks=blocks & (layout.movable | layout.kernel),
        kernel_blocks=blocks & layout.kernel,
        dimms=dimms,
        virtio_mem=VirtioMem(reduce_by_bytes=rest, request_bytes=len(virtio) * size - rest) if rest else None,
        other_slots=IdSet.of(dimm.slot for dimm in layout.dimms if dimm not in dimms),
    )


def _best_first(layout: Layout, blocks: IdSet) -> list[int]:
    """Movable blocks from the top, and then the kernel's."""
    return [block for zone in (layout.movable, layout.kernel) for block in reversed(list(blocks & zone))]


def _fitting_dimms(layout: Layout, amount: int, virtio: Sequence[int]) -> tuple[Dimm, ...] | None:
    """Those that make `amount` with virtio-mem: the least in kernel zones, the fewest, the highest slots."""
    size = layout.block_size

    def cost(dimms: tuple[Dimm, ...]) -> tuple[int, int, int]:
        return (
            sum(len(dimm.blocks & layout.kernel) for dimm in dimms),
            len(dimms),
            -sum(d.slot for d in dimms),
        )

    best: dict[int, tuple[Dimm, ...]] = {0: ()}
    for dimm in layout.dimms:
        for total, chosen in list(best.items()):
            if total < (more := total + online_bytes(dimm, layout)) <= amount:
                best[more] = min(best.get(more, (*chosen, dimm)), (*chosen, dimm), key=cost)

    def whole_cost(total: int) -> tuple[int, ...]:
        stuck, *rest = cost(best[total])
        return stuck + len(IdSet.of(virtio[: -((total - amount) // size)]) & layout.kernel), *rest

    enough = [total for total in best if amount - total <= len(virtio) * size]
    return best[min(enough, key=whole_cost)] if enough else None


def _single_blocks(layout: Layout, amount: int, *, offline: bool) -> MemoryParts:
    candidates, count = _best_first(layout, layout.movable | layout.kernel), -(-amount // layout.block_size)
    if offline and count > len(candidates):
        raise HotplugError(
            f"only {human_bytes(len(candidates) * layout.block_size)} can be taken offline. Keep more."
        )
    sizes = [f"{human_bytes(dimm.size_bytes)} in slot {dimm.slot}" for dimm in layout.dimms]
    sizes += (
        [f"{human_bytes(len(layout.virtio_mem) * layout.block_size)} of virtio-mem"]
        if layout.virtio_mem
        else []
    )
    misfit = f"No whole DIMMs make {human_bytes(amount)}: the machine has {some(sizes, 16) or 'none'}."
    blocks = IdSet.of(candidates[:count])
    return MemoryParts(blocks=blocks, kernel_blocks=blocks & layout.kernel, misfit=misfit * layout.is_known)


def doubts(parts: MemoryParts, *, offline: IdSet = NONE) -> tuple[str, ...]:
    """Why the memory may not be able to leave. What is `offline` already has emptied."""
    stuck = parts.kernel_blocks - offline
    within = [str(dimm) for dimm in parts.dimms if dimm.blocks & stuck]
    where = f", in {some(within)}," if within else ""
    zone = (
        f"The kernel may never let go of {Parts(blocks=stuck)}{where} as that is a kernel zone. {ZONE_CURE}"
    )
    return tuple(filter(None, (parts.misfit, zone if stuck else "")))


def removable_bytes(layout: Layout) -> int:
    """What is likely to be able to leave."""
    whole = sum(online_bytes(dimm, layout) for dimm in layout.dimms if not dimm.blocks & layout.kernel)
    return whole + len((layout.virtio_mem or NONE) & layout.movable) * layout.block_size
