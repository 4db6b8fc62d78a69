"""Which blocks are a DIMM, virtio-mem or boot memory, as ACPI and the firmware's map show it."""

from collections.abc import Sequence

from hotplug.sim.tree import Tree

SLOTS = 16
_VIRTIO_MEM = "sys/bus/virtio/drivers/virtio_mem/virtio4/features"


class Slots:
    def __init__(self, tree: Tree, boot_bytes: int) -> None:
        self._tree = tree
        self._links: dict[int, tuple[int, str]] = {}
        """The slot of each block that is in a DIMM, and its link."""
        tree.add("sys/firmware/memmap/0", {"start": "0x0", "end": hex(boot_bytes - 1), "type": "System RAM"})
        for slot in range(SLOTS):
            self._add_slot(slot)

    @property
    def dimms(self) -> dict[int, list[int]]:
        """The blocks of each slot that is filled."""
        found: dict[int, list[int]] = {}
        for block, (slot, _) in self._links.items():
            found.setdefault(slot, []).append(block)
        return found

    def add_dimm(self, blocks: Sequence[int]) -> None:
        taken = {slot for slot, _ in self._links.values()}
        slot = min(set(range(len(taken) + 1)) - taken)
        if slot >= SLOTS:
            self._add_slot(slot)
        for index, block in enumerate(blocks):
            self._links[block] = slot, f"{_device(slot)}/physical_node{index or ''}"
            self._tree.link(self._links[block][1], f"../../../../system/memory/memory{block}")

    def add_virtio_mem(self) -> None:
        self._tree.write(_VIRTIO_MEM, "0" * 64)
        self._tree.write("sys/bus/virtio/devices/virtio4/device", "0x0018")

    def remove(self, block: int) -> None:
        if block in self._links:
            self._tree.remove(self._links.pop(block)[1])

    def _add_slot(self, slot: int) -> None:
        self._tree.write(f"{_device(slot)}/uid", f"0x{slot:02X}")
        self._tree.link(f"sys/bus/acpi/devices/PNP0C80:{slot:02x}", f"../../../../{_device(slot)}")


def _device(slot: int) -> str:
    return f"sys/devices/LNXSYSTM:00/LNXSYBUS:00/PNP0A06:04/PNP0C80:{slot:02x}"
