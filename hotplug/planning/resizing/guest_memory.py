"""How much memory a guest can safely be given, whatever its hypervisor allows."""

from hotplug.model.guest_memory import MOVABLE_PER_KERNEL, ONLINE_ARGUMENT, most_that_boots
from hotplug.model.quantity import MIB
from hotplug.model.state import State
from hotplug.model.text import human_bytes
from hotplug.model.vm import VirtualMachine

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
    return max(present, (1 + MOVABLE_PER_KERNEL) * kernel), (
        f"{has}, and more movable memory would starve it. To give it more, reboot with {ONLINE_ARGUMENT} "
        "in place of any movable_node or online_movable on its command line."
    )


def most_at_boot(state: State | None, vm: VirtualMachine) -> tuple[int, str] | None:
    """The most memory with which the machine is sure to boot again, and why. None if nothing limits that."""
    boot = state.readiness.boot_memory if state and state.readiness else None
    if not (boot and boot.onlines_late):
        return None
    # virtio-mem is no burden, as its driver waits for blocks to come online before it adds more.
    in_dimms = sum(each.size_bytes for each in vm.dimms)
    most, why = most_that_boots(vm.size.memory_bytes - in_dimms - vm.virtio_mem)
    return most + vm.virtio_mem, why
