"""The kubelet: that it runs, what its version cannot do, and what its managers would refuse."""

from hotplug.host import daemons
from hotplug.host.cgroups import KubepodsGroup
from hotplug.kubelet.checkpoints import assess
from hotplug.kubelet.unit import find_unit, next_config, repairs_at_start
from hotplug.model.errors import NoKubeletError
from hotplug.model.kubelet import NEWEST_KNOWN, OLDEST_KNOWN, Version
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, fail, ok, warn
from hotplug.planning.sizes.rules import config_mismatch


def found(context: DoctorContext) -> Finding:
    try:
        kubelet = context.found_kubelet = context.kubelets.current()
        if kubelet.process:
            return ok(f"{kubelet.distribution}, PID {kubelet.process.pid}, in {kubelet.unit or 'no unit'}.")
    except NoKubeletError:
        pass
    if unit := find_unit(context.sysroot):
        cure = f"Join this node to its cluster, or run `systemctl start {unit.name}`. hotplug waits for it."
        return fail(f"the kubelet ({unit.launch.distribution}, {unit.name}) is not running.", cure)
    return fail("no kubelet was found.", "Run this on a node, as root. `hotplug demo` needs none.")


def _dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def version(context: DoctorContext) -> Finding:
    node = context.node
    name = node.kubelet_version
    if context.kubelet.config.resizes_itself:
        return ok(f"{name} resizes the node itself; hotplug brings parts online and corrects containers.")
    if node.version > NEWEST_KNOWN:
        return warn(
            f"{name} is newer than any known; {_dotted(NEWEST_KNOWN)}'s rules are used.", "Upgrade hotplug."
        )
    if node.version < OLDEST_KNOWN:
        return warn(
            f"{name} is older than any known.", f"Upgrade the kubelet to {_dotted(OLDEST_KNOWN)} or later."
        )
    if node.version in ((1, 34), (1, 35)):
        return warn(
            f"{name} refuses an in-place pod resize beyond the size that it started with. New pods are fine.",
            "Recreate such a pod, or run `hotplug run --once --restart-kubelet`. A kubelet of 1.36 takes any "
            "resize that fits the Node's present size.",
        )
    return ok(f"{name}." if node.version >= (1, 33) else f"{name}, whose Node has no figure for swap.")


def configuration(context: DoctorContext) -> Finding:
    if doubtful := config_mismatch(context.node.kubelet_resources, context.kubelet.config):
        return fail(
            f"the kubelet's configuration does not give the allocatable {', '.join(sorted(doubtful))} that "
            "it reports.",
            "If the configuration was edited, restart the kubelet; else check kubelet_config.",
        )
    return ok("it gives the allocatable that the kubelet reports.")


def cgroup_driver(context: DoctorContext) -> Finding:
    config = context.kubelet.config
    if not config.cgroups_per_qos:
        return ok("cgroupsPerQOS is off, so there is no kubepods to resize.")
    group = KubepodsGroup.find(context.sysroot, config)
    if group is None:
        return fail(f"no kubepods cgroup under {config.cgroup_root}.", "Check the kubelet's cgroupRoot.")
    group.read()
    if group.driver == "systemd" and not daemons.systemd_runs(context.sysroot):
        return fail("kubepods is systemd's, which is out of reach.", "Run hotplug on the host itself.")
    return ok(f"{group.driver}, at {group.path}.")


def static_managers(context: DoctorContext) -> Finding:
    config = context.kubelet.config
    owners = {
        "the static CPU manager": config.static_cpus,
        "the Static memory manager": config.static_memory,
        "qosReserved": config.qos_reserved_memory,
    }
    names = " and ".join(name for name, used in owners.items() if used)
    if not names:
        return ok("none.")
    what = {(True, True): "CPUs and memory", (True, False): "CPUs", (False, True): "memory"}[
        config.static_cpus, config.static_memory or config.qos_reserved_memory
    ]
    if context.may_restart:
        return ok(f"under {names}, hotplug restarts the kubelet for new {what}.")
    return fail(
        f"under {names} only a restarted kubelet can use new {what}.",
        f"Set {context.restart_settings}, or run `hotplug run --once --restart-kubelet` after a hot-add.",
    )


def next_start(context: DoctorContext) -> Finding:
    kubelet = context.kubelet
    config = next_config(context.sysroot, kubelet, main_file=context.settings.kubelet_config)
    repair = assess(context.sysroot, config)
    if repair.obstacles:
        return warn(
            "the kubelet would not start again, and repair-state cannot help.", " ".join(repair.obstacles)
        )
    if not (config.static_cpus or config.static_memory):
        return ok("no checkpoint depends on the machine's size.")
    if repairs_at_start(context.sysroot, kubelet.unit):
        return ok("repair-state runs before the kubelet.")
    when = "now" if repair.rewrites else "after a resize"
    return warn(f"a kubelet started {when} would crash-loop.", "Run `hotplug install --repair-hook`.")
