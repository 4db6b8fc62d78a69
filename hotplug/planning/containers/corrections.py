"""What each container needs: the values that a kubelet started on this machine would give it, where safe.

This looks at one container at a time, and knows nothing of order, failures or time. Whatever it leaves
alone, it says why.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hotplug.model.arithmetic import throttling_factor
from hotplug.model.changes import Change, KeptLimit, Skipped, limit_value
from hotplug.model.kubelet import KubeletConfig, Version, gate_enabled
from hotplug.model.machine import MEMORY
from hotplug.model.pod import MEMORY_HIGH, OOM_SCORE, SWAP_MAX, Container, Pod, Runtime
from hotplug.model.settings import Settings
from hotplug.planning.containers import hazards
from hotplug.planning.containers.snapshot import ContainerSnapshot, GivenLimits
from hotplug.planning.containers.steps import Call, SetUnitLimits, UpdateContainer, WriteLimits, WriteScores
from hotplug.planning.containers.values import Values

_NO_POD = "its pod's spec is not known yet"
_NO_CGROUP = "its process is not in a cgroup of its own that hotplug can see, which takes the host's PIDs"
_CHOSEN = "{} left as is: somebody chose it, as the kubelet gives it at no known size of this boot"
_UNEXPLAINED = "{} left as is: the kubelet asked for a value that hotplug's formula gives at no known size"
_OTHER_SHIM = "only its OOM score is corrected, as its limits are the business of {}"
_KEPT_BECAUSE = {
    SWAP_MAX: "it has used too much swap for the lower limit, under which it could be OOM-killed",
    MEMORY_HIGH: "it has used too much memory for the lower limit, which would throttle it",
}
_KEPT_BLIND = {
    SWAP_MAX: "it may have used swap, and this kernel does not record how much",
    MEMORY_HIGH: "this kernel does not record how much memory it has used",
}


@dataclass(kw_only=True, slots=True)
class Corrections:
    """The findings for all containers."""

    scores: list[WriteScores] = field(default_factory=list)
    direct_writes: list[WriteLimits] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    kept: list[KeptLimit] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    stale: list[Skipped] = field(default_factory=list)
    """The containers that need a change and will not get it."""
    unchecked: list[Skipped] = field(default_factory=list)
    """The containers that may need one."""
    given_scores: dict[str, tuple[int, ...]] = field(default_factory=dict)
    given_limits: dict[str, GivenLimits] = field(default_factory=dict)
    could_go_stale: bool = False
    """Whether a stale value can come back with no event to say so."""

    def skip(self, container: Container, reason: str, *, unchecked: bool = False) -> None:
        self.skipped.append(Skipped(container.label, reason))
        if unchecked:
            self.unchecked.append(self.skipped[-1])


def sized_files(config: KubeletConfig, version: Version) -> list[str]:
    """The cgroup files that this kubelet works out from the machine's size."""
    files = []
    if config.limits_swap(version):
        files.append(SWAP_MAX)
    if throttling_factor(config, version):
        files.append(MEMORY_HIGH)
    return files


def find_corrections(snapshot: ContainerSnapshot, runtime: Runtime, settings: Settings) -> Corrections:
    found = Corrections(could_go_stale=snapshot.kubelet_is_stale)
    names = (OOM_SCORE, *sized_files(snapshot.config, snapshot.version))
    for container in snapshot.containers:
        if values := _values(snapshot, container):
            followed = [name for name in names if _is_followed(name, values.pod, settings)]
            _correct_container(found, values, followed, runtime, settings)
        else:
            sized_wrongly = snapshot.kubelet_is_stale or snapshot.predates_kubelet(container)
            found.skip(container, _NO_POD, unchecked=snapshot.resized and sized_wrongly)
    return found


def _values(snapshot: ContainerSnapshot, container: Container) -> Values | None:
    pod = snapshot.pods.get(container.pod_uid)
    if pod is None or not pod.qos:
        return None
    if pod.requests and not gate_enabled(snapshot.config.gates, "PodLevelResources", snapshot.version):
        pod = replace(pod, requests={})
    for spec in pod.containers:
        if spec.name == container.name:
            return Values(snapshot, pod, spec, container)
    return None


def _is_followed(name: str, pod: Pod, settings: Settings) -> bool:
    if name == OOM_SCORE:
        return settings.update_oom_scores and pod.update_oom_scores
    return name != SWAP_MAX or (settings.update_swap_limits and pod.update_swap_limits)


def _correct_container(
    found: Corrections, values: Values, names: Sequence[str], runtime: Runtime, settings: Settings
) -> None:
    container, pod = values.container, values.pod
    if reason := hazards.sandbox_reason(container, pod, settings):
        in_doubt = not hazards.is_known_sandbox(container, pod)
        found.skip(container, reason, unchecked=in_doubt and any(map(values.may_be_stale, names)))
        return
    if container.cgroup is None:  # a fault to mend before the first resize
        found.skip(container, _NO_CGROUP, unchecked=bool(names))
        return
    score = _correct_scores(found, values) if OOM_SCORE in names else None
    files = [name for name in names if name in container.limits]
    if hazards.has_runc_shim(container):
        _correct_limits(found, values, files, runtime, score)
    elif any(values.may_be_stale(name) for name in names if name != OOM_SCORE):
        found.skip(container, _OTHER_SHIM.format(container.runtime_type))


