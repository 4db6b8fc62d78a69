"""From what was asked to the size that the machine will have, or to a refusal."""

from dataclasses import dataclass

from msgspec import structs

from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import Node
from hotplug.model.quantity import Amount
from hotplug.model.resize import RefusedError, ResizeReason, ResizeRecord, Wanted
from hotplug.model.text import counted, human_bytes
from hotplug.model.vm import VirtualMachine, VmSize
from hotplug.planning.resizing import checks
from hotplug.planning.resizing.eligibility import eligibility, refusal, why_unusable
from hotplug.planning.resizing.limits import guest_size, limits_of, round_cpus, round_memory

PICK_UP_WITHIN = 3600
"""After this many seconds, the same command is a new one."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Target:
    size: VmSize
    shrinks: bool
    rounding: tuple[str, ...] = ()
    """A sentence for each figure that is not the one asked for."""


def resumed(wanted: Wanted, record: ResizeRecord, present: VmSize) -> Wanted | None:
    """If `wanted` repeats an unfinished resize, the same with `+2` counted from where that one began.

    A node can write its own annotations, so no record may carry a machine further than was asked, or the
    other way.
    """
    before, target = record.status.before, record.spec.target
    if not (before and target and record.spec.asked == str(wanted)):
        return None
    amounts: list[Amount | None] = []
    for asked, start, now, end in (
        (wanted.cpus, before.cpus, present.cpus, target.cpus),
        (wanted.memory, before.memory_bytes, present.memory_bytes, target.memory_bytes),
    ):
        if not (asked and asked.relative):
            amounts.append(asked)
        elif asked.value > 0 and start <= now <= end:
            amounts.append(Amount(max(start + asked.value, now)))
        elif asked.value <= 0 and end <= now <= start:
            amounts.append(Amount(min(start + asked.value, now)))
        else:
            return None
    return Wanted(cpus=amounts[0], memory=amounts[1], only=wanted.only, urgent=wanted.urgent)


def plan_target(
    node: Node, vm: VirtualMachine, wanted: Wanted, *, now: float, guest_may_lag: bool = False
) -> Target:
    """Raises RefusedError. The guest may lag behind the hypervisor while this very resize is plugging."""
    if obstacle := eligibility(node).obstacle_at(now):
        raise refusal(node.name, obstacle)
    state, limits, before = node.current_state, limits_of(node, vm), vm.size
    assert state
    if state.shrink:
        raise RefusedError(
            f"a shrink is prepared on {node.name}. Run `hotplug shrink finish` or `shrink abort` first.",
            ResizeReason.BUSY,
        )
    asked_cpus, asked_memory = structs.astuple(wanted.starting_from(before))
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
        if why := why_unusable(node, state, resource, urgent=wanted.urgent):
            raise RefusedError(why)
        # After an unplug that timed out, libvirt can go on counting CPUs that the guest has given up.
        if not (guest_may_lag or (resource == CPU and amount == seen < present)):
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
    shrinks = cpus < before.cpus or memory < before.memory_bytes
    return Target(size=VmSize(cpus=cpus, memory_bytes=memory), shrinks=shrinks, rounding=tuple(rounding))
