"""How much memory a guest can safely be given, whatever its hypervisor allows."""

from hotplug.model.guest_memory import MOVABLE_ARGUMENT
from hotplug.model.quantity import MIB
from hotplug.model.state import State
from hotplug.model.text import human_bytes

_MOVABLE_PER_KERNEL = 4
"""The most that the kernel's documentation calls usually safe."""
_ADDED_PER_KERNEL = 16
"""The page map of new memory is a 64th of it. This lets one growth take a quarter of the kernel's zone."""
_FIRMWARE_HOLES = 64 * MIB


def most_memory(state: State, present: int) -> tuple[int, str] | None:
    """The most that a machine of the `present` size may grow to, and why. None if its daemon cannot tell."""
    readiness = state.readiness
    if readiness and readiness.boot_memory and readiness.boot_memory.problem:
        return present, readiness.boot_memory.problem
    if not (readiness and (zone := readiness.kernel_zone)):
        return None
    kernel = -(-zone.size_bytes // _FIRMWARE_HOLES) * _FIRMWARE_HOLES
    has = f"Its kernel has {human_bytes(kernel)} for itself"
    if zone.grows:
        why = f"{has}, and needs some of that to map new memory. Grow it in several steps."
        return present + _ADDED_PER_KERNEL * kernel, why
    return max(present, (1 + _MOVABLE_PER_KERNEL) * kernel), (
        f"{has}, and more movable memory would starve it. Boot with {MOVABLE_ARGUMENT} in place of any "
        "movable_node or online_movable. If memory_zone is online_movable, a reboot gives the kernel more."
    )
