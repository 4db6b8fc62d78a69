"""The DaemonSet's pod: what it must have been given, and what it cannot do."""

from collections.abc import Iterator

from hotplug.host.store import DAEMON_LOCK, is_locked
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.unit import repairs_at_start
from hotplug.model.errors import InputError
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, fail, ok, warn


def require_host(sysroot: Sysroot) -> None:
    """Without these, the daemon would take the container for the machine."""
    if not (sysroot.root and sysroot.is_live()):
        raise InputError("this pod does not see the host. Mount the host's / and name it in HOTPLUG_SYSROOT.")
    if "::/.." in (sysroot.read_optional("/proc/1/cgroup") or ""):
        raise InputError("this pod has a cgroup namespace of its own. Give it `privileged: true`.")


def refusals(context: DoctorContext) -> Iterator[tuple[str, str]]:
    """What this node would need and no pod can give it, each with its cure."""
    kubelet = context.kubelet
    if context.settings.restart_kubelet and not context.can_restart:
        cause = "systemd is out of reach" if kubelet.unit else "the kubelet is not a systemd service"
        yield f"restart_kubelet cannot work here: {cause}.", "Unset it, and restart the kubelet by hand."
    static = kubelet.config.static_cpus or kubelet.config.static_memory
    if static and not repairs_at_start(context.sysroot, kubelet.unit):
        yield (
            "the repair hook cannot be installed from a pod, and a static manager needs it after a resize.",
            "Use the unit on this node, or set restart_kubelet, whose restart makes the same repair.",
        )


def rights(context: DoctorContext) -> Finding:
    require_host(context.sysroot)
    if found := list(refusals(context)):
        return warn(*(" ".join(texts) for texts in zip(*found, strict=True)))
    return ok(f"{context.settings.pod} sees the host, and can do all that is asked of it.")


def daemon(context: DoctorContext) -> Finding:
    pod = context.settings.pod or ""
    namespace, _, name = pod.partition("/")
    served = context.found_node.pod if context.found_node else pod
    if not is_locked(context.sysroot, DAEMON_LOCK):
        return fail("no daemon runs on this node.", f"See `kubectl logs -n {namespace} {name}`.")
    if served != pod:
        return ok(f"{served or 'the unit'} serves this node, and this pod stands by.")
    return ok("it runs in this pod.")
