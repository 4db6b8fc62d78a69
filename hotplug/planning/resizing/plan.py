"""From what was asked to the size that the machine will have, or to a refusal."""

from dataclasses import dataclass

from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import Node
from hotplug.model.quantity import Amount
from hotplug.model.resize import RefusedError, ResizeRecord, Wanted
from hotplug.model.text import counted, human_bytes
from hotplug.model.vm import VirtualMachine, VmSize
from hotplug.planning.resizing import checks
from hotplug.planning.resizing.limits import guest_size, limits_of, round_cpus, round_memory


@dataclass(frozen=True, kw_only=True, slots=True)
class ResizePlan:
    before: VmSize
    target: VmSize
    rounding: tuple[str, ...] = ()
    """A sentence for each figure that is not the one asked for."""

    @property
    def grown(self) -> VmSize:
        """The size between the two halves of a mixed change, which grows first."""
        return VmSize(
            cpus=max(self.before.cpus, self.target.cpus),
            memory_bytes=max(self.before.memory_bytes, self.target.memory_bytes),
        )

    @property
    def grows(self) -> bool:
        return self.grown != self.before

    @property
    def shrinks(self) -> bool:
        return self.grown != self.target


def resumed(wanted: Wanted, record: ResizeRecord, present: VmSize) -> Wanted | None:
    """If `wanted` repeats an unfinished resize, the same with `+2` counted from where that one began.

    A node can write its own annotations, so no record may carry a machine further than was asked.
    """
    before, target = record.before, record.target
    if not (before and target and record.asked == str(wanted)):
        return None
    amounts: list[Amount | None] = []
    for asked, start, now, end in (
        (wanted.cpus, before.cpus, present.cpus, target.cpus),
        (wanted.memory, before.memory_bytes, present.memory_bytes, target.memory_bytes),
    ):
        relative = asked is not None and asked.relative
        if asked and relative and not (start <= now <= end if asked.value > 0 else end <= now <= start):
            return None
        amounts.append(Amount(asked.starting_from(start)) if asked else None)
    return Wanted(cpus=amounts[0], memory=amounts[1])


def plan_resize(node: Node, vm: VirtualMachine, wanted: Wanted, *, now: float) -> ResizePlan:
    """Raises RefusedError."""
    state, limits, before = checks.check_daemon(node, now), limits_of(node, vm), vm.size
    if state.shrink:
        raise RefusedError(
            f"a shrink is prepared on {node.name}. Run `hotplug shrink finish` or `shrink abort` first."
        )
    asked_cpus = wanted.cpus.starting_from(before.cpus) if wanted.cpus else before.cpus
    asked_memory = wanted.memory.starting_from(before.memory_bytes) if wanted.memory else before.memory_bytes
    checks.check_range(vm, CPU, asked_cpus, before.cpus, limits.cpus)
    checks.check_range(vm, MEMORY, asked_memory, before.memory_bytes, limits.memory)
    cpus, memory = round_cpus(asked_cpus, vm), round_memory(asked_memory, vm, limits.block_size)
    guest = guest_size(state, vm)
    for resource, asked, amount, present, seen, allowed in (
        (CPU, wanted.cpus, cpus, before.cpus, guest.cpus, limits.cpus),
        (MEMORY, wanted.memory, memory, before.memory_bytes, guest.memory_bytes, limits.memory),
    ):
        if asked:
            checks.check_online(node, state, resource, growing=amount >= present)
        if amount == present:
            continue
        checks.check_range(vm, resource, amount, present, allowed)
        checks.check_usable(node, state, resource)
        # After an unplug that timed out, libvirt can go on counting CPUs that the guest has given up.
        if not (resource == CPU and amount == seen < present):
            checks.check_agreement(vm, resource, hypervisor=present, guest=seen)
        if amount > present:
            checks.check_cap(node, state, resource, amount)
    checks.check_host(vm, memory - before.memory_bytes)
    rounding = []
    if cpus != asked_cpus:
        rounding.append(f"Rounded {counted(asked_cpus, 'CPU')} up to {cpus}, the hypervisor's next step.")
    if memory != asked_memory:
        sizes = f"{human_bytes(asked_memory)} up to {human_bytes(memory)}"
        rounding.append(f"Rounded {sizes}, the next size that whole parts make.")
    return ResizePlan(before=before, target=VmSize(cpus=cpus, memory_bytes=memory), rounding=tuple(rounding))
