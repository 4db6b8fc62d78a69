"""The machine's memory as its hypervisor counts it."""

from hotplug.host.parts import block_size, block_state, online_bytes
from hotplug.host.sysroot import Sysroot
from hotplug.model.idset import IdSet
from hotplug.model.quantity import MIB

_LARGEST_HOLE = 480 * MIB
_MOST_BLOCKS_READ = 8192
_SMALLEST_DIMM = 512 * MIB


def nominal_memory(sysroot: Sysroot, blocks: IdSet) -> int | None:
    """The pages that the kernel has online, plus the holes that firmware keeps from it."""
    present = online_bytes(sysroot)
    if not present:
        return None
    size = block_size(sysroot) or 0
    holes = len(blocks) * size - present
    if blocks and size and holes <= -size // 2:  # more have come online since `blocks` was listed
        return None
    if holes >= size and len(blocks) <= _MOST_BLOCKS_READ:  # some blocks may be offline
        holes -= size * sum(block_state(sysroot, block) != "online" for block in blocks)
    if not 0 <= holes <= _LARGEST_HOLE:  # large blocks span the PCI window, so they say nothing
        holes = -present % _SMALLEST_DIMM
        holes *= holes <= present // 64
    return present + holes
