"""What a guest's kernel does with hot-plugged memory: at a boot, and for its own needs."""

from typing import Annotated

import msgspec

from hotplug.model.stored import Stored
from hotplug.model.text import human_bytes

ONLINE_ARGUMENT = "memhp_default_state=online"
MOVABLE_ARGUMENT = "memory_hotplug.online_policy=auto-movable"
ZONE_ADVICE = f"Boot with {MOVABLE_ARGUMENT}. Without virtio-mem, also set `memory_zone: online_movable`."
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
