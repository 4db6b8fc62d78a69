"""The order of a pass's steps, on which the safety of pods depends."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hotplug.model.changes import Change
from hotplug.model.fence import FENCE
from hotplug.model.node import UNPLUGGED, Condition, Event
from hotplug.model.node_resources import NodeResources
from hotplug.model.pod import Pod
from hotplug.model.state import State
from hotplug.model.stored import encode
from hotplug.planning.node.conditions import conditions_to_write
from hotplug.planning.node.fence import add_lift, with_raise
from hotplug.planning.node.patches import resource_changes, resources_patch
from hotplug.planning.node.publish import Publication
from hotplug.planning.node.scheduling import Scheduling
from hotplug.planning.restarts.plan import RestartPlan
from hotplug.planning.sizes.kubepods import kubepods_changes
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import (
    BringOnline,
    Evict,
    Needs,
    PatchSpec,
    PatchStatus,
    RestartKubelet,
    SetKubepods,
    Step,
    StepList,
    TakeOffline,
)


@dataclass(frozen=True, kw_only=True, slots=True)
class Goal:
    """Everything that a pass should bring about."""

    online: BringOnline
    kubepods: tuple[SetKubepods, ...]
    publication: Publication
    state: State
    conditions: tuple[Condition, ...]
    scheduling: Scheduling
    fenced_raise: bool
    lifts: bool
    evict: tuple[Pod, ...]
    for_shrink: tuple[Evict | TakeOffline, ...]
    restart: RestartPlan


def ordered_steps(goal: Goal, snapshot: NodeSnapshot) -> tuple[Step, ...]:
    """A loss goes: Node, kubepods, evictions. A growth goes: kubepods, fence, raise, and on proof, lift."""
    steps, resources = StepList(snapshot.node), goal.publication.resources
    scheduling = PatchSpec(goal.scheduling.patch)
    if not snapshot.failed(BringOnline):
        _add_online(steps, goal.online)

    lowered: Needs = ()
    if steps.node.resources.above(resources):
        lowered = _add_status(steps, goal, snapshot, resources.at_most(steps.node.resources), goal.state)
    ready = lowered + _add_kubepods(steps, snapshot, goal.kubepods, lowered, retry=False)
    if goal.fenced_raise:
        fenced = steps.add(scheduling, needs=ready, changes=goal.scheduling.changes)
        published = _add_status(steps, goal, snapshot, resources, goal.scheduling.state, fenced, raising=True)
    else:
        # A cordon's owner is recorded with the cordon, and not before.
        state = goal.state if scheduling.patch else goal.scheduling.state
        published = _add_status(steps, goal, snapshot, resources, state, ready)
        cordoned = steps.add(scheduling, needs=published, changes=goal.scheduling.changes)
        if goal.lifts:
            add_lift(steps, snapshot.uptime, cordoned, witness_agrees=snapshot.witness_agrees)

    evicted = published
    for pod in goal.evict:  # the least important first, so that a refusal spares those behind it
        change = Change("pod", pod.label, "phase", "running", "evicted")
        event = Event(
            UNPLUGGED, f"Evicted {pod.label}, which no longer fits.{pod.loss_note}", warning=True, always=True
        )
        evicted = steps.add(Evict(pod, event), needs=evicted, changes=(change,))
    for action in goal.for_shrink:
        steps.add(action, needs=published)
    if goal.restart.start and snapshot.kubelet.unit:
        restart = RestartKubelet(snapshot.kubelet.unit, goal.restart.start)
        steps.add(restart, needs=published, changes=goal.restart.changes)

    # What failed in the last pass comes last, where it holds nothing up.
    _add_kubepods(steps, snapshot, goal.kubepods, lowered, retry=True)
    if snapshot.failed(BringOnline):
        _add_online(steps, goal.online)
    return tuple(steps.steps)


def host_steps(
    snapshot: NodeSnapshot, online: BringOnline, kubepods: tuple[SetKubepods, ...]
) -> tuple[Step, ...]:
    """Those that need no Node."""
    steps = StepList(None)
    _add_online(steps, online)
    for retry in (False, True):
        _add_kubepods(steps, snapshot, kubepods, (), retry=retry)
    return tuple(steps.steps)


def _add_online(steps: StepList, online: BringOnline) -> None:
    if online.parts:
        change = Change("machine", str(online.parts), "state", "offline", "online")
        steps.add(online, changes=(change,), ends_pass=True)


def _add_kubepods(
    steps: StepList, snapshot: NodeSnapshot, writes: Iterable[SetKubepods], lowered: Needs, *, retry: bool
) -> Needs:
    added: Needs = ()
    for write in writes:
        if (write.resource in snapshot.blocked) == retry:
            needs = lowered if write.tightens else ()
            added += steps.add(write, needs=needs, changes=kubepods_changes(snapshot.kubepods, write))
    return added


def _add_status(
    steps: StepList,
    goal: Goal,
    snapshot: NodeSnapshot,
    resources: NodeResources,
    state: State,
    needs: Needs = (),
    *,
    raising: bool = False,
) -> Needs:
    node, held_against = steps.node, goal.publication.held_against
    annotations = node.state_annotation(state)
    if raising and node.fence:
        record = with_raise(node.fence, node, resources, held_against, witness_agrees=snapshot.witness_agrees)
        annotations[FENCE] = encode(record)
    patch = resources_patch(
        node, resources, held_against=held_against, annotations=annotations, marked=raising
    )
    patch = replace(patch, conditions=conditions_to_write(node, goal.conditions, snapshot.now))
    return steps.add(PatchStatus(patch), needs=needs, changes=resource_changes(node, resources))
