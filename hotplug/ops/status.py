"""What `hotplug status` shows. These field names are its JSON keys."""

import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from msgspec import structs

from hotplug.cluster.client import Cluster
from hotplug.cluster.nodes import timestamp
from hotplug.host.probes import boot_id
from hotplug.host.sysroot import HostError
from hotplug.kubelet.pinned import pinned_cpus
from hotplug.model.changes import Change, KeptLimit, Skipped
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.fence import FenceKind
from hotplug.model.machine import Parts, ResourceList
from hotplug.model.memory import SizeRange
from hotplug.model.node import PENDING, UNPLUGGED, Node, Problem
from hotplug.model.pod import Pod
from hotplug.model.preview import Amounts, ConditionStatus
from hotplug.model.resize import readable_record
from hotplug.model.state import STATE, Ceiling, Extent, ResizeCapabilities, Restart, Shrink, Verdict
from hotplug.model.stored import encode
from hotplug.model.witness import Proof
from hotplug.planning.node.unplug import room_for_pods
from hotplug.planning.node.waiting import DaemonState, daemon_state
from hotplug.planning.problems import unreadable
from hotplug.planning.sizes.admission import refusals_may_differ, refused
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import OneShot
from hotplug.reconcile.shrinking import read_range

if TYPE_CHECKING:  # the daemon imports this module, and must load nothing of the autoscaler's
    from hotplug.ops.resizing_status import Autoscaling, ResizeState

_MOST_KEPT_ON_NODE = 5


@dataclass(frozen=True, slots=True)
class ShrinkStatus:
    to: Amounts
    ready: bool
    deadline: str
    offline: Parts
    resized_by: str | None
    """Who runs the resize that the shrink belongs to."""


@dataclass(frozen=True, slots=True)
class Noted:
    time: str
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    node: str
    kubelet_version: str
    daemon_version: str | None
    daemon: DaemonState
    pod: str | None
    """NAMESPACE/NAME, if the daemon is a DaemonSet's."""
    heartbeat_age_seconds: int | None
    hot_add: Verdict | None
    """The daemon's last verdict."""
    hold_policy: str | None
    range: SizeRange | None
    reboot_problem: str | None
    """What a reboot would lose, with the cure."""
    refused_pod_count: int
    well: bool
    paused: bool
    held: bool
    cordoned_by_hotplug: bool
    """For an unplug."""
    fence: FenceKind | None
    proof: Proof | None
    """Which proof ends a fence, by the daemon's last word."""
    actual: Amounts | None
    stale: Amounts | None
    advertised: Amounts | None
    accepted: Amounts | None
    balloon_bytes: int
    cap: Amounts | None
    shrink: ShrinkStatus | None
    last_restart: Noted | None
    offline_arrivals: Parts
    offline: Parts
    offline_memory_bytes: int
    conditions: list[ConditionStatus]
    kept: tuple[KeptLimit, ...]
    """From afar, only the first few."""
    kept_count: int
    refused_pods: list[str] | None = None
    refused_pods_may_differ: bool = False
    resize: "ResizeState | None" = None
    autoscaling: "Autoscaling | None" = None
    # Only the machine itself knows the rest.
    room_to_grow: Amounts | None = None
    problems: tuple[Problem, ...] | None = None
    changes: tuple[Change, ...] | None = None
    skipped: tuple[Skipped, ...] | None = None
    pinned_containers_that_lost_cpus: dict[str, str] = field(default_factory=dict)
    reserved_cpus_gone: str = ""
    errors: list[Noted] = field(default_factory=list)


def _of_extent(extent: Extent, balloon: int = 0) -> Amounts:
    return Amounts(len(extent.cpus), extent.memory - balloon)


def _of_ceiling(ceiling: Ceiling) -> Amounts:
    return Amounts(ceiling.cpus, ceiling.memory)


def _of_shrink(shrink: Shrink, node: Node) -> ShrinkStatus:
    record = readable_record(node)
    by = record.spec.by if record and shrink.request and record.status.shrink == shrink.request else None
    return ShrinkStatus(_of_ceiling(shrink.to), shrink.ready, timestamp(shrink.deadline), shrink.offlined, by)


def _of_restart(restart: Restart) -> Noted:
    return Noted(timestamp(restart.at), f"{restart.outcome} {restart.message}".strip())


