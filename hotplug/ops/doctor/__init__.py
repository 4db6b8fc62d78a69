"""Would a hot-add work here? Each check only reads, and one that cannot be made is a finding too."""

from collections.abc import Callable, Iterable

from hotplug.model.errors import HotplugError
from hotplug.ops.doctor import cluster, kubelet, machine, runtime, service
from hotplug.ops.doctor.context import DoctorContext, UnknownError
from hotplug.ops.doctor.findings import Check, Finding, Verdict, fail, skip, verdict_of

__all__ = ["Check", "Verdict", "examine", "verdict_of"]

# In the order in which to mend them: the verdict names the first that fails.
_CHECKS: dict[str, Callable[[DoctorContext], Finding]] = {
    "cgroup-version": machine.cgroup_version,
    "kubelet": kubelet.found,
    "credentials": cluster.credentials,
    "kubelet-version": kubelet.version,
    "kubelet-config": kubelet.configuration,
    "cgroup-driver": kubelet.cgroup_driver,
    "policy": cluster.policy,
    "static-managers": kubelet.static_managers,
    "next-kubelet-start": kubelet.next_start,
    "runtime": runtime.reachable,
    "swap-updates": runtime.swap_updates,
    "pods": cluster.pods_fit,
    "room-to-grow": machine.room_to_grow,
    "cpu-onlining": machine.cpu_onlining,
    "memory-onlining": machine.memory_onlining,
    "udev": machine.udev,
    "limits": cluster.limits,
    "daemon": service.daemon,
}


def examine(context: DoctorContext) -> list[Check]:
    # Before gRPC is there: looking for libudev may fork.
    order: Iterable[str] = sorted(_CHECKS, key=lambda name: name != "udev")
    found = {name: _make(_CHECKS[name], context) for name in order}
    return [Check(name, found[name]) for name in _CHECKS]


def _make(check: Callable[[DoctorContext], Finding], context: DoctorContext) -> Finding:
    try:
        return check(context)
    except UnknownError as error:
        return skip(str(error))
    except (HotplugError, OSError) as error:
        # An error says what happened, and then what to do.
        detail, _, cure = str(error).partition(". ")
        return fail(f"{detail.rstrip('.')}.", cure or "Mend that, and run `hotplug doctor` again.")
