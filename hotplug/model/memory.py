"""Memory in the parts that a hypervisor knows: DIMMs and virtio-mem."""

from dataclasses import dataclass

from hotplug.model.idset import NONE, IdSet
from hotplug.model.stored import Stored
from hotplug.model.text import human_bytes


class Dimm(Stored, frozen=True, kw_only=True):
    slot: int
    address: int
    size_bytes: int
    blocks: IdSet

    def __str__(self) -> str:
        return f"the DIMM in slot {self.slot} ({human_bytes(self.size_bytes)} at {self.address:#x})"


class VirtioMem(Stored, frozen=True, kw_only=True):
    reduce_by_bytes: int
    request_bytes: int
    """Too high by as much as is unplugged within blocks, which the guest cannot see."""


class MemoryParts(Stored, frozen=True, kw_only=True):
    """The memory that a shrink gives back."""

    blocks: IdSet = NONE
    kernel_blocks: IdSet = NONE
    """Those in a zone that the kernel uses for itself, and which may therefore never empty."""
    dimms: tuple[Dimm, ...] = ()
    virtio_mem: VirtioMem | None = None
    other_slots: IdSet = NONE
    """Of the DIMMs that stay."""
    misfit: str = ""
    """Why the hypervisor may be unable to take just this much."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Layout:
    block_size: int = 0
    """0 on a kernel without memory hot-plug."""
    dimms: tuple[Dimm, ...] = ()
    free_slots: int | None = None
    """None if the firmware describes no slots."""
    virtio_mem: IdSet | None = None
    """Its blocks. None with no such device, or if they cannot be told from the others."""
    movable: IdSet = NONE
    kernel: IdSet = NONE
    """These two are online, and may be asked to go offline."""

    @property
    def is_known(self) -> bool:
        return self.free_slots is not None or self.virtio_mem is not None


class SizeRange(Stored, frozen=True, kw_only=True, omit_defaults=False):
    """How far the guest can be resized. The hypervisor may allow less."""

    min_cpus: int
    max_cpus: int
    min_memory_bytes: int | None
    """Nominal. None if the guest cannot tell which memory is removable."""
    free_slots: int | None
