"""Fit the static CPU manager's state to the CPUs that are online."""

from dataclasses import replace
from functools import reduce
from operator import or_

from hotplug.model.checkpoints import CPU_FILE, Checkpoint, CpuState, Dropped, Migration, Topology
from hotplug.model.idset import NONE, IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU
from hotplug.planning.restarts.reserved_cpus import packed

_Claims = dict[tuple[str, str], IdSet]
_OTHER_ORDERS = (
    "distribute-cpus-across-numa",
    "distribute-cpus-across-cores",
    "prefer-align-cpus-by-uncorecache",
)


def migrate_cpus(
    checkpoint: Checkpoint, state: CpuState, topology: Topology, config: KubeletConfig
) -> Migration:
    online, before, claims = topology.online, IdSet.parse(state.default_cpu_set), _claims(state)
    if not before and not claims:
        return Migration(file=CPU_FILE, summary="empty, which fits any machine")
    strict = _option(config, "strict-cpu-reservation")
    reserved = config.reserved_cpus & online
    # Left to itself the kubelet picks again at each start, and on a new layout it may pick others.
    foreseeable = not any(_option(config, name) for name in _OTHER_ORDERS)
    if not config.reserved_cpus and (strict or (foreseeable and before | _union(claims) != online)):
        reserved = packed(topology, -(-config.reserved.get(CPU, 0) // 1000))

    why = {}
    for owner, cpus in claims.items():
        if gone := cpus - online:
            why[owner] = f"CPU {gone} is gone"
        elif taken := cpus & reserved:
            why[owner] = f"CPU {taken} is now reserved for the system"
    kept = {owner: cpus for owner, cpus in claims.items() if owner not in why}
    usable = online - reserved if strict else online
    while kept and not usable - _union(kept):
        owner = min(kept, key=lambda each: (len(kept[each]), each))
        why[owner] = f"the shared pool would be empty without CPU {kept.pop(owner)}"
    shared = usable - _union(kept)
    if shared == before and not why:
        return Migration(file=CPU_FILE, summary=f"fits CPUs {online}")

    def stays(uid: str, name: str) -> bool:
        return (uid, name) not in why and (uid, "") not in why

    entries = {u: {n: c for n, c in pod.items() if stays(u, n)} for u, pod in state.entries.items()}
    baselines = {u: {n: b for n, b in pod.items() if stays(u, n)} for u, pod in state.baselines.items()}
    migrated = CpuState(
        policy_name=state.policy_name,
        default_cpu_set=str(shared),
        entries={uid: pod for uid, pod in entries.items() if pod},
        pod_entries={uid: pod for uid, pod in state.pod_entries.items() if stays(uid, "")},
        baselines={uid: pod for uid, pod in baselines.items() if pod},
    )
    pinned = f"; CPUs {_union(kept)} stay pinned" if kept else ""
    return Migration(
        file=CPU_FILE,
        result=replace(checkpoint, state=migrated, sealed=True),
        summary=f"shared CPUs {before or 'none'} → {shared or 'none'}{pinned}",
        dropped=tuple(Dropped(uid, name, reason) for (uid, name), reason in why.items()),
    )


def _claims(state: CpuState) -> _Claims:
    """By pod and container. A pod with CPUs of its own is one claim, as its containers divide those."""
    claims = {(uid, ""): IdSet.parse(pod.cpu_set) for uid, pod in state.pod_entries.items()}
    for uid, pod in state.entries.items():
        for name, cpus in pod.items():
            owner = (uid, "" if uid in state.pod_entries else name)
            claims[owner] = claims.get(owner, NONE) | IdSet.parse(cpus)
    return claims


def _union(claims: _Claims) -> IdSet:
    return reduce(or_, claims.values(), NONE)


def _option(config: KubeletConfig, name: str) -> bool:
    return config.cpu_policy_options.get(name) in ("1", "t", "true")
