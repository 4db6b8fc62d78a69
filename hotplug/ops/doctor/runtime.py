"""The container runtime. A hot-add reaches the scheduler without it, so nothing here is a failure."""

from hotplug.host.cgroups import KubepodsGroup
from hotplug.model.errors import HotplugError
from hotplug.model.kubelet import NEWEST_KNOWN
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, ok, warn
from hotplug.planning.containers.hazards import update_hazard


def reachable(context: DoctorContext) -> Finding:
    containers = context.containers(context.kubelet)
    try:
        runtime = context.found_runtime = containers.runtime()
    except HotplugError:
        return warn(
            f"no answer at {containers.endpoint}, so containers keep stale OOM scores and swap limits.",
            "Start the runtime and run as root, or check --cri-endpoint.",
        )
    return ok(f"{runtime.name} {runtime.version}, at {containers.endpoint}.")


def swap_updates(context: DoctorContext) -> Finding:
    config = context.kubelet.config
    if not config.limits_swap(context.found_node.version if context.found_node else NEWEST_KNOWN):
        return ok("not needed: the kubelet gives pods no swap.")
    if not context.settings.update_swap_limits:
        return ok("switched off by update_swap_limits.")
    if hazard := update_hazard(context.runtime):
        return warn(
            f"swap limits are left as they are: {hazard}.",
            "Use containerd or CRI-O 1.36; or after a resize, restart the kubelet and recreate the pods.",
        )
    group = KubepodsGroup.find(context.sysroot, config)
    if group and not context.sysroot.accounts_swap(group.path):
        return warn("this kernel does not account swap to cgroups.", "Boot with swapaccount=1.")
    return ok(f"{context.runtime.name} can update swap limits.")
