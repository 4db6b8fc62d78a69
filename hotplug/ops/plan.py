"""Work out what `hotplug plan` shows: on the node itself, or by asking the daemon there."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hotplug.cluster.client import Cluster
from hotplug.cluster.plans import ask_for_plan
from hotplug.cluster.requests import new_id
from hotplug.host.clock import Clock
from hotplug.host.nominal import nominal_memory
from hotplug.host.parts import block_size, possible_cpus
from hotplug.model.changes import Change, Skipped
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.hints import for_pod
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import PENDING, Node
from hotplug.model.plan_request import VERSION, PlanRequest
from hotplug.model.pod import OOM_SCORE, SWAP_MAX, Pod
from hotplug.model.preview import Amounts, ConditionStatus, Counts, FallingSwapLimit, Preview, Sizes
from hotplug.model.quantity import Amount
from hotplug.model.restart import RestartTrigger
from hotplug.model.settings import Settings
from hotplug.model.text import counted
from hotplug.planning.node.conditions import pending_condition
from hotplug.planning.node.unplug import Refusal, would_be_refused
from hotplug.planning.node.waiting import daemon_state
from hotplug.planning.sizes.nominal import WhatIf, what_if
from hotplug.planning.snapshot import Onlining
from hotplug.planning.steps import PatchStatus
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import OneShot
from hotplug.reconcile.report import Report


def remote_preview(
    cluster: Cluster, node: Node, clock: Clock, *, cpus: Amount | None, memory: Amount | None
) -> Preview:
    state = node.current_state
    if daemon_state(node, time.time()) != "running":
        raise HotplugError(f"no daemon is running on {node.name} to ask. See `hotplug doctor {node.name}`.")
    if state and state.readiness and not state.readiness.answers_plans:
        raise HotplugError(
            f"the daemon on {node.name} is too old to plan from afar. Upgrade it, or run this on that node."
        )
    request = PlanRequest(version=VERSION, id=new_id(), cpus=cpus, memory=memory)
    preview = ask_for_plan(cluster, request, clock)
    problems = (replace(each, message=for_pod(each.message, node.pod)) for each in preview.problems)
    return replace(preview, problems=tuple(problems))


def local_preview(
    observer: Observer,
    one_shot: OneShot,
    *,
    cpus: Amount | None = None,
    memory: Amount | None = None,
    trigger: RestartTrigger = "now",
    online: Onlining = None,
) -> Preview:
    actual = observer.machines.read(observer.kubelets.current().config)
    supposed = None
    if cpus or memory:
        nominal = nominal_memory(observer.sysroot, observer.inventory.present().blocks)
        try:
            supposed = what_if(actual, nominal, cpus=cpus, memory=memory)
        except ValueError as error:
            raise InputError(str(error)) from None
    outcome, report = one_shot.preview(supposed=supposed, trigger=trigger, online=online)
    if report.errors:  # half a plan would read as a whole one
        raise report.errors[0]
    snapshot, node = outcome.snapshot, outcome.snapshot.node
    assert node  # or there would have been an error
    planned = node
    for step in outcome.plan.steps:
        if isinstance(step.action, PatchStatus):
            planned = planned.after(step.action.patch)
    pods = observer.reader.pods(snapshot.kubelet) if snapshot.pods is None else snapshot.pods
    refusal = would_be_refused(snapshot, outcome.plan.sizes) or Refusal()
    unchanged = () if node.paused else tuple(_unchanged(pods, report, observer.settings))
    falling = tuple(_falling_swap_limits(report))
    # The node's own plan has the containers' problems only from their last pass.
    pending = pending_condition(report.problems, outcome.plan.sizes.state.shrink)
    return Preview(
        node=node.name,
        summary=f"What if {node.name} went from {supposed}?" if supposed else report.headline,
        what_if=supposed is not None,
        sizes=Sizes(
            actual=Amounts.of(actual.size),
            supposed=Amounts.of(snapshot.machine.size) if supposed else None,
            stale=Amounts.of(report.kubelet_size),
            advertised=Amounts.of(node.resources.size),
            target=Amounts.of(planned.resources.size),
            allocatable=dict(node.resources.allocatable),
            target_allocatable=dict(planned.resources.allocatable),
        ),
        counts=_counts(report, falling, unchanged, refusal),
        conditions=tuple(
            ConditionStatus.of(pending if each.type == PENDING else each) for each in report.conditions
        ),
        fence=node.fence_kind,
        problems=report.problems,
        warnings=tuple(_out_of_reach(observer, supposed)) if supposed else (),
        changes=report.changes,
        falling_swap_limits=falling,
        kept=report.kept,
        skipped=report.skipped,
        unchanged=unchanged,
        refused_pods=refusal.pods,
        refused_pods_may_differ=refusal.may_differ,
    )


def _out_of_reach(observer: Observer, supposed: WhatIf) -> Iterator[str]:
    if supposed.after[CPU] // 1000 > (most := len(possible_cpus(observer.sysroot))):
        yield f"The machine has room for only {counted(most, 'CPU')}, until it boots with a higher limit."
    if supposed.after[MEMORY] != supposed.before[MEMORY] and block_size(observer.sysroot) is None:
        yield "The machine's kernel has no memory hot-plug."


def _falls(change: Change) -> bool:
    if not isinstance(change.desired, int):
        return False
    return not isinstance(change.current, int) or change.desired < change.current


def _falling_swap_limits(report: Report) -> Iterator[FallingSwapLimit]:
    containers = {each.label: each for each in report.containers}
    for change in report.changes:
        if change.kind == "container" and change.field == SWAP_MAX and _falls(change):
            yield FallingSwapLimit(
                name=change.name,
                current=change.current,
                desired=change.desired,
                in_use_bytes=containers[change.name].swap_used,
                peak_bytes=containers[change.name].peaks.get(SWAP_MAX),
            )


def _unchanged(pods: Sequence[Pod], report: Report, settings: Settings) -> Iterator[Skipped]:
    mentioned = {each.name for each in report.changes} | {each.name for each in report.skipped}
    mentioned |= {each.name for each in report.kept}
    by_uid = {pod.uid: pod for pod in pods}
    for container in sorted(report.containers, key=lambda each: each.label):
        if container.label not in mentioned and (pod := by_uid.get(container.pod_uid)):
            yield Skipped(container.label, _why_unchanged(pod, settings))


def _why_unchanged(pod: Pod, settings: Settings) -> str:
    if pod.qos in ("Guaranteed", "BestEffort"):
        return f"its pod is {pod.qos}, so it has a fixed OOM score and no swap"
    if not (pod.update_oom_scores and pod.update_swap_limits):
        return "its pod's annotation turns updates off"
    if not (settings.update_oom_scores and settings.update_swap_limits):
        return "a setting turns some updates off, and its other values are right"
    return "its values are right for this size"


def _counts(
    report: Report, falling: Sequence[FallingSwapLimit], unchanged: Sequence[Skipped], refusal: Refusal
) -> Counts:
    of_containers = [change for change in report.changes if change.kind == "container"]
    changed = {change.name for change in of_containers}
    skipped = {each.name for each in report.skipped if each.name.count("/") == 2}
    return Counts(
        changes=len(report.changes),
        changed_containers=len(changed),
        oom_scores=sum(change.field == OOM_SCORE for change in of_containers),
        falling_swap_limits=len(falling),
        kept=len(report.kept),
        left_alone=len(skipped - changed) + len(unchanged),
        refused_pods=len(refusal.pods),
    )
