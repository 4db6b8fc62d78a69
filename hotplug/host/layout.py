"""Which memory blocks make up each DIMM or belong to virtio-mem, and which of them could leave."""

import os
from contextlib import suppress

from hotplug.host.parts import BLOCKS, block_size, block_state
from hotplug.host.sysroot import Sysroot
from hotplug.model.idset import IdSet
from hotplug.model.memory import Dimm, Layout

_ACPI = "/sys/bus/acpi/devices"
_FIRMWARE_MAP = "/sys/firmware/memmap"
_VIRTIO_MEM = "/sys/bus/virtio/drivers/virtio_mem"


def read_layout(sysroot: Sysroot, present: IdSet, *, every_zone: bool = False) -> Layout:
    """Without `every_zone`, only the zones of DIMMs and virtio-mem are read."""
    size = block_size(sysroot)
    if not size:
        return Layout()
    slots = [
        _dimm(sysroot, f"{_ACPI}/{name}", size)
        for name in sysroot.names(_ACPI)
        if name.startswith("PNP0C80:")
    ]
    dimms = tuple(sorted(filter(None, slots), key=lambda dimm: dimm.slot))
    in_dimms = IdSet.of(block for dimm in dimms for block in dimm.blocks)
    virtio = _virtio_mem(sysroot, present - in_dimms, size)
    zones = {
        block: sysroot.read_optional(f"{BLOCKS}/memory{block}/valid_zones")
        for block in (present if every_zone else in_dimms | (virtio or IdSet()))
        if block_state(sysroot, block) == "online"
    }
    return Layout(
        block_size=size,
        dimms=dimms,
        free_slots=slots.count(None) if slots else None,
        virtio_mem=virtio,
        movable=IdSet.of(block for block in zones if zones[block] == "Movable"),
        kernel=IdSet.of(block for block in zones if zones[block] in ("Normal", "DMA32")),
    )


def _dimm(sysroot: Sysroot, device: str, size: int) -> Dimm | None:
    """By its links, as reading its `status` would run firmware code. None for an empty slot."""
    numbers = []
    for name in sysroot.names(device):
        if name.startswith("physical_node"):
            with suppress(OSError, ValueError):  # it is just leaving, or links to something else
                numbers.append(int(os.readlink(sysroot.path(f"{device}/{name}")).rpartition("/memory")[2]))
    uid = sysroot.read_optional(f"{device}/uid") if numbers else None
    with suppress(ValueError):
        slot = int(uid or "", 0)
        return Dimm(
            slot=slot, address=min(numbers) * size, size_bytes=len(numbers) * size, blocks=IdSet.of(numbers)
        )
    return None


def _virtio_mem(sysroot: Sysroot, blocks: IdSet, size: int) -> IdSet | None:
    """The blocks that the firmware's map lacks. /proc/iomem names them, but only to CAP_SYS_ADMIN."""
    entries = [f"{_FIRMWARE_MAP}/{name}" for name in sysroot.names(_FIRMWARE_MAP)]
    if not (entries and any(name.startswith("virtio") for name in sysroot.names(_VIRTIO_MEM))):
        return None
    for entry in entries:
        kind, start, end = (sysroot.read_optional(f"{entry}/{name}") for name in ("type", "start", "end"))
        if kind == "System RAM" and start and end:
            blocks -= IdSet.parse(f"{int(start, 16) // size}-{int(end, 16) // size}")
    return blocks
