"""The plan for the machine: what should change, and why some of it cannot. `order` makes steps of it."""

from dataclasses import replace

from msgspec import structs

from hotplug.model.changes import Skipped
from hotplug.model.hold import Hold
from hotplug.model.node import Node
from hotplug.model.request import Phase
from hotplug.model.settings import Settings
from hotplug.planning.node import fence as fencing
from hotplug.planning.node.conditions import (
    plan_report,
)
from hotplug.planning.node.machine import plan_host, zone_steps
from hotplug.planning.node.order import Goal, host_steps, ordered_steps
from hotplug.planning.node.outcome import NodePlan, with_conditions, with_raised_conditions
from hotplug.planning.node.paused import plan_paused
from hotplug.planning.node.publish import Publication, plan_publication
from hotplug.planning.node.requests import conclude, take_request, with_changes
from hotplug.planning.node.scheduling import cordon_change, plan_scheduling
from hotplug.planning.node.undone import infeasible_resizes
from hotplug.planning.node.unplug import respond
from hotplug.planning.restarts.plan import plan_restart
from hotplug.planning.sizes.assessment import assess
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import (
    Evict,
    PatchStatus,
    TakeOffline,
)

_MAKING_ROOM = (Phase.CHECKING, Phase.FITTING)
_SELF_RESIZING = "this kubelet resizes the node itself"


def dry_runs_needed(snapshot: NodeSnapshot, settings: Settings) -> tuple[Hold | None, bool]:
    """What a snapshot must try on the API server: a hold, and whether to try a taint."""
    node, snapshot = snapshot.own_node, take_request(snapshot, settings).snapshot
    if node is None or snapshot.obeys_pause:
        return None, False
    publication = plan_publication(snapshot, node, assess(snapshot, settings), settings)
    return publication.unproven_hold(node), _must_try_taint(snapshot, node, publication, settings)


def _must_try_taint(snapshot: NodeSnapshot, node: Node, publication: Publication, settings: Settings) -> bool:
    return publication.needs_new_fence(node) and settings.fence != "cordon" and snapshot.may_taint is None


