"""Would a hot-add work here? Each check only reads, and one that cannot be made is a finding too."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import structs

from hotplug.cluster.api import ApiError
from hotplug.host.boot_memory import read_boot_memory
from hotplug.host.zones import read_kernel_zone
from hotplug.model.errors import HotplugError
from hotplug.model.hints import for_pod
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.state import PodsPerCore, ResizeCapabilities, Verdict
from hotplug.ops.doctor import cluster, fence, kubelet, machine, pod, runtime, service, shrinking
from hotplug.ops.doctor.context import DoctorContext, UnknownError
from hotplug.ops.doctor.findings import Check, Finding, fail, skip, verdict_of
from hotplug.planning.sizes.rules import managed_statically
from hotplug.reconcile.shrinking import RangeWatcher

__all__ = ["Check", "Verdict", "examine", "examine_from_daemon", "verdict_of"]

# In the order in which to mend them: the verdict names the first that fails.
_CHECKS: dict[str, Callable[[DoctorContext], Finding]] = {
    "cgroup-version": machine.cgroup_version,
    "kubelet": kubelet.found,
    "credentials": cluster.credentials,
    "kubelet-version": kubelet.version,
    "kubelet-config": kubelet.configuration,
    "cgroup-driver": kubelet.cgroup_driver,
    "policy": cluster.policy,
    "fence": fence.rights,
    "descheduler": fence.descheduler,
    "static-managers": kubelet.static_managers,
    "next-kubelet-start": kubelet.next_start,
    "runtime": runtime.reachable,
    "swap-updates": runtime.swap_updates,
    "pods": cluster.pods_fit,
    "room-to-grow": machine.room_to_grow,
    "room-to-shrink": shrinking.room_to_shrink,
    "cpu-onlining": machine.cpu_onlining,
    "memory-onlining": machine.memory_onlining,
    "reboot": machine.reboot,
    "memory-zone": shrinking.memory_zone,
    "offline-parts": machine.offline_parts,
    "udev": machine.udev,
    "limits": cluster.limits,
    "daemon": service.daemon,
    "conditions": cluster.conditions,
}
_NO_PART_IN_VERDICT = (
    "descheduler",
    "next-kubelet-start",
    "runtime",
    "swap-updates",
    "pods",
    "room-to-shrink",
    "reboot",
    "memory-zone",
    "offline-parts",
    "udev",
)


def examine(context: DoctorContext) -> list[Check]:
    # Before gRPC is there: looking for libudev may fork.
    checks = _CHECKS | ({"daemon": pod.daemon, "pod": pod.rights} if context.settings.pod else {})
    order: Iterable[str] = sorted(checks, key=lambda name: name != "udev")
    found = {name: _make(checks[name], context) for name in order}
    return [Check(name, found[name]) for name in checks]


def examine_from_daemon(context: DoctorContext, ranges: RangeWatcher) -> tuple[ResizeCapabilities, bool]:
    """Only what the verdict depends on, and whether the Node could be read."""
    context.watching = True
    names = (name for name in _CHECKS if name not in (*_NO_PART_IN_VERDICT, "daemon"))
    checks = [Check(name, _make(_CHECKS[name], context)) for name in names]
    verdict = verdict_of(checks)
    verdict = structs.replace(verdict, cure=for_pod(verdict.cure, context.settings.pod))
    limits, percent, movable, per_core = None, 0.0, False, None
    with suppress(HotplugError):  # the verdict says what cannot be read
        config = context.kubelet.config
        if not config.ignore_eviction and MEMORY in config.eviction:
            percent = config.eviction[MEMORY].percent
        limits, movable = ranges.read(config), shrinking.adds_movable_memory(context)
        if config.pods_per_core > 0:
            per_core = PodsPerCore(count=config.pods_per_core, most=config.max_pods)
    boot_memory, kernel_zone = None, None
    with suppress(HotplugError):
        kernel_zone = read_kernel_zone(context.sysroot, context.settings)
        boot_memory = read_boot_memory(context.sysroot, context.settings)
    saw_node = context.found_node is not None and not context.api_failed
    readiness = ResizeCapabilities(
        verdict=verdict,
        policy=context.policy,
        range=limits,
        resizable=_resizable(checks, context),
        eviction_percent=percent,
        pods_per_core=per_core,
        movable_memory=movable,
        boot_memory=boot_memory,
        kernel_zone=kernel_zone,
        answers_plans=True,
    )
    return readiness, saw_node


def _resizable(checks: list[Check], context: DoctorContext) -> tuple[str, ...]:
    """A resize judges the room and the conditions for itself."""
    failed = {each.name for each in checks if each.finding.status == "fail"} - {"room-to-grow", "conditions"}
    if failed == {"static-managers"}:
        static = managed_statically({}, context.kubelet.config)
        return tuple(name for name in (CPU, MEMORY) if name not in static)
    return () if failed else (CPU, MEMORY)


def _make(check: Callable[[DoctorContext], Finding], context: DoctorContext) -> Finding:
    try:
        return check(context)
    except UnknownError as error:
        return skip(str(error))
    except (HotplugError, OSError) as error:
        context.api_failed |= isinstance(error, ApiError) and not error.is_refusal
        fact, cure = (error.fact, error.cure) if isinstance(error, HotplugError) else (str(error), "")
        return fail(f"{fact.rstrip('.')}.", cure or "Mend that, and run `hotplug doctor` again.")
