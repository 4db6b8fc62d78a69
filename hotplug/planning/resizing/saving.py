"""Have a power cycle give the size that the machine really has."""

from hotplug.model.machine import CPU, MEMORY
from hotplug.model.resize import ResizeError, ResizeReason
from hotplug.model.vm import VirtualMachine, VmSize
from hotplug.planning.resizing.planner import Planner, reason_of


def size_to_save(planner: Planner, vm: VirtualMachine, true: VmSize) -> VmSize:
    """A resource that is not being resized keeps whatever has been saved for it."""
    resources = planner.progress.resources
    return VmSize(
        cpus=true.cpus if CPU in resources else vm.next_start.cpus,
        memory_bytes=true.memory_bytes if MEMORY in resources else vm.next_start.memory_bytes,
    )


def save(planner: Planner, vm: VirtualMachine, true: VmSize) -> bool:
    """Whether saving is over. If it has failed, that is among the errors."""
    size, made = size_to_save(planner, vm, true), planner.progress.within.made
    if size == vm.next_start and not vm.pending:
        return True
    if not made:
        planner.save(vm, size)
        return False
    message = f"{made.error or ''} A power cycle would give {vm.name} {vm.next_start}.".lstrip()
    planner.note_error(
        ResizeError(message, reason_of(made.error) if made.error else ResizeReason.MACHINE_FAILED)
    )
    return True
