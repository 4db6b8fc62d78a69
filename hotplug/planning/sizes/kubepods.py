"""The limits of the cgroup that holds every pod."""

from dataclasses import dataclass

from hotplug.model.arithmetic import cpu_weight, kubepods_share, threshold_bytes
from hotplug.model.changes import Change, Skipped, limit_value, same_pages
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, MEMORY, Kubepods
from hotplug.model.quantity import MIB
from hotplug.model.text import human_bytes
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.kubelet_report import kubepods_is_witness
from hotplug.planning.sizes.rules import config_mismatch
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import SetKubepods

NAME = "kubepods"
_LEAST_LIMIT = 64 * MIB


def _threshold(limit: int, config: KubeletConfig) -> int:
    return threshold_bytes(config.eviction.get(MEMORY), limit)


def safe_limit(*, use: int, limit: int, config: KubeletConfig) -> int:
    """The lowest memory.max, coming down from `limit`, that gets no pod evicted."""
    return max((use + _threshold(limit, config)) * 11 // 10, _LEAST_LIMIT)


def safe_use(*, limit: int, config: KubeletConfig) -> int:
    """The most that pods may be using for memory.max to come down to `limit`."""
    return max(0, limit * 10 // 11 - _threshold(limit, config))


@dataclass(frozen=True, slots=True)
class KubepodsPlan:
    writes: tuple[SetKubepods, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    above_target: bool = False
    """The pods use too much for memory.max to come down all the way."""


def plan_kubepods(snapshot: NodeSnapshot, sizes: Assessment) -> KubepodsPlan:
    group, config, known = snapshot.kubepods, snapshot.kubelet.config, snapshot.checkpoint.report
    if group is None or config.resizes_itself or snapshot.intent.uninstalling:
        return KubepodsPlan()
    leave = sizes.config_mismatch
    if sizes.kubelet_reported is None:
        leave = sizes.static | (config_mismatch(known.kubelet_reported, config) if known else frozenset())
    wanted = kubepods_share(MEMORY, sizes.usable[MEMORY], config)
    limit = wanted if MEMORY in leave else _next_limit(group, wanted, snapshot)
    both = (_memory_write(snapshot, group, limit), _cpu_write(snapshot, group, sizes))
    writes = tuple(write for write in both if write.limits and write.resource not in leave)
    if (
        sizes.kubelet_reported is None and not known
    ):  # nothing vouches for our reading of the configuration yet
        writes = tuple(write for write in writes if not write.tightens)
    if writes and sizes.kubelet_reported is None and kubepods_is_witness(snapshot, sizes.usable):
        reason = "left as the new kubelet set it, until the hold is released"
        return KubepodsPlan(skipped=(Skipped(NAME, reason),), above_target=True)
    if same_pages(limit, wanted, snapshot.machine.page_size):
        return KubepodsPlan(writes)
    reason = f"memory.max falls to {human_bytes(wanted)} only as the pods' use falls, so none is evicted"
    return KubepodsPlan(writes, (Skipped(NAME, reason),), above_target=True)


def kubepods_changes(group: Kubepods | None, write: SetKubepods) -> tuple[Change, ...]:
    if group is None:
        return ()
    current: dict[str, int | str] = {
        "memory.max": limit_value(group.memory_max),
        "cpu.weight": group.cpu_weight,
        "cpuset.cpus": str(group.cpus),
    }
    return tuple(Change("cgroup", NAME, file, current[file], value) for file, value in write.limits.items())


def _memory_write(snapshot: NodeSnapshot, group: Kubepods, limit: int) -> SetKubepods:
    limits = {} if same_pages(group.memory_max, limit, snapshot.machine.page_size) else {"memory.max": limit}
    tightens = group.memory_max is None or limit < group.memory_max
    return SetKubepods(MEMORY, limits, tightens, snapshot.kubelet.process)


def _cpu_write(snapshot: NodeSnapshot, group: Kubepods, sizes: Assessment) -> SetKubepods:
    config, limits, online = snapshot.kubelet.config, dict[str, int | str](), sizes.state.actual.cpus
    weight = cpu_weight(kubepods_share(CPU, sizes.usable[CPU], config))
    if group.cpu_weight != weight:
        limits["cpu.weight"] = weight
    if group.cpus and group.cpus != online and not config.static_cpus:
        limits["cpuset.cpus"] = str(online)
    return SetKubepods(CPU, limits, weight < group.cpu_weight, snapshot.kubelet.process)


def _next_limit(group: Kubepods, wanted: int, snapshot: NodeSnapshot) -> int:
    current = group.memory_max
    if current is not None and wanted >= current:
        return wanted
    floor = safe_limit(use=group.working_set, limit=wanted, config=snapshot.kubelet.config)
    if floor <= wanted:
        return wanted
    # A percentage threshold grows with the limit, so take it at the highest that the limit could be.
    top = max(floor, snapshot.machine.size[MEMORY]) if current is None else current
    floor = safe_limit(use=group.working_set, limit=top, config=snapshot.kubelet.config)
    # Use never stands still: small steps would be a write at every pass.
    return floor if current is None or floor < current * 0.95 else current
