"""Have the daemon prepare exactly the parts that the hypervisor will take."""

from hotplug.model.idset import NONE, IdSet
from hotplug.model.memory import MemoryParts
from hotplug.model.request import Request, Verb
from hotplug.model.resize import RefusedError
from hotplug.model.state import Shrink, State
from hotplug.model.vm import VirtualMachine, VmChange, VmSize
from hotplug.planning.resizing.limits import TOLERANCE, guest_size
from hotplug.planning.sizes.nominal import rounded


def shrink_request(state: State, vm: VirtualMachine, target: VmSize) -> Request | None:
    """None if the guest has nothing to give up."""
    cpus = IdSet.of(list(state.actual.cpus)[target.cpus :]) if target.cpus < vm.size.cpus else NONE
    less = vm.size.memory_bytes - target.memory_bytes
    if less <= 0:
        return Request(verb=Verb.PREPARE_SHRINK, cpu_ids=cpus) if cpus else None
    if vm.removal == "last first":
        return Request(verb=Verb.PREPARE_SHRINK, cpu_ids=cpus, slots=_last_slots(vm, less))
    # The daemon chooses, as only it knows which memory is movable.
    keep = rounded(state.actual.memory + (state.overhead or 0)) - less
    return Request(verb=Verb.PREPARE_SHRINK, cpu_ids=cpus, memory=max(1, keep))


def _last_slots(vm: VirtualMachine, less: int) -> IdSet:
    slots = []
    for dimm in reversed(vm.dimms):
        if less > 0:
            slots.append(dimm.slot)
            less -= dimm.size_bytes
    return IdSet.of(slots)


def check_parts(vm: VirtualMachine, target: VmSize, parts: MemoryParts) -> None:
    """Raises RefusedError unless the hypervisor can take just the memory that the daemon has chosen."""
    less = vm.size.memory_bytes - target.memory_bytes
    if less <= 0 or vm.removal == "unknown":
        return
    sizes = {dimm.slot: dimm.size_bytes for dimm in vm.dimms}
    virtio = parts.virtio_mem.reduce_by_bytes if parts.virtio_mem else 0
    if (
        any(sizes.get(dimm.slot) != dimm.size_bytes for dimm in parts.dimms)
        or virtio > vm.virtio_mem
        or virtio + sum(dimm.size_bytes for dimm in parts.dimms) != less
    ):
        raise RefusedError(
            f"the guest and the hypervisor do not see the same memory devices in {vm.name}. "
            f"{parts.misfit} Use `hotplug shrink` for this machine.".replace("  ", " ")
        )


def goes_offline_first(state: State, vm: VirtualMachine, target: VmSize) -> bool:
    """That proves that the parts can leave, but would strand them if the hypervisor took others."""
    whole_blocks = (
        not (vm.virtio_mem % (state.block_size or 1)) or target.memory_bytes >= vm.size.memory_bytes
    )
    return vm.removal != "unknown" and whole_blocks


def within_prepared(state: State, vm: VirtualMachine, shrink: Shrink, target: VmSize) -> VmSize:
    """`target` may be an old one from the Node. An unplug adds nothing, and takes nothing unprepared."""
    cpus = max(target.cpus, shrink.to.cpus or guest_size(state, vm).cpus)
    memory = target.memory_bytes if shrink.to.memory else vm.size.memory_bytes
    return VmSize(cpus=min(cpus, vm.size.cpus), memory_bytes=min(memory, vm.size.memory_bytes))


def unplug_change(vm: VirtualMachine, target: VmSize, parts: MemoryParts) -> VmChange:
    return VmChange(expected=vm.size, size=target, slots=IdSet.of(dimm.slot for dimm in parts.dimms))


def has_left(state: State, vm: VirtualMachine, target: VmSize) -> bool:
    """Whether the guest has lost all that was to go. After a timeout it is the one to believe."""
    guest = guest_size(state, vm)
    cpus_left = guest.cpus <= target.cpus
    return cpus_left and guest.memory_bytes <= target.memory_bytes + TOLERANCE