def plan_node(snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
    plan = _plan_size(snapshot, settings)
    steps = plan.steps + zone_steps(snapshot, settings)
    if snapshot.own_node and snapshot.failed(PatchStatus):
        # The conditions usually go with the figures and the state, and must not be refused with them.
        steps = plan_report(snapshot.own_node, plan.conditions, snapshot.now) + steps
    return replace(plan, steps=steps)


def _plan_size(snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
    request = take_request(snapshot, settings)
    snapshot = request.snapshot
    if request.what_if:
        what_if = replace(request.what_if, intent=replace(request.what_if.intent, previewing=True))
        snapshot = with_changes(snapshot, _plan_size(what_if, settings).changes)
    if snapshot.intent.online:
        settings = structs.replace(settings, online_cpus=True, online_memory=True)
    if snapshot.intent.uninstalling:
        settings = structs.replace(
            settings, online_cpus=False, online_memory=False, on_unplug="report", restart_kubelet=False
        )
    plan, node = plan_host(snapshot, settings), snapshot.own_node
    if snapshot.obeys_pause:
        return plan_paused(plan, snapshot, settings)
    if node is None:
        reason = "the kubelet has not written it since boot" if snapshot.node else "it cannot be read"
        return with_raised_conditions(_without_node(plan, snapshot, reason), snapshot)
    publication = plan_publication(snapshot, node, plan.sizes, settings)
    must_try_hold = publication.unproven_hold(node) and snapshot.holdable is None
    if must_try_hold or _must_try_taint(snapshot, node, publication, settings):
        return _without_dry_run(plan, snapshot, node)
    if snapshot.kubelet.config.resizes_itself:
        plan = _leaving_node(plan, _SELF_RESIZING)
    return _plan_resources(plan, snapshot, node, publication, request.actions, settings)


def _leaving_node(plan: NodePlan, reason: str) -> NodePlan:
    return replace(plan, node_left_alone=reason, skipped=(*plan.skipped, Skipped("node", reason)))


def _without_node(plan: NodePlan, snapshot: NodeSnapshot, reason: str) -> NodePlan:
    """kubepods is tightened only behind a lowered Node, so here it is only loosened."""
    loosening = tuple(write for write in plan.kubepods.writes if not write.tightens)
    undone = replace(plan.undone, passing=(f"the Node is left alone, as {reason}", *plan.undone.passing))
    return replace(
        _leaving_node(plan, reason), steps=host_steps(snapshot, plan.online, loosening), undone=undone
    )


def _without_dry_run(plan: NodePlan, snapshot: NodeSnapshot, node: Node) -> NodePlan:
    """The figures stay as they are, but the conditions may still be written."""
    plan = _without_node(plan, snapshot, "a dry run failed")
    plan = with_raised_conditions(plan, snapshot)
    return replace(plan, steps=plan.steps + plan_report(node, plan.conditions, snapshot.now))


def _plan_resources(
    plan: NodePlan,
    snapshot: NodeSnapshot,
    node: Node,
    publication: Publication,
    for_shrink: tuple[Evict | TakeOffline, ...],
    settings: Settings,
) -> NodePlan:
    restart = plan_restart(snapshot, node, plan.sizes, publication.problems, settings)
    sizes = replace(plan.sizes, state=structs.replace(plan.sizes.state, restart=restart.last))
    raises, fence = (
        publication.resources.offers_more_than(node.resources),
        fencing.standing_fence(snapshot, node),
    )
    if publication.needs_new_fence(node):
        fence = fencing.new_fence(snapshot, settings)
        plan = replace(plan, on_proof=(fencing.lift_change(node, fence.kind),))
    if sizes.state.fence and sizes.state.fence.failures and not (fence or publication.deferred):
        sizes = replace(sizes, state=structs.replace(sizes.state, fence=None))  # nothing is left to try again
    fenced_raise = raises and publication.fenced
    lifts = fencing.is_due_to_lift(snapshot, node, deferred=publication.deferred) and not fenced_raise
    waits = fencing.fence_problems(snapshot, fence, deferred=publication.deferred, settings=settings)
    found = plan.problems + restart.problems + waits + infeasible_resizes(snapshot, sizes, node)
    busy = fence or publication.deferred or plan.online.parts or plan.kubepods.writes
    settled = not (busy or publication.resources.changed_from(node.resources))
    sizes = replace(sizes, state=conclude(snapshot, sizes.state, found, settled=settled))
    # A unit's taint takes two writes, so the cordon stays until the raise has cleared the condition.
    keeps_cordon = fenced_raise and not sizes.lost and sizes.state.cordon == "ours" and node.unschedulable
    if keeps_cordon:
        plan = replace(plan, on_proof=(cordon_change(node, cordoned=False), *plan.on_proof))
    for_unplug = keeps_cordon or (bool(sizes.lost) and settings.on_unplug == "cordon")
    scheduling = plan_scheduling(node, sizes.state, fence=fence, lifting=lifts, for_unplug=for_unplug)
    response = respond(snapshot, sizes, publication.resources, settings)
    awaited = {
        "the kubelet has yet to see a raise": fence and not lifts,
        "a raise waits for its fence": publication.deferred,
        "the Node shows the whole machine while the kubelet starts": sizes.state.cap_lifted,
        "a shrink is being prepared": sizes.state.response and sizes.state.response.phase in _MAKING_ROOM,
        "pods that no longer fit have yet to be evicted": response.evict,
        str(sizes.unreported): sizes.unreported and not snapshot.kubelet.config.resizes_itself,
    }
    passing = (*plan.undone.passing, *(cause for cause, holds in awaited.items() if holds))
    plan = replace(
        plan,
        sizes=sizes,
        restart=restart,
        undone=replace(plan.undone, passing=passing),
        problems=found,
        fences=plan.fences or fence is not None,
        raise_due_at=fencing.raise_due_at(snapshot, fence, deferred=publication.deferred, settings=settings),
    )
    if publication.deferred:
        plan = replace(plan, skipped=(*plan.skipped, Skipped("node", "a raise waits for its fence")))
    timer = fencing.fence_timer(snapshot, fence, deferred=publication.deferred, settings=settings)
    cordoned = scheduling.state.cordon == "ours"
    plan = with_conditions(plan, snapshot, node, pods_fit=response.pods_fit, cordoned=cordoned, timer=timer)
    goal = Goal(
        online=plan.online,
        kubepods=plan.kubepods.writes,
        publication=publication,
        state=sizes.state,
        conditions=plan.conditions,
        scheduling=scheduling,
        fenced_raise=fenced_raise,
        lifts=lifts,
        evict=response.evict,
        for_shrink=for_shrink,
        restart=restart,
    )
    return replace(plan, steps=ordered_steps(goal, snapshot))