def from_node(node: Node) -> Status:
    try:
        state = node.current_state
    except HotplugError:  # a newer daemon's, which must not hide the rest of a fleet
        state, node = (
            None,
            replace(node, annotations={k: v for k, v in node.annotations.items() if k != STATE}),
        )
    pending, readiness = node.conditions.get(PENDING), state.readiness if state else None
    daemon = daemon_state(node, time.time())
    raised = any(node.conditions[name].active for name in (PENDING, UNPLUGGED) if name in node.conditions)
    blocked = node.paused or (readiness is not None and not readiness.verdict.reaches_scheduler)
    return Status(
        node=node.name,
        kubelet_version=node.kubelet_version,
        daemon_version=(state and state.daemon) or None,
        daemon=daemon,
        pod=(state and state.pod) or None,
        hot_add=readiness.verdict if readiness else None,
        hold_policy=(readiness and readiness.policy) or None,
        range=readiness.range if readiness else None,
        reboot_problem=(boot.problem or None) if readiness and (boot := readiness.boot_memory) else None,
        kept=readiness.kept if readiness else (),
        kept_count=readiness.kept_count if readiness else 0,
        refused_pod_count=state.refused_pods if state else 0,
        well=daemon == "running" and not raised and not blocked,
        heartbeat_age_seconds=max(0, int(time.time() - pending.heartbeat)) if pending else None,
        paused=node.paused,
        held=node.standing_hold is not None,
        cordoned_by_hotplug=bool(state) and node.cordon_owner == "unplug",
        fence=node.fence_kind,
        proof=readiness.proof if readiness else None,
        actual=_of_extent(state.actual, state.balloon) if state else None,
        stale=Amounts.of(node.kubelet_resources.size),
        advertised=Amounts.of(node.resources.size),
        accepted=_of_extent(state.accepted) if state else None,
        balloon_bytes=state.balloon if state else 0,
        cap=_of_ceiling(state.cap) if state and state.cap else None,
        shrink=_of_shrink(state.shrink, node) if state and state.shrink else None,
        last_restart=_of_restart(state.restart) if state and state.restart else None,
        offline_arrivals=state.arrived if state else Parts(),
        offline=state.offline if state else Parts(),
        offline_memory_bytes=len(state.offline.blocks) * state.block_size if state else 0,
        conditions=[
            ConditionStatus.of(each) for name in (PENDING, UNPLUGGED) if (each := node.conditions.get(name))
        ],
    )


def with_kept_limits(readiness: ResizeCapabilities, observer: Observer) -> ResizeCapabilities:
    """For the daemon to put on the Node, so that `status` can show them from afar."""
    kept = observer.records.container_report.load(boot_id(observer.sysroot)).kept
    return structs.replace(readiness, kept=kept[:_MOST_KEPT_ON_NODE], kept_count=len(kept))


def _last_errors(observer: Observer, boot: str) -> list[Noted]:
    return [Noted(timestamp(at), text) for at, text in observer.records.errors.load(boot).recent]


def remembered_status(observer: Observer, name: str) -> Status | None:
    """With the API server away: the machine as it is, and its Node as last seen."""
    try:
        kubelet = observer.kubelets.current()
        machine = observer.machines.read(kubelet.config)
    except HotplugError:
        return None
    checkpoint = observer.records.checkpoint.load(machine.boot)
    if not (checkpoint.state and checkpoint.report) or name != observer.cluster.node_name(kubelet):
        return None
    node = Node(
        name=name,
        boot=machine.boot,
        resources=checkpoint.report.shown[0],
        annotations={STATE: encode(checkpoint.state)},
    )
    return replace(
        from_node(node),
        kubelet_version="unknown",
        well=False,
        paused=checkpoint.paused,
        held=checkpoint.report.kubelet_reported != node.resources,
        actual=Amounts.of(machine.size),
        stale=Amounts.of(checkpoint.report.kubelet_reported.size),
        errors=_last_errors(observer, machine.boot),
    )


def _with_refused(status: Status, pods: list[Pod], room: ResourceList) -> Status:
    names = sorted(pod.label for pod in refused(pods, room))
    return replace(status, refused_pods=names, refused_pods_may_differ=refusals_may_differ(pods, room))


def remote_status(cluster: Cluster, node: Node) -> Status:
    return _with_refused(from_node(node), cluster.pods.refresh(), node.resources.allocatable)


def local_status(observer: Observer, one_shot: OneShot, cluster: Cluster, node: Node) -> Status:
    status, pods, sysroot = from_node(node), cluster.pods.refresh(), observer.sysroot
    try:
        outcome, report = one_shot.preview()
    except (InputError, HostError) as error:
        return replace(
            status, well=False, problems=(unreadable(str(error)),), errors=_last_errors(observer, node.boot)
        )
    snapshot, sizes = outcome.snapshot, outcome.plan.sizes
    online, config = snapshot.machine.online, snapshot.kubelet.config
    errors = _last_errors(observer, node.boot)
    errors += [Noted(timestamp(snapshot.now), str(error)) for error in report.errors]
    try:
        pinned = pinned_cpus(sysroot, config)
    except HotplugError as error:
        pinned = {}
        errors.append(Noted(timestamp(snapshot.now), str(error)))
    # A starting kubelet goes by the Node until it has written its own figures.
    shown = node.resources.allocatable
    room = {
        name: min(count, shown.get(name, count)) for name, count in room_for_pods(snapshot, sizes).items()
    }
    labels = {pod.uid: pod.label for pod in pods}
    # While the runtime is away, the last pass that saw the containers knows best.
    kept = observer.records.container_report.load(node.boot).kept if report.errors else report.kept
    limits = read_range(sysroot, config)
    return replace(
        _with_refused(status, pods, room),
        actual=Amounts.of(snapshot.machine.size),
        accepted=_of_extent(sizes.state.accepted),
        offline_arrivals=snapshot.offline - sizes.state.known_parts,
        offline=snapshot.offline,
        offline_memory_bytes=len(snapshot.offline.blocks) * sizes.state.block_size,
        problems=report.problems,
        well=status.well and not report.problems,
        # A guest cannot see how much memory its hypervisor would allow.
        room_to_grow=Amounts(limits.max_cpus - len(online), None),
        range=limits,
        changes=report.changes,
        skipped=report.skipped,
        kept=kept,
        kept_count=len(kept),
        pinned_containers_that_lost_cpus={
            f"{labels.get(uid, uid)}/{name}".rstrip("/"): str(cpus - online)
            for (uid, name), cpus in pinned.items()
            if cpus - online
        },
        reserved_cpus_gone=str(config.reserved_cpus - online),
        errors=errors,
    )
