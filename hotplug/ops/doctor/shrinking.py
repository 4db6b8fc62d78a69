"""Could this machine give anything back? A hot-add does not depend on it, so nothing here is a failure."""

from hotplug.host.layout import read_layout
from hotplug.host.onlining import onlining_rule
from hotplug.host.parts import Inventory, auto_onlining, block_size
from hotplug.model.memory import SizeRange
from hotplug.model.text import counted, human_bytes, some
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, ok, skip, warn
from hotplug.reconcile.shrinking import read_range

_FOR_GOOD = "Add movable_node to the kernel's command line, which keeps DIMMs movable through a reboot too."


def room_to_shrink(context: DoctorContext) -> Finding:
    sysroot = context.sysroot
    detail = f"it can shrink to {describe_floor(read_range(sysroot, context.kubelet.config))}."
    layout = read_layout(sysroot, Inventory(sysroot).present().blocks)
    if stuck := [str(dimm) for dimm in layout.dimms if dimm.blocks & layout.kernel]:
        return warn(
            f"{detail} A kernel zone may hold on to {some(stuck)}.",
            f"If that should be able to leave: {_FOR_GOOD}",
        )
    return ok(detail)


def describe_floor(limits: SizeRange) -> str:
    memory = (
        human_bytes(limits.min_memory_bytes) if limits.min_memory_bytes else "an unknown amount of memory"
    )
    return f"{counted(limits.min_cpus, 'CPU')} and {memory}"


def adds_movable_memory(context: DoctorContext) -> bool:
    sysroot = context.sysroot
    return block_size(sysroot) is not None and (
        "online_movable" in (context.settings.memory_zone, auto_onlining(sysroot))
        or "movable_node" in (sysroot.read_optional("/proc/cmdline") or "").split()
    )


def memory_zone(context: DoctorContext) -> Finding:
    sysroot, wanted = context.sysroot, context.settings.memory_zone
    if block_size(sysroot) is None:
        return skip("needs memory hot-plug.")
    auto, lasting = (
        auto_onlining(sysroot),
        "movable_node" in (sysroot.read_optional("/proc/cmdline") or "").split(),
    )
    if wanted != "online" and auto not in ("offline", wanted):
        detail = f"memory_zone has no effect yet: the kernel brings new memory online first, as `{auto}`."
        return warn(detail, "Start the daemon, or run `hotplug run --once`; either changes that.")
    if wanted != "online" and auto == "offline" and (rule := onlining_rule(sysroot, "memory")):
        detail = f"memory_zone may have no effect: {rule} brings new memory online first."
        return warn(detail, f"Add memhp_default_state={wanted} to the kernel's command line.")
    if lasting:
        return ok("movable_node makes new DIMMs movable, and keeps them so through a reboot.")
    if wanted == "online_movable":
        return warn("new memory is movable only until the next reboot.", _FOR_GOOD)
    if auto == "online_movable":
        return ok("new memory is movable until the next reboot.")
    return ok(
        "the kernel chooses the zone of new memory, which may then never leave; movable_node would let it."
    )
