"""The kernel's side: cgroups, events, empty slots, and who brings new parts online."""

import re

from hotplug.host.boot_memory import PATH, read_boot_memory
from hotplug.host.cgroups import MOUNT, UnsupportedError, require_v2
from hotplug.host.onlining import onlining_rule
from hotplug.host.parts import Inventory, auto_onlining, block_size, possible_cpus
from hotplug.host.probes import CPUS, read_ids, read_machine
from hotplug.host.sysroot import HostError
from hotplug.host.uevents import Uevents
from hotplug.model.guest_memory import BootMemory
from hotplug.model.machine import Parts
from hotplug.model.resources import describe_parts
from hotplug.model.text import counted, human_bytes
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, fail, ok, skip, warn

_ONCE_ONLINE = "once it has been brought online"


def cgroup_version(context: DoctorContext) -> Finding:
    try:
        require_v2(context.sysroot)
    except UnsupportedError:
        found = "this machine uses cgroup v1" if context.sysroot.names(MOUNT) else "no cgroups are mounted"
        return fail(f"{found}.", "Boot with systemd.unified_cgroup_hierarchy=1 for cgroup v2.")
    return ok("cgroup v2.")


def udev(context: DoctorContext) -> Finding:
    if not context.sysroot.is_live():
        return skip("a copy of a machine sends no events.")
    try:
        Uevents(context.sysroot).close()
    except HostError:
        return warn(
            f"no kernel events, so a change takes up to {context.settings.check_interval:g} s to notice.",
            "Install libudev (libudev1 or systemd-libs).",
        )
    return ok("kernel events can be received.")


def room_to_grow(context: DoctorContext) -> Finding:
    sysroot = context.sysroot
    online = len(read_ids(sysroot, f"{CPUS}/online"))
    possible = len(possible_cpus(sysroot))
    block = block_size(sysroot)
    memory = (
        f"memory comes in blocks of {human_bytes(block)}, up to the hypervisor's limit"
        if block
        else "this kernel has no memory hot-plug"
    )
    detail = f"{counted(online, 'CPU')} online of {possible} possible; {memory}."
    cures = []
    if possible <= online:
        cures.append("Raise the machine's maximum of CPUs in the hypervisor, and boot it again.")
    if not block:
        cures.append("Boot a kernel built with CONFIG_MEMORY_HOTPLUG.")
    if len(cures) == 2:
        return fail(detail, " ".join(cures))
    return warn(detail, cures[0]) if cures else ok(detail)


def cpu_onlining(context: DoctorContext) -> Finding:
    if context.settings.online_cpus:
        return ok("hotplug brings new CPUs online.")
    if rule := onlining_rule(context.sysroot, "cpu"):
        return ok(f"{rule} brings new CPUs online.")
    if re.search(r"^platform\s*: pSeries", context.sysroot.read_optional("/proc/cpuinfo") or "", re.M):
        return ok("the kernel brings new CPUs online.")
    cure = "Set `online_cpus: true` and run `hotplug install`, or run `hotplug online` after adding CPUs."
    return warn("new CPUs stay offline.", cure, proviso=_ONCE_ONLINE)


def memory_onlining(context: DoctorContext) -> Finding:
    if block_size(context.sysroot) is None:
        return skip("needs memory hot-plug.")
    default = auto_onlining(context.sysroot)
    if default != "offline":
        return ok(f"the kernel brings new memory online (auto_online_blocks is {default}).")
    if context.settings.online_memory:
        return ok("hotplug brings new memory online.")
    if rule := onlining_rule(context.sysroot, "memory"):
        return ok(f"{rule} brings new memory online.")
    cure = "Set `online_memory: true` and run `hotplug install`, or run `hotplug online` after adding memory."
    return warn("new memory stays offline.", cure, proviso=_ONCE_ONLINE)


def reboot(context: DoctorContext) -> Finding:
    return of_boot_memory(read_boot_memory(context.sysroot, context.settings))


def of_boot_memory(boot: BootMemory | None) -> Finding:
    if boot is None:
        return skip("needs memory hot-plug.")
    if boot.onlined_by:
        who = {"kernel": "the kernel", "udev": "a udev rule"}.get(boot.onlined_by, PATH)
        return ok(f"a reboot keeps the size, as {who} brings hot-plugged memory online.")
    return warn(f"a reboot {boot.loss}.", boot.cure)


def offline_parts(context: DoctorContext) -> Finding:
    sysroot, inventory = context.sysroot, Inventory(context.sysroot)
    parts = inventory.offline(inventory.present(), read_machine(sysroot), watched=Parts())
    return of_offline_parts(parts, block_size(sysroot) or 0)


def of_offline_parts(parts: Parts, size: int) -> Finding:
    if not parts:
        return ok("everything that is plugged in is online.")
    return warn(
        f"plugged in but offline: {describe_parts(parts, size)}.",
        "Run `hotplug online --all`, unless they are about to be unplugged.",
    )
