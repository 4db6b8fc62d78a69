"""What is checked before a machine is touched. Each function raises RefusedError, with the cure."""

import msgspec

from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import MIN_CPUS, MIN_MEMORY, Node
from hotplug.model.resize import RefusedError, ResizeReason
from hotplug.model.resources import describe, describe_parts
from hotplug.model.state import State
from hotplug.model.stored import decode
from hotplug.model.text import human_bytes, printable
from hotplug.model.usage import HISTORY
from hotplug.model.vm import Range, VirtualMachine
from hotplug.planning.resizing.eligibility import parts_of

_AUTOSCALER_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")


def check_online(node: Node, state: State, resource: str, *, growing: bool) -> None:
    """Growth brings new arrivals online, but never a part that someone may have meant to be offline."""
    parts = state.offline & state.known_parts if growing else state.offline
    if parts := parts_of(parts, resource):
        raise RefusedError(
            f"{node.name} has parts plugged in but offline: {describe_parts(parts, state.block_size)}."
            f" Run `hotplug online --all --node-name {node.name}` first."
        )


def check_range(vm: VirtualMachine, resource: str, amount: int, present: int, allowed: Range) -> None:
    if amount > max(allowed.most, present):
        most = _described(resource, max(allowed.most, present))
        raise RefusedError(f"{vm.name} can have at most {most} while it runs. {allowed.why_no_more}".rstrip())
    if amount < min(allowed.least, present):
        least = _described(resource, min(allowed.least, present))
        raise RefusedError(f"{vm.name} must keep at least {least}. {allowed.why_no_less}".rstrip())


def check_agreement(vm: VirtualMachine, resource: str, *, hypervisor: int, guest: int) -> None:
    if hypervisor != guest:
        cure = "Wait for any change that is under way, or power-cycle the machine."
        if resource == CPU and guest < hypervisor:
            cure = f"If an unplug timed out, resize to --cpus {guest} first."
        raise RefusedError(
            f"the hypervisor gives {vm.name} {_described(resource, hypervisor)}, but the guest has "
            f"{_described(resource, guest)}. {cure}"
        )


def check_cap(node: Node, state: State, resource: str, amount: int) -> None:
    cap = state.cap.amounts().get(resource) if state.cap else None
    if cap and cap < (amount * 1000 if resource == CPU else amount - (state.overhead or 0)):
        raise RefusedError(
            f"the cap file on {node.name} allows only {describe(resource, cap)}. Raise the cap."
        )


def check_host(vm: VirtualMachine, more: int) -> None:
    if vm.host_free_memory is not None and more > max(vm.host_free_memory, 0):
        raise RefusedError(
            f"{vm.name} would take {human_bytes(more)} more, and its host {vm.host} has "
            f"{human_bytes(max(vm.host_free_memory, 0))} to spare. Ask for less, or make room on the host. "
            f"{vm.host_memory_advice}".rstrip(),
            ResizeReason.HOST_FULL,
        )


class _Assignment(msgspec.Struct):
    pools: tuple[str, ...] = ()


class _History(msgspec.Struct):
    assignment: _Assignment | None = None


def _pools_of(node: Node) -> tuple[str, ...]:
    history = decode(node.annotations.get(HISTORY, ""), _History)
    return history.assignment.pools if history and history.assignment else ()


def other_managers(node: Node, *, by_hand: bool) -> tuple[str, ...]:
    """Warnings about what would undo or misread a resize."""
    found = []
    if "cluster.x-k8s.io" in node.annotators:
        found.append(
            f"Cluster API manages {node.name}, so the size lasts only until its Machine is replaced."
        )
    if by_hand and (pools := _pools_of(node)):
        found.append(
            f"{node.name} is in the pool {printable(pools[0], 64)}, so hotplug's autoscaler will undo this "
            "unless the pool or its pods need that size. To keep a larger one, annotate it with "
            f"{MIN_CPUS} or {MIN_MEMORY}."
        )
    elif by_hand and node.is_autoscaled:
        found.append(
            f"hotplug's autoscaler will give back what {node.name} does not need. To keep a larger size, "
            f"annotate it with {MIN_CPUS} or {MIN_MEMORY}."
        )
    tainted = any(taint.key in _AUTOSCALER_TAINTS for taint in node.taints)
    if tainted or "cluster-autoscaler.kubernetes.io" in node.annotators:
        found.append(
            f"cluster-autoscaler knows {node.name}, and takes all nodes of a group to be of one size. "
            "Keep resizable nodes outside its groups."
        )
    return tuple(found)


def _described(resource: str, amount: int) -> str:
    return human_bytes(amount) if resource == MEMORY else describe(CPU, amount * 1000)
