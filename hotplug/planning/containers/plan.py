"""The plan for the containers: the values that a kubelet started on the actual machine would give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hotplug.model import arithmetic
from hotplug.model.changes import Change, Skipped, limit_value, same_pages
from hotplug.model.kubelet import KubeletConfig, Version, gate_enabled, parse_version
from hotplug.model.machine import MEMORY, SWAP, ResourceList
from hotplug.model.pod import MEMORY_HIGH, OOM_SCORE, SWAP_MAX, Container, ContainerSpec, Pod, Runtime
from hotplug.model.settings import Settings

_RUNC_TYPES = ("", "io.containerd.runc.v1", "io.containerd.runc.v2")


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerSnapshot:
    size: ResourceList
    kubelet_size: ResourceList
    page_size: int
    config: KubeletConfig
    version: Version
    runtime: Runtime
    pods: Mapping[str, Pod]
    containers: Sequence[Container]
    written: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By container, the scores that hotplug has given it and that may still stand."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Update:
    container: Container
    score: int | None
    """None leaves the scores alone."""
    replaces: frozenset[int]
    """The scores that came from the kubelet or from us. A process with any other chose it itself."""
    limits: Mapping[str, int | None]
    tell_runtime: bool
    changes: tuple[Change, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerPlan:
    updates: tuple[Update, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    written: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """To be stored before any score is written."""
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


def plan_containers(snapshot: ContainerSnapshot, settings: Settings) -> ContainerPlan:
    updates, skipped, written = [], [], {}
    could_go_stale = any(
        snapshot.kubelet_size.get(name, snapshot.size[name]) != snapshot.size[name] for name in (MEMORY, SWAP)
    )
    runtime_hazard = update_hazard(snapshot.runtime)
    for container in snapshot.containers:
        earlier = snapshot.written.get(container.id, ())
        pod = snapshot.pods.get(container.pod_uid)
        spec = next((each for each in pod.containers if each.name == container.name), None) if pod else None
        reason = _foreign(container, settings)
        if reason or not (pod and pod.qos and spec):
            skipped.append(Skipped(container.label, reason or "its pod's spec is not known yet"))
            written[container.id] = tuple(earlier)
            continue

        if pod.requests and not gate_enabled(snapshot.config.gates, "PodLevelResources", snapshot.version):
            pod = replace(pod, requests={})
        limits = _limits(snapshot, pod, spec, container, settings)
        hazard = "CRI-O would reset its CPU set on an update" if container.shares_cpus else runtime_hazard
        if hazard and limits:
            skipped.append(Skipped(container.label, f"{' and '.join(limits)} left as is: {hazard}"))
            limits = {}
        changes = [
            Change(
                "container", container.label, name, limit_value(container.limits[name]), limit_value(limit)
            )
            for name, limit in limits.items()
        ]

        score, replaces = None, frozenset[int]()
        standing = set(container.scores.values())
        record = standing.intersection(earlier)
        if settings.update_oom_scores and pod.update_oom_scores:
            score = arithmetic.oom_score(pod, spec, memory=snapshot.size[MEMORY], version=snapshot.version)
            created = _created_score(snapshot, pod, spec, container)
            could_go_stale |= created != score  # a process exec'd into it starts from that score
            replaces = frozenset({created, *earlier}) - {score}
            if outdated := standing & replaces:
                changes.insert(0, Change("container", container.label, OOM_SCORE, min(outdated), score))
                record.add(score)
        written[container.id] = tuple(sorted(record))
        if changes:
            # A probe's process turning up with the old score is no news to the runtime.
            tell = not hazard and bool(limits or score not in standing)
            updates.append(
                Update(
                    container=container,
                    score=score,
                    replaces=replaces if score in record else frozenset(),
                    limits=limits,
                    tell_runtime=tell,
                    changes=tuple(changes),
                )
            )
    return ContainerPlan(
        updates=tuple(updates), skipped=tuple(skipped), written=written, could_go_stale=could_go_stale
    )


def _foreign(container: Container, settings: Settings) -> str | None:
    if container.handler and container.handler not in settings.runtime_handlers:
        return (
            f"its runtime handler, {container.handler}, may run it in a VM or sandbox as Kata and gVisor do; "
            "if not, add it to runtime_handlers"
        )
    if container.runtime_type not in _RUNC_TYPES:
        return f"its runtime, {container.runtime_type}, runs it in a VM or sandbox"
    return "its process is not in a cgroup of its own" if container.cgroup is None else None


def _created_score(snapshot: ContainerSnapshot, pod: Pod, spec: ContainerSpec, container: Container) -> int:
    if container.created_score is not None:
        return container.created_score
    memory = snapshot.kubelet_size.get(MEMORY) or snapshot.size[MEMORY]
    return arithmetic.oom_score(pod, spec, memory=memory, version=snapshot.version)


def _limits(
    snapshot: ContainerSnapshot, pod: Pod, spec: ContainerSpec, container: Container, settings: Settings
) -> dict[str, int | None]:
    """The cgroup files that differ from what the kubelet would set."""
    memory, wanted = snapshot.size[MEMORY], dict[str, int | None]()
    if (
        snapshot.config.limits_swap(snapshot.version)
        and settings.update_swap_limits
        and pod.update_swap_limits
    ):
        wanted[SWAP_MAX] = arithmetic.swap_limit(
            pod, spec, memory=memory, swap=snapshot.size[SWAP], version=snapshot.version
        )
    if factor := arithmetic.throttling_factor(snapshot.config, snapshot.version):
        room = arithmetic.less_reserved(MEMORY, memory, snapshot.config)
        wanted[MEMORY_HIGH] = arithmetic.memory_high(
            pod, spec, room=room, factor=factor, page_size=snapshot.page_size, version=snapshot.version
        )
    return {
        name: limit
        for name, limit in wanted.items()
        if name in container.limits and not same_pages(container.limits[name], limit, snapshot.page_size)
    }
