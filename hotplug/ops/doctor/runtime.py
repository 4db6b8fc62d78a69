"""The container runtime. A hot-add reaches the scheduler without it, so nothing here is a failure."""

from hotplug.host.cgroups import KubepodsGroup
from hotplug.model.errors import HotplugError
from hotplug.ops.doctor.findings import Finding, ok, warn
from hotplug.ops.doctor.patient import Patient
from hotplug.planning.containers import update_hazard


def reachable(patient: Patient) -> Finding:
    containers = patient.containers(patient.kubelet)
    try:
        runtime = patient.found_runtime = containers.runtime()
    except HotplugError:
        return warn(
            f"no answer at {containers.endpoint}, so containers keep stale OOM scores and swap limits.",
            "Start the runtime and run as root, or check --cri-endpoint.",
        )
    return ok(f"{runtime.name} {runtime.version}, at {containers.endpoint}.")


def swap_updates(patient: Patient) -> Finding:
    config = patient.kubelet.config
    if not config.limited_swap:
        return ok("not needed: the kubelet gives pods no swap.")
    if not patient.settings.update_swap_limits:
        return ok("switched off by update_swap_limits.")
    if hazard := update_hazard(patient.runtime):
        return warn(
            f"swap limits are left as they are: {hazard}.",
            "Use containerd or CRI-O 1.36; or after a resize, restart the kubelet and recreate the pods.",
        )
    group = KubepodsGroup.find(patient.sysroot, config)
    if group and not patient.sysroot.accounts_swap(group.path):
        return warn("this kernel does not account swap to cgroups.", "Boot with swapaccount=1.")
    return ok(f"{patient.runtime.name} can update swap limits.")