def _correct_scores(found: Corrections, values: Values) -> int | None:
    """Gives the container's right score, unless none of its processes is to have it."""
    snapshot, container = values.snapshot, values.container
    memory = snapshot.size[MEMORY]
    kubelet_memory = snapshot.kubelet_size.get(MEMORY) or memory
    score, created = values.score(memory), container.created_score
    if created is None or container.shares_process:
        created = values.score(kubelet_memory)
    standing = {each for pid, each in container.scores.items() if pid not in container.inheritors}
    given = {each for each in (*standing, created) if each == score or values.was_given(OOM_SCORE, each)}
    if foreign := standing - given:
        _leave_alone(found, values, OOM_SCORE, *foreign)

    stale = given - {score}
    if created in stale:  # a process exec'd into the container starts from that score
        found.could_go_stale = True
    replaces = {pid: each for pid, each in container.scores.items() if each in stale}
    if created in given and (created != score or kubelet_memory != memory):
        replaces |= {pid: container.scores[pid] for pid in container.inheritors}
    if snapshot.resized or stale:
        found.given_scores[container.id] = tuple(sorted(given | {score} if replaces else given))
    if not replaces:
        return score if score in standing else None
    found.scores.append(
        WriteScores(
            container=container,
            score=score,
            replaces=replaces,
            # The other processes in a sandbox's cgroup are not the container's.
            stale_scores=frozenset() if container.shares_process else frozenset(stale & standing),
            changes=(Change("container", container.label, OOM_SCORE, min(replaces.values()), score),),
        )
    )
    return score


def _correct_limits(
    found: Corrections, values: Values, files: Sequence[str], runtime: Runtime, score: int | None
) -> None:
    """Through the runtime, which then knows the new limits, unless its update could do harm."""
    container, page_size = values.container, values.snapshot.page_size
    limits = _limits_to_change(found, values, files)
    granted = hazards.has_granted_devices(container, values.pod)
    suspends_swap = SWAP_MAX in container.peaks and hazards.update_suspends_swap(values.spec, values.pod)
    may_be_swapping = suspends_swap and container.peaks[SWAP_MAX] != 0
    if (granted or may_be_swapping) and found.given_limits.get(container.id):
        found.could_go_stale = True  # systemd or the runtime can put the old limit back
    if not limits:
        return

    peaks = {
        name: hazards.highest_safe_peak(limit)
        for name, limit in limits.items()
        if limit is not None and _falls(container.limits[name], limit)
    }
    changes = tuple(
        Change("container", container.label, name, limit_value(container.limits[name]), limit_value(limit))
        for name, limit in limits.items()
    )
    if granted:
        found.direct_writes.append(WriteLimits(container, limits, peaks, page_size, changes))
    elif hazard := hazards.container_update_hazard(container, runtime):
        found.skip(container, f"{' and '.join(limits)} left as is: {hazard}")
        found.stale.append(found.skipped[-1])
    elif not may_be_swapping:
        if suspends_swap:
            peaks[SWAP_MAX] = 0
        found.calls.append(UpdateContainer(container, limits, peaks, page_size, changes, score))
    elif container.unit:
        found.calls.append(SetUnitLimits(container, limits, peaks, page_size, changes))
    else:
        found.direct_writes.append(WriteLimits(container, limits, peaks, page_size, changes))


def _limits_to_change(found: Corrections, values: Values, files: Sequence[str]) -> dict[str, int | None]:
    container, limits, given = values.container, {}, GivenLimits()
    for name in files:
        current, wanted = container.limits[name], values.wanted(name)
        if values.same(name, current, wanted):
            given[name] = (wanted,)
        elif not values.was_given(name, current):
            _leave_alone(found, values, name, current)
        elif reason := _reason_to_keep(container, name, wanted):
            given[name] = (current,)
            kept = KeptLimit(container.label, name, limit_value(current), limit_value(wanted), reason)
            found.kept.append(kept)
        else:
            limits[name], given[name] = wanted, (current, wanted)
    if files and (values.snapshot.resized or limits):
        found.given_limits[container.id] = given
    return limits


def _falls(current: int | None, wanted: int) -> bool:
    return current is None or wanted < current


def _reason_to_keep(container: Container, name: str, wanted: int | None) -> str | None:
    if wanted is None or not _falls(container.limits[name], wanted):
        return None
    peak = container.peaks.get(name)
    if peak is None:
        return _KEPT_BLIND[name]
    return _KEPT_BECAUSE[name] if peak > hazards.highest_safe_peak(wanted) else None


def _leave_alone(found: Corrections, values: Values, name: str, *foreign: int | None) -> None:
    """For values that no known size explains. One from the kubelet itself may be stale all the same."""
    if any(values.was_requested(name, each) for each in foreign):
        found.skip(values.container, _UNEXPLAINED.format(name), unchecked=values.may_be_stale(name))
    else:
        found.skip(values.container, _CHOSEN.format(name))
