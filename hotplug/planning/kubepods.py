"""The limits of the cgroup that holds every pod."""

from collections.abc import Collection

from hotplug.model.arithmetic import cpu_weight, kubepods_share, threshold_bytes
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, MEMORY, Kubepods, Size
from hotplug.model.quantity import MIB
from hotplug.model.text import human_bytes
from hotplug.planning.changes import Change, Skipped, limit_value, same_pages
from hotplug.planning.observation import Observation

NAME = "kubepods"
RESOURCE_OF_FILE = {"memory.max": MEMORY, "cpu.weight": CPU, "cpuset.cpus": CPU}
_LEAST_LIMIT = 64 * MIB


def _threshold(limit: int, config: KubeletConfig) -> int:
    return threshold_bytes(config.eviction.get(MEMORY), limit)


def safe_limit(*, use: int, limit: int, config: KubeletConfig) -> int:
    """The lowest memory.max, coming down from `limit`, that gets no pod evicted."""
    return max((use + _threshold(limit, config)) * 11 // 10, _LEAST_LIMIT)


def safe_use(*, limit: int, config: KubeletConfig) -> int:
    """The most that pods may be using for memory.max to come down to `limit`."""
    return max(0, limit * 10 // 11 - _threshold(limit, config))


def was_set_for(seen: Observation, size: Size) -> bool:
    group, config = seen.kubepods, seen.kubelet.config
    return (
        group is not None
        and group.cpu_weight == cpu_weight(kubepods_share(CPU, size[CPU], config))
        and same_pages(group.memory_max, kubepods_share(MEMORY, size[MEMORY], config), seen.machine.page_size)
    )


def tightens(change: Change) -> bool:
    loosens = isinstance(change.current, int) and change.current < int(change.desired)
    return change.field != "cpuset.cpus" and not loosens


def plan_kubepods(
    seen: Observation, size: Size, *, leave: Collection[str]
) -> tuple[list[Change], list[Skipped]]:
    group, config = seen.kubepods, seen.kubelet.config
    changes: list[Change] = []
    skipped: list[Skipped] = []
    if group is None:
        return changes, skipped
    if MEMORY not in leave:
        wanted = kubepods_share(MEMORY, size[MEMORY], config)
        limit = _next_limit(group, wanted, seen)
        if not same_pages(group.memory_max, limit, seen.machine.page_size):
            changes.append(Change("cgroup", NAME, "memory.max", limit_value(group.memory_max), limit))
        if not same_pages(limit, wanted, seen.machine.page_size):
            reason = (
                f"memory.max falls to {human_bytes(wanted)} only as the pods' use falls, so none is evicted"
            )
            skipped.append(Skipped(NAME, reason))
    if CPU not in leave:
        weight = cpu_weight(kubepods_share(CPU, size[CPU], config))
        if group.cpu_weight != weight:
            changes.append(Change("cgroup", NAME, "cpu.weight", group.cpu_weight, weight))
        if group.cpus and group.cpus != seen.machine.online and not config.static_cpus:
            changes.append(Change("cgroup", NAME, "cpuset.cpus", str(group.cpus), str(seen.machine.online)))
    return changes, skipped


def _next_limit(group: Kubepods, wanted: int, seen: Observation) -> int:
    current = group.memory_max
    if current is not None and wanted >= current:
        return wanted
    floor = safe_limit(use=group.working_set, limit=wanted, config=seen.kubelet.config)
    if floor <= wanted:
        return wanted
    # A percentage threshold grows with the limit, so take it at the highest that the limit could be.
    top = max(floor, seen.machine.size[MEMORY]) if current is None else current
    floor = safe_limit(use=group.working_set, limit=top, config=seen.kubelet.config)
    # Use never stands still: small steps would be a write at every pass.
    return floor if current is None or floor < current * 0.95 else current
