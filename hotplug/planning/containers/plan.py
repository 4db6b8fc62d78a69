"""The plan for the containers: the values that a kubelet started on the actual machine would give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hotplug.model.arithmetic import throttling_factor
from hotplug.model.changes import Change, Skipped, limit_value
from hotplug.model.kubelet import KubeletConfig, Version, gate_enabled, parse_version
from hotplug.model.machine import MEMORY
from hotplug.model.pod import MEMORY_HIGH, OOM_SCORE, SWAP_MAX, Container, Pod, Runtime
from hotplug.model.settings import Settings
from hotplug.planning.containers.values import ContainerSnapshot, Limits, Values

_RUNC_TYPES = ("", "io.containerd.runc.v1", "io.containerd.runc.v2")
_NO_POD = "its pod's spec is not known yet"
_NO_CGROUP = "its process is not in a cgroup of its own that hotplug can see, which takes the host's PIDs"
_CHOSEN = "{} left as is: somebody chose it, as the kubelet gives it at no known size of this boot"


@dataclass(frozen=True, kw_only=True, slots=True)
class Update:
    container: Container
    score: int | None
    """None leaves the scores alone."""
    replaces: Mapping[int, int]
    """By PID, the scores that are to give way."""
    stale_scores: frozenset[int]
    """Those that also give way in a process forked since the snapshot."""
    limits: Mapping[str, int | None]
    """Whether or not they change. The runtime is sent any other as it stands."""
    tell_runtime: bool
    changes: tuple[Change, ...]


@dataclass(kw_only=True, slots=True)
class ContainerPlan:
    updates: list[Update] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    stale: list[Skipped] = field(default_factory=list)
    """Those that need a change and will not get it."""
    unchecked: list[Skipped] = field(default_factory=list)
    """Those that may need one."""
    written: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """To be stored, with `written_limits`, before anything is written."""
    written_limits: dict[str, Limits] = field(default_factory=dict)
    could_go_stale: bool = False

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change for update in self.updates for change in update.changes)


def update_hazard(runtime: Runtime) -> str | None:
    """Why this runtime must be sent no update; None if it is safe."""
    if runtime.name == "containerd" or (
        runtime.name == "cri-o" and parse_version(runtime.version) >= (1, 36)
    ):
        return None
    if runtime.name == "cri-o":
        return f"CRI-O {runtime.version} would take the container's swap away on an update; 1.36 does not"
    if runtime.name == "docker":
        return "cri-dockerd cannot update swap limits"
    return f"what an update does on the runtime {runtime.name} is not known"


def sized_files(config: KubeletConfig, version: Version) -> list[str]:
    """The cgroup files that this kubelet works out from the machine's size."""
    return [SWAP_MAX] * config.limits_swap(version) + [MEMORY_HIGH] * bool(throttling_factor(config, version))


def plan_containers(snapshot: ContainerSnapshot, settings: Settings) -> ContainerPlan:
    plan = ContainerPlan(could_go_stale=snapshot.kubelet_is_stale)
    runtime_hazard, files = update_hazard(snapshot.runtime), sized_files(snapshot.config, snapshot.version)
    for container in snapshot.containers:
        pod = snapshot.pods.get(container.pod_uid)
        spec = next((each for each in pod.containers if each.name == container.name), None) if pod else None
        if not (pod and pod.qos and spec):
            plan.skipped.append(Skipped(container.label, _NO_POD))
            if snapshot.resized and (snapshot.kubelet_is_stale or snapshot.predates_kubelet(container)):
                plan.unchecked.append(plan.skipped[-1])
            continue
        if pod.requests and not gate_enabled(snapshot.config.gates, "PodLevelResources", snapshot.version):
            pod = replace(pod, requests={})
        values = Values(snapshot, pod, spec, container)
        names = [name for name in (OOM_SCORE, *files) if _is_followed(name, pod, settings)]
        sandbox = _sandbox(container, pod, settings)
        if sandbox or container.cgroup is None:
            plan.skipped.append(Skipped(container.label, sandbox or _NO_CGROUP))
            # A cgroup that cannot be found is a fault to mend before the first resize.
            if not _is_known_sandbox(container, pod) and any(
                not sandbox or values.may_be_stale(name) for name in names
            ):
                plan.unchecked.append(plan.skipped[-1])
        else:
            hazard = "CRI-O would reset its CPU set on an update" if container.shares_cpus else runtime_hazard
            _plan_container(plan, values, names, hazard)
    if snapshot.paused:
        plan.stale += [Skipped(each.container.label, "the node is paused") for each in plan.updates]
        plan.updates, plan.skipped = [], [Skipped("containers", "paused")]
    return plan


