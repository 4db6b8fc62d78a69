"""The plan for a paused node."""

from dataclasses import replace

from msgspec import structs

from hotplug.model.changes import Skipped
from hotplug.model.node import NodePatch
from hotplug.model.settings import Settings
from hotplug.planning import problems
from hotplug.planning.node import fence as fencing
from hotplug.planning.node.conditions import (
    conditions_to_write,
)
from hotplug.planning.node.order import host_steps
from hotplug.planning.node.outcome import NodePlan, with_conditions
from hotplug.planning.node.patches import resource_changes
from hotplug.planning.node.publish import plan_publication
from hotplug.planning.node.requests import conclude
from hotplug.planning.node.scheduling import plan_scheduling
from hotplug.planning.node.unplug import respond
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import (
    PatchSpec,
    PatchStatus,
    StepList,
)


def plan_paused(plan: NodePlan, snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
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
    if waiting:
        plan = replace(plan, problems=(*plan.problems, problems.paused(node)))
    state = conclude(snapshot, state, plan.problems, settled=True)
    plan = replace(
        plan, sizes=replace(plan.sizes, state=structs.replace(plan.sizes.state, response=state.response))
    )
    fit = respond(snapshot, plan.sizes, node.resources, settings).pods_fit
    timer = fencing.fence_timer(snapshot, node.fence, deferred=False, settings=settings)
    plan = with_conditions(
        plan, snapshot, node, pods_fit=fit, cordoned=node.cordon_owner == "unplug", timer=timer
    )
    steps = StepList(node)
    report = NodePatch(
        annotations=node.state_annotation(state),
        conditions=conditions_to_write(node, plan.conditions, snapshot.now),
    )
    reported = steps.add(PatchStatus(report))
    if fencing.is_over(node, snapshot.uptime, witness_agrees=snapshot.witness_agrees):
        fencing.add_lift(steps, snapshot.uptime, reported, witness_agrees=snapshot.witness_agrees)
    elif node.fence:
        closed = plan_scheduling(node, state, fence=node.fence, lifting=False, for_unplug=bool(state.cordon))
        steps.add(PatchSpec(closed.patch), needs=reported)
    return replace(plan, steps=tuple(steps.steps))
