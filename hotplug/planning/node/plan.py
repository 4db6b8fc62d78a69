"""The plan for the machine: what should change, and why some of it cannot. `order` makes steps of it."""

from dataclasses import dataclass, field, replace

from msgspec import structs

from hotplug.model.changes import Change, Skipped
from hotplug.model.hold import Hold
from hotplug.model.idset import NONE
from hotplug.model.machine import Parts
from hotplug.model.node import HEARTBEAT, PENDING, Condition, Node, NodePatch, Problem
from hotplug.model.settings import Settings
from hotplug.model.state import State
from hotplug.planning import problems
from hotplug.planning.node import fence as fencing
from hotplug.planning.node.conditions import (
    conditions_to_write,
    pending_condition,
    plan_report,
    unplug_condition,
)
from hotplug.planning.node.order import Goal, host_steps, ordered_steps
from hotplug.planning.node.patches import resource_changes
from hotplug.planning.node.publish import Publication, plan_publication
from hotplug.planning.node.requests import conclude, take_request, with_changes
from hotplug.planning.node.scheduling import plan_scheduling
from hotplug.planning.node.undone import Undone, infeasible_resizes, with_undone
from hotplug.planning.node.unplug import respond, would_be_refused
from hotplug.planning.restarts.plan import RestartPlan, plan_restart
from hotplug.planning.shrinking.finish import wrong_dimm
from hotplug.planning.sizes.assessment import Assessment, assess
from hotplug.planning.sizes.kubepods import KubepodsPlan, plan_kubepods
from hotplug.planning.sizes.state import to_restore
from hotplug.planning.snapshot import NodeSnapshot, is_paused
from hotplug.planning.steps import (
    BringOnline,
    Evict,
    PatchSpec,
    PatchStatus,
    SetZone,
    Step,
    StepList,
    TakeOffline,
)

_LOOK_AGAIN = 1
_SELF_RESIZING = "this kubelet resizes the node itself"


@dataclass(frozen=True, kw_only=True, slots=True)
class NodePlan:
    sizes: Assessment
    online: BringOnline
    kubepods: KubepodsPlan
    steps: tuple[Step, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    problems: tuple[Problem, ...] = ()
    conditions: tuple[Condition, ...] = ()
    undone: Undone = field(default_factory=Undone)
    restart: RestartPlan = field(default_factory=RestartPlan)
    node_left_alone: str = ""
    """Why the Node's size is not being followed."""
    fences: bool = False
    """A fence stands, or is about to."""
    on_proof: tuple[Change, ...] = ()
    """What a later pass will do about the fence that this one sets."""
    requeue_at: float | None = None
    """When the clock alone will change this plan."""

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change for step in self.steps for change in step.changes)

    @property
    def answering(self) -> bool:
        """Whether a request is being carried out."""
        return bool(self.sizes.state.response and not self.sizes.state.response.done)

    @property
    def unfinished(self) -> bool:
        """Whether something that sends no signal could let a later pass do more."""
        evicts = any(isinstance(step.action, Evict) for step in self.steps)
        return bool(self.skipped or self.problems or evicts)


def dry_runs_needed(snapshot: NodeSnapshot, settings: Settings) -> tuple[Hold | None, bool]:
    """What a snapshot must try on the API server: a hold, and whether to try a taint."""
    node, snapshot = snapshot.own_node, take_request(snapshot, settings).snapshot
    if node is None or _is_paused(snapshot):
        return None, False
    publication = plan_publication(snapshot, node, assess(snapshot, settings), settings)
    return publication.unproven_hold(node), publication.needs_new_fence(node)