def _is_followed(name: str, pod: Pod, settings: Settings) -> bool:
    if name == OOM_SCORE:
        return settings.update_oom_scores and pod.update_oom_scores
    return name != SWAP_MAX or (settings.update_swap_limits and pod.update_swap_limits)


def _is_known_sandbox(container: Container, pod: Pod) -> bool:
    """Its values are the sandbox's own business, so no work is left undone."""
    name = container.handler or pod.runtime_class
    return container.runtime_type not in _RUNC_TYPES or name.startswith(("kata", "gvisor", "runsc"))


def _sandbox(container: Container, pod: Pod, settings: Settings) -> str | None:
    # CRI-O lists no handler. A RuntimeClass is usually named after its own.
    kind, name = ("handler", container.handler) if container.handler else ("class", pod.runtime_class)
    if name and name not in settings.runtime_handlers:
        return (
            f"its runtime {kind}, {name}, may run it in a VM or sandbox as Kata and gVisor do; "
            "if not, add it to runtime_handlers"
        )
    if container.runtime_type not in _RUNC_TYPES:
        return f"its runtime, {container.runtime_type}, runs it in a VM or sandbox"
    return None


def _plan_container(plan: ContainerPlan, values: Values, names: Sequence[str], hazard: str | None) -> None:
    container = values.container
    score, stale_scores, replaces = None, frozenset[int](), dict[int, int]()
    if OOM_SCORE in names:
        score, stale_scores, replaces = _plan_scores(plan, values)
    limits, changes = _plan_limits(plan, values, [name for name in names if name in container.limits])
    if hazard and changes:
        left = " and ".join(change.field for change in changes)
        plan.skipped.append(Skipped(container.label, f"{left} left as is: {hazard}"))
        plan.stale.append(plan.skipped[-1])
        changes = []
    # A probe's process turning up with the old score is no news to the runtime.
    tell = not hazard and bool(changes or (stale_scores and score not in container.scores.values()))
    if replaces and score is not None:
        changes.insert(0, Change("container", container.label, OOM_SCORE, min(replaces.values()), score))
    if changes:
        plan.updates.append(
            Update(
                container=container,
                score=score,
                replaces=replaces,
                stale_scores=stale_scores,
                limits=limits,
                tell_runtime=tell,
                changes=tuple(changes),
            )
        )


def _plan_scores(plan: ContainerPlan, values: Values) -> tuple[int, frozenset[int], dict[int, int]]:
    """The right score, the stale ones that stand, and the processes to correct."""
    snapshot, container = values.snapshot, values.container
    memory = snapshot.size[MEMORY]
    kubelet_memory = snapshot.kubelet_size.get(MEMORY) or memory
    score, created = values.score(memory), container.created_score
    created = values.score(kubelet_memory) if created is None else created
    standing = {each for pid, each in container.scores.items() if pid not in container.inheritors}
    given = {each for each in (*standing, created) if each == score or values.was_given(OOM_SCORE, each)}
    if standing - given:
        plan.skipped.append(Skipped(container.label, _CHOSEN.format(OOM_SCORE)))
    outdated = given - {score}
    plan.could_go_stale |= created in outdated  # a process exec'd into it starts from that score
    replaces = {pid: each for pid, each in container.scores.items() if each in outdated}
    if created in given and (created != score or kubelet_memory != memory):
        replaces |= {pid: container.scores[pid] for pid in container.inheritors}
    if snapshot.resized or outdated:
        plan.written[container.id] = tuple(sorted(given | {score} if replaces else given))
    return score, frozenset(outdated & standing), replaces


def _plan_limits(
    plan: ContainerPlan, values: Values, files: Sequence[str]
) -> tuple[dict[str, int | None], list[Change]]:
    """The right limits, less any that somebody has chosen otherwise, and how they differ."""
    container, limits, changes, record = values.container, {}, [], Limits()
    for name in files:
        found, wanted = container.limits[name], values.wanted(name)
        if values.same(name, found, wanted):
            limits[name], record[name] = wanted, (wanted,)
        elif values.was_given(name, found):
            limits[name], record[name] = wanted, (found, wanted)
            changes.append(
                Change("container", container.label, name, limit_value(found), limit_value(wanted))
            )
        else:
            plan.skipped.append(Skipped(container.label, _CHOSEN.format(name)))
    if files and (values.snapshot.resized or changes):
        plan.written_limits[container.id] = record
    return limits, changes
