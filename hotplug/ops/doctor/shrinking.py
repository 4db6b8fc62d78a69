"""Could this machine give anything back? A hot-add does not depend on it, so nothing here is a failure."""

from hotplug.host.boot_memory import keeps_movable
from hotplug.host.layout import read_layout
from hotplug.host.onlining import onlining_rule
from hotplug.host.parts import Inventory, auto_onlining, block_size
from hotplug.host.zones import has_virtio_mem, zone_at_boot, zone_of_new_memory
from hotplug.model.guest_memory import ONLINE_ARGUMENT, ZONE_ADVICE
from hotplug.model.memory import SizeRange
from hotplug.model.text import counted, human_bytes, some
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, ok, skip, warn
from hotplug.reconcile.shrinking import read_range


def room_to_shrink(context: DoctorContext) -> Finding:
    sysroot = context.sysroot
    detail = f"it can shrink to {describe_floor(read_range(sysroot, context.kubelet.config))}."
    layout = read_layout(sysroot, Inventory(sysroot).present().blocks)
    if stuck := [str(dimm) for dimm in layout.dimms if dimm.blocks & layout.kernel]:
        return warn(
            f"{detail} A kernel zone may hold on to {some(stuck)}.",
            f"If that should be able to leave: {ZONE_ADVICE}",
        )
    return ok(detail)


def describe_floor(limits: SizeRange) -> str:
    memory = (
        human_bytes(limits.min_memory_bytes) if limits.min_memory_bytes else "an unknown amount of memory"
    )
    return f"{counted(limits.min_cpus, 'CPU')} and {memory}"


def adds_movable_memory(context: DoctorContext) -> bool:
    """Under auto-movable only virtio-mem goes on getting movable blocks. DIMMs do up to a fixed amount."""
    sysroot = context.sysroot
    zone = zone_of_new_memory(sysroot, context.settings)
    return block_size(sysroot) is not None and (
        zone == "movable" or (zone == "auto" and has_virtio_mem(sysroot))
    )


def memory_zone(context: DoctorContext) -> Finding:
    sysroot, wanted = context.sysroot, context.settings.memory_zone
    if block_size(sysroot) is None:
        return skip("needs memory hot-plug.")
    auto, zone = auto_onlining(sysroot), zone_of_new_memory(sysroot, context.settings)
    if wanted != "online" and auto not in ("offline", wanted):
        detail = f"memory_zone has no effect yet: the kernel brings new memory online first, as `{auto}`."
        return warn(detail, "Start the daemon, or run `hotplug run --once`; either changes that.")
    if wanted != "online" and auto == "offline" and (rule := onlining_rule(sysroot, "memory")):
        detail = f"memory_zone may have no effect: {rule} brings new memory online first."
        return warn(detail, f"Add {ONLINE_ARGUMENT} to the kernel's command line.")
    if zone_at_boot(sysroot) == "movable":
        return warn(
            "all hot-plugged memory is movable at boot, which starves the kernel of a large machine.",
            f"Boot with {ONLINE_ARGUMENT}, and without movable_node. {ZONE_ADVICE}",
        )
    if keeps_movable(sysroot, context.settings):
        return ok("new memory is movable, and stays so through a reboot.")
    if zone == "movable":
        return ok("new memory is movable until the next reboot.")
    if zone == "auto":
        return ok("the kernel makes new memory movable, as far as it has enough for itself.")
    return ok(f"new memory goes to a kernel zone, and may then never leave. To let it: {ZONE_ADVICE}")