def plan_node(snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
    plan = _plan_size(snapshot, settings)
    return replace(plan, steps=plan.steps + _zone_steps(snapshot, settings))


def _zone_steps(snapshot: NodeSnapshot, settings: Settings) -> tuple[Step, ...]:
    """A kernel that brings new memory online gets there first, so it must be the one to choose the zone."""
    now, wanted = snapshot.auto_onlining, settings.memory_zone
    if wanted in ("online", now) or now == "offline" or _is_paused(snapshot) or snapshot.intent.uninstalling:
        return ()
    return (Step(SetZone(wanted), changes=(Change("machine", "new memory", "zone", now, wanted),)),)


def _plan_size(snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
    request = take_request(snapshot, settings)
    snapshot = request.snapshot
    if request.what_if:
        snapshot = with_changes(snapshot, _plan_size(request.what_if, settings).changes)
    if snapshot.intent.online:
        settings = structs.replace(settings, online_cpus=True, online_memory=True)
    if snapshot.intent.uninstalling:
        settings = structs.replace(
            settings, online_cpus=False, online_memory=False, on_unplug="report", restart_kubelet=False
        )
    plan, node = _plan_host(snapshot, settings), snapshot.own_node
    if _is_paused(snapshot):
        return _plan_paused(plan, snapshot, settings)
    if node is None:
        reason = "the kubelet has not written it since boot" if snapshot.node else "it cannot be read"
        return _with_pending(_without_node(plan, snapshot, reason), snapshot)
    publication = plan_publication(snapshot, node, plan.sizes, settings)
    if (publication.unproven_hold(node) and snapshot.holdable is None) or (
        publication.needs_new_fence(node) and snapshot.fence_kind is None
    ):
        return _without_dry_run(plan, snapshot, node)
    if snapshot.kubelet.config.resizes_itself:
        plan = _leaving_node(plan, _SELF_RESIZING)
    return _plan_resources(plan, snapshot, node, publication, request.actions, settings)


def _is_paused(snapshot: NodeSnapshot) -> bool:
    return is_paused(snapshot.node, snapshot.checkpoint) and not snapshot.intent.uninstalling


def _plan_host(snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
    sizes = assess(snapshot, settings)
    arrivals, shrink = snapshot.offline - sizes.state.known_parts, sizes.state.shrink
    allowed = Parts(
        arrivals.cpus if settings.online_cpus else NONE, arrivals.blocks if settings.online_memory else NONE
    )
    found = (
        *snapshot.problems,
        *(
            problems.step_failed(each)
            for each in snapshot.failures
            if not isinstance(each.action, Evict | TakeOffline)
        ),
    )
    if (waiting := arrivals - allowed) and snapshot.steady.arrivals:
        found += (problems.offline_arrivals(waiting),)
    if snapshot.intent.online == "all":
        allowed |= snapshot.offline - (shrink.offlined if shrink else Parts())
    if asleep := sizes.state.offline_at_start - allowed.blocks:
        found += (problems.offline_at_start(asleep, sizes.state.block_size),)
    if (failing := would_be_refused(snapshot, sizes)) is not None:
        sizes = replace(sizes, state=structs.replace(sizes.state, refused_pods=len(failing)))
        found += (problems.pods_do_not_fit(failing),) * bool(failing)
    passing = (*snapshot.errors, *["parts have just arrived offline"] * bool(waiting))
    parts, kubepods = allowed | to_restore(snapshot, shrink), plan_kubepods(snapshot, sizes)
    return NodePlan(
        sizes=sizes,
        online=BringOnline(parts, settings.memory_zone, shrink.movable if shrink else NONE),
        kubepods=kubepods,
        skipped=kubepods.skipped,
        problems=found,
        undone=Undone(skipped=kubepods.skipped, passing=passing, moving=not snapshot.steady.size),
        fences=bool(snapshot.own_node and snapshot.own_node.fence_kind),
    )


def _leaving_node(plan: NodePlan, reason: str) -> NodePlan:
    return replace(plan, node_left_alone=reason, skipped=(*plan.skipped, Skipped("node", reason)))


def _without_node(plan: NodePlan, snapshot: NodeSnapshot, reason: str) -> NodePlan:
    """kubepods is tightened only behind a lowered Node, so here it is only loosened."""
    loosening = tuple(write for write in plan.kubepods.writes if not write.tightens)
    undone = replace(plan.undone, passing=(f"the Node is left alone, as {reason}", *plan.undone.passing))
    return replace(
        _leaving_node(plan, reason), steps=host_steps(snapshot, plan.online, loosening), undone=undone
    )


def _with_pending(plan: NodePlan, snapshot: NodeSnapshot) -> NodePlan:
    """The conditions of a pass that cannot write the Node, for the metrics. It can only raise them."""
    found = with_undone(plan.problems, plan.undone, snapshot)
    both = (pending_condition(found), unplug_condition(plan.sizes.lost, pods_fit=None, cordoned=False))
    return replace(plan, problems=found, conditions=tuple(each for each in both if each.active))


def _without_dry_run(plan: NodePlan, snapshot: NodeSnapshot, node: Node) -> NodePlan:
    """The figures stay as they are, but the condition may still be written."""
    plan = _without_node(plan, snapshot, "the API server did not answer a dry run")
    plan = _with_pending(plan, snapshot)
    return replace(plan, steps=plan.steps + plan_report(node, plan.problems, snapshot.now))


def _plan_paused(plan: NodePlan, snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
    """Only report, and see a standing fence out. The hold, and whose it is, stay as they are."""
    node = snapshot.own_node
    waiting = [c for step in host_steps(snapshot, plan.online, plan.kubepods.writes) for c in step.changes]
    if node:
        publication = plan_publication(snapshot, node, plan.sizes, structs.replace(settings, fence=False))
        waiting += resource_changes(node, publication.resources)
    skipped = tuple(Skipped(c.name, f"paused: {c.field} {c.current} → {c.desired}") for c in waiting)
    plan = replace(plan, skipped=skipped or (Skipped("node", "paused"),), node_left_alone="paused")
    if node is None:
        return plan
    state = plan.sizes.state
    if snapshot.state:
        state = structs.replace(state, kubelet=snapshot.state.kubelet, shrink=snapshot.state.shrink)
    plan = replace(plan, problems=plan.problems + (problems.paused(node),) * bool(waiting))
    state = conclude(snapshot, state, plan.problems, settled=True)
    plan = replace(
        plan, sizes=replace(plan.sizes, state=structs.replace(plan.sizes.state, response=state.response))
    )
    fit = respond(snapshot, plan.sizes, node.resources, settings).pods_fit
    timer = fencing.fence_timer(snapshot, node.fence, deferred=False, settings=settings)
    plan = _with_conditions(
        plan, snapshot, node, pods_fit=fit, cordoned=node.cordon_owner == "unplug", timer=timer
    )
    steps = StepList(node)
    report = NodePatch(
        annotations=node.state_annotation(state),
        conditions=conditions_to_write(node, plan.conditions, snapshot.now),
    )
    reported = steps.add(PatchStatus(report))
    if fencing.is_over(node, snapshot.uptime):
        fencing.add_lift(steps, snapshot.uptime, reported)
    elif node.fence:
        closed = plan_scheduling(node, state, fence=node.fence, lifting=False, for_unplug=bool(state.cordon))
        steps.add(PatchSpec(closed.patch), needs=reported)
    return replace(plan, steps=tuple(steps.steps))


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
    if snapshot.fence_kind and publication.needs_new_fence(node):
        fence = fencing.new_fence(snapshot, snapshot.fence_kind, settings)
        plan = replace(plan, on_proof=(fencing.lift_change(node, fence.kind),))
    if sizes.state.fence and sizes.state.fence.failures and not (fence or publication.deferred):
        sizes = replace(sizes, state=structs.replace(sizes.state, fence=None))  # nothing is left to try again
    fenced_raise = raises and publication.fenced
    # With no kubelet there is no late watch: the next one reads the Node afresh.
    over = fencing.is_over(node, snapshot.uptime) or bool(fence and not snapshot.kubelet.process)
    lifts = over and not fenced_raise
    waits = fencing.fence_problems(snapshot, fence, deferred=publication.deferred, settings=settings)
    found = plan.problems + restart.problems + waits + infeasible_resizes(snapshot, sizes, node)
    busy = fence or publication.deferred or plan.online.parts or plan.kubepods.writes
    settled = not (busy or publication.resources.changed_from(node.resources))
    sizes = replace(sizes, state=conclude(snapshot, sizes.state, found, settled=settled))
    for_unplug = bool(sizes.lost) and settings.on_unplug == "cordon"
    scheduling = plan_scheduling(node, sizes.state, fence=fence, lifting=lifts, for_unplug=for_unplug)
    response = respond(snapshot, sizes, publication.resources, settings)
    awaited = {
        "the kubelet has yet to see a raise": fence and not lifts,
        "a raise waits for its fence": publication.deferred,
        "the cap is lifted while the kubelet starts": sizes.state.cap_lifted,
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
        skipped=plan.skipped + (Skipped("node", "a raise waits for its fence"),) * publication.deferred,
        fences=plan.fences or fence is not None,
    )
    timer = fencing.fence_timer(snapshot, fence, deferred=publication.deferred, settings=settings)
    cordoned = scheduling.state.cordon == "ours"
    plan = _with_conditions(plan, snapshot, node, pods_fit=response.pods_fit, cordoned=cordoned, timer=timer)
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


def _with_conditions(
    plan: NodePlan, snapshot: NodeSnapshot, node: Node, *, pods_fit: bool | None, cordoned: bool, timer: float
) -> NodePlan:
    plan = replace(plan, problems=with_undone(plan.problems, plan.undone, snapshot))
    wrong = wrong_dimm(snapshot, plan.sizes.state.shrink) if plan.sizes.lost.memory else ""
    unplugged = unplug_condition(plan.sizes.lost, pods_fit=pods_fit, cordoned=cordoned, cause=wrong)
    wanted = (pending_condition(plan.problems, plan.sizes.state.shrink), unplugged)
    beat = (
        snapshot.now
        if conditions_to_write(node, wanted, snapshot.now)
        else node.conditions[PENDING].heartbeat
    )
    requeue_at = min(
        beat + HEARTBEAT, _deadline(plan.sizes.state, snapshot), plan.restart.requeue_at, snapshot.now + timer
    )
    return replace(plan, conditions=wanted, requeue_at=requeue_at)


def _deadline(state: State, snapshot: NodeSnapshot) -> float:
    if state.response and not state.response.done:  # a phase that has just been reached need not wait
        stored = snapshot.node.state if snapshot.node else None
        return snapshot.now + _LOOK_AGAIN * bool(stored and stored.response == state.response)
    if state.cap_lifted:
        return snapshot.now + _LOOK_AGAIN
    return state.shrink.deadline if state.shrink and state.shrink.deadline > snapshot.now else float("inf")
