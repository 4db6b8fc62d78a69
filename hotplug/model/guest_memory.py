"""What a guest's kernel does with hot-plugged memory: at a boot, and for its own needs."""

from typing import Annotated

import msgspec

from hotplug.model.stored import Stored
from hotplug.model.text import human_bytes

ONLINE_ARGUMENT = "memhp_default_state=online"
MOVABLE_ARGUMENT = "memory_hotplug.online_policy=auto-movable"
ZONE_ADVICE = f"With virtio-mem, boot with {MOVABLE_ARGUMENT}. Without it, set `memory_zone: online_movable`."
MOVABLE_PER_KERNEL = 4
"""The most that the kernel's documentation calls usually safe."""
_TOTAL_PER_BOOT_MEMORY = 24
"""A DIMM's page map is a 64th of it. This leaves about half of the boot memory for the rest of a boot."""
_Bytes = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class BootMemory(Stored, frozen=True, kw_only=True):
    """A DIMM or virtio-mem is plugged in anew at each boot, and some kernels then leave it offline."""

    onlined_by: str = ""
    """`kernel`, `udev` or `hotplug`. It is empty if nothing would bring that memory online."""
    bytes_at_stake: _Bytes = 0
    """How much of the online memory is of that kind."""
    cure: str = ""
    all_movable: bool = False
    """The kernel would get none of that memory for itself."""

    @property
    def onlines_late(self) -> bool:
        """The kernel then maps every DIMM while it still has only its boot memory."""
        return self.onlined_by != "kernel"

    @property
    def loss(self) -> str:
        if self.bytes_at_stake:
            return f"would leave {human_bytes(self.bytes_at_stake)} of its memory offline"
        return "would leave any added memory offline"

    @property
    def problem(self) -> str:
        """What a reboot would lose, with the cure. It is empty if a reboot keeps the size."""
        return "" if self.onlined_by else f"A reboot {self.loss}. {self.cure}"


class KernelZone(Stored, frozen=True, kw_only=True):
    """The memory that the kernel can use for itself, which is all that is not movable."""

    size_bytes: _Bytes
    grows: bool = False
    """Whether it gets a share of new memory."""


def most_that_boots(boot_memory: int) -> tuple[int, str]:
    """The most boot memory and DIMMs with which a guest that `onlines_late` is sure to start, and why."""
    return _TOTAL_PER_BOOT_MEMORY * boot_memory, (
        f"Its kernel maps all DIMMs in its first {human_bytes(boot_memory)} before any comes online, and "
        f"might not boot with more. Boot it with {ONLINE_ARGUMENT}."
    )
