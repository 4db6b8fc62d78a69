"""What `hotplug machines` says of a node: how far it can be resized, and what it still lacks."""

from dataclasses import dataclass, replace

from hotplug.model.guest_memory import ONLINE_ARGUMENT, most_that_boots
from hotplug.model.node import Node
from hotplug.model.preparation import Headroom
from hotplug.model.state import ResizeCapabilities
from hotplug.model.text import human_bytes
from hotplug.model.vm import VirtualMachine, VmSize
from hotplug.planning.node.waiting import daemon_state
from hotplug.planning.resizing.guest_memory import most_at_boot
from hotplug.planning.resizing.limits import limits_of

_NO_DAEMON = "No daemon reports from it. Install the chart, or run `hotplug install` there."


@dataclass(frozen=True, kw_only=True, slots=True)
class MachineReport:
    """These field names are JSON keys. None is unknown."""

    node: str
    hypervisor: str | None = None
    machine: str | None = None
    host: str | None = None
    size: VmSize | None = None
    min: VmSize | None = None
    max: VmSize | None = None
    reboot_safe: bool | None = None
    awaits_power_cycle: bool = False
    missing: tuple[str, ...] = ()
    """Sentences, each with its cure."""


def report_machine(node: Node, hypervisor: str, vm: VirtualMachine, *, now: float) -> MachineReport:
    guest, limits, missing = _daemons_word(node, now), limits_of(node, vm), []
    if guest is None:
        missing.append(_NO_DAEMON)
    elif not guest.verdict.reaches_scheduler:
        missing.append(f"{guest.verdict.message} {guest.verdict.cure}")
    boot, reboot_safe = guest.boot_memory if guest else None, None
    if boot:
        reboot_safe = not (boot.problem and boot.bytes_at_stake)
        missing.append(boot.problem)
    if guest and (bootable := most_at_boot(node.current_state, vm)) and vm.size.memory_bytes > bootable[0]:
        reboot_safe = False
        missing.append(bootable[1])
    if vm.next_start.cpus < vm.size.cpus or vm.next_start.memory_bytes < vm.size.memory_bytes:
        reboot_safe = False
        missing.append(f"A power cycle would give it only {vm.next_start}. Resize it to its present size.")
    if vm.starts_ballooned:  # its warning has the cure
        reboot_safe = False
    if guest and (danger := _danger_of_dimms(guest, vm)):
        reboot_safe = False
        missing.append(danger)
    if limits.cpus.most <= vm.size.cpus:
        missing.append(f"It cannot get more CPUs. {limits.cpus.why_no_more}")
    if limits.memory.most <= vm.size.memory_bytes and limits.memory.why_no_more not in missing:
        missing.append(f"It cannot get more memory. {limits.memory.why_no_more}")
    return MachineReport(
        node=node.name,
        hypervisor=hypervisor,
        machine=vm.name,
        host=vm.host or None,
        size=vm.size,
        min=VmSize(cpus=limits.cpus.least, memory_bytes=limits.memory.least) if guest else None,
        max=VmSize(cpus=limits.cpus.most, memory_bytes=limits.memory.most),
        reboot_safe=reboot_safe,
        awaits_power_cycle=vm.awaits_power_cycle,
        missing=tuple(each.strip() for each in (*missing, *vm.warnings) if each),
    )


def _danger_of_dimms(guest: ResizeCapabilities, vm: VirtualMachine) -> str:
    """Why the machine must not be power-cycled into memory hot-plug that somebody has turned on."""
    if vm.next_fixed_memory is None:
        return ""
    bootable, why = most_that_boots(vm.next_fixed_memory)
    is_too_large = guest.boot_memory and guest.boot_memory.onlines_late and vm.size.memory_bytes > bootable
    if not (cause := _doubt(guest) or (why if is_too_large else "")):
        return ""
    fixed = human_bytes(vm.next_fixed_memory)
    return f"Do not power-cycle it yet: its next start has only {fixed} outside DIMMs. {cause}"


def with_guests_word(wanted: Headroom, node: Node, *, now: float) -> Headroom:
    guest = _daemons_word(node, now)
    late = bool(guest and guest.boot_memory and guest.boot_memory.onlines_late)
    return replace(wanted, guest_doubt=_doubt(guest), guest_onlines_late=late)


def _doubt(guest: ResizeCapabilities | None) -> str:
    """Why the guest might not survive a start at which most of its memory is in DIMMs."""
    if guest is None:
        return _NO_DAEMON
    if guest.boot_memory is None:
        return "Its daemon is too old to tell, or its kernel has no memory hot-plug. See `hotplug doctor`."
    if guest.boot_memory.all_movable:
        return (
            "It would make all of that movable, which starves its kernel. "
            f"Boot with {ONLINE_ARGUMENT}, and without movable_node."
        )
    return guest.boot_memory.problem


def _daemons_word(node: Node, now: float) -> ResizeCapabilities | None:
    state = node.current_state
    return state.readiness if state and daemon_state(node, now) == "running" else None
