"""The sizes that both the hypervisor and the guest allow."""

import math
from dataclasses import dataclass, replace

from hotplug.model.guest_memory import ZONE_ADVICE
from hotplug.model.node import Node
from hotplug.model.quantity import MIB
from hotplug.model.state import State
from hotplug.model.vm import Range, VirtualMachine, VmSize
from hotplug.planning.resizing.guest_memory import most_at_boot, most_memory
from hotplug.planning.sizes.nominal import rounded

TOLERANCE = 64 * MIB
"""How far the guest's idea of its nominal memory may be from the hypervisor's."""
_MOST_STEPS_TRIED = 4096


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    cpus: Range
    memory: Range
    block_size: int
    """The guest takes and gives memory only in whole blocks of this size."""


def guest_size(state: State, vm: VirtualMachine) -> VmSize:
    """What the guest has plugged in, online or not. If it cannot tell its memory, the hypervisor's figure."""
    memory = vm.size.memory_bytes
    if state.overhead is not None:
        seen = rounded(state.actual.memory + state.overhead) + len(state.offline.blocks) * state.block_size
        memory = memory if abs(seen - memory) <= TOLERANCE else seen
    return VmSize(cpus=len(state.actual.cpus | state.offline.cpus), memory_bytes=memory)


def limits_of(node: Node, vm: VirtualMachine) -> Limits:
    state, cpus, memory = node.current_state, vm.cpus, vm.memory
    if state and state.readiness and (guest := state.readiness.range):
        cpus = _at_least(
            cpus, min(guest.min_cpus, vm.size.cpus), "The rest are reserved, or cannot go offline."
        )
        cpus = _at_most(
            cpus,
            max(guest.max_cpus, vm.size.cpus),
            "The guest booted with room for no more. Raise the machine's maximum, and power-cycle it.",
        )
        if guest.min_memory_bytes and guest.min_memory_bytes > memory.least + TOLERANCE:
            memory = _at_least(
                memory,
                min(guest.min_memory_bytes, vm.size.memory_bytes),
                f"The rest is boot memory, or in a kernel zone. To let new memory leave: {ZONE_ADVICE}",
            )
        if not state.block_size:
            why = "The guest's kernel has no memory hot-plug. Boot one built with CONFIG_MEMORY_HOTPLUG."
            memory = _at_most(_at_least(memory, vm.size.memory_bytes, why), vm.size.memory_bytes, why)
    if state and (safe := most_memory(state, vm.size.memory_bytes)):
        memory = _at_most(memory, *safe)
    if bootable := most_at_boot(state, vm):
        most, why = bootable
        memory = _at_most(memory, max(most, vm.size.memory_bytes), why)
    return Limits(cpus=cpus, memory=memory, block_size=(state.block_size if state else 0) or 1)


def why_one_way(vm: VirtualMachine, *, more_cpus: bool, more_memory: bool, movable_memory: bool) -> str:
    """Why such a growth may never be given back, if that can be seen beforehand."""
    if more_cpus and vm.cpus.one_way:
        return "its hypervisor cannot unplug CPUs."
    if more_memory and vm.memory.one_way:
        return "its hypervisor cannot unplug memory."
    if more_memory and not movable_memory:
        return f"its kernel may use new memory for itself. {ZONE_ADVICE}"
    return ""


def _at_least(amounts: Range, least: int, why: str) -> Range:
    return replace(amounts, least=least, why_no_less=why) if least > amounts.least else amounts


def _at_most(amounts: Range, most: int, why: str) -> Range:
    return replace(amounts, most=most, why_no_more=why) if most < amounts.most else amounts


def round_cpus(count: int, vm: VirtualMachine) -> int:
    """The least that the machine can have, and that is not below `count`. It may be out of range."""
    if count == vm.size.cpus:
        return count
    return min(vm.cpus.round_up(count), vm.size.cpus) if count < vm.size.cpus else vm.cpus.round_up(count)


def round_memory(amount: int, vm: VirtualMachine, block_size: int) -> int:
    """As `round_cpus`."""
    present = vm.size.memory_bytes
    if amount <= present and vm.removal != "unknown":
        return present - _removable(vm, present - amount, block_size)
    first = candidate = vm.memory.round_up(amount)
    if vm.memory.step_at(amount)[1] == 1:
        first = candidate = present - (present - amount) // block_size * block_size
    for _ in range(_MOST_STEPS_TRIED):
        if amount <= present <= candidate:
            return present
        if (candidate - present) % block_size == 0:
            return candidate
        candidate = vm.memory.round_up(candidate + 1)
    return first


def memory_step(vm: VirtualMachine, block_size: int) -> int:
    """By how much the machine's memory grows, from its present size."""
    return math.lcm(vm.memory.step_at(vm.size.memory_bytes)[1], block_size)


def _removable(vm: VirtualMachine, most: int, block_size: int) -> int:
    """The most that whole parts make, up to `most`."""
    totals = {0}
    for dimm in reversed(vm.dimms):
        totals |= {each + dimm.size_bytes for each in (totals if vm.removal == "any" else [max(totals)])}
    step = memory_step(vm, block_size)
    return max(each + min(vm.virtio_mem, most - each) // step * step for each in totals if each <= most)
