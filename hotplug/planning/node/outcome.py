"""A pass's plan, with the conditions that report it and the time at which it falls due again."""

from dataclasses import dataclass, field, replace

from hotplug.model.changes import Change, Skipped
from hotplug.model.node import HEARTBEAT, PENDING, Condition, Node, Problem
from hotplug.model.state import State
from hotplug.planning.node.conditions import (
    conditions_to_write,
    pending_condition,
    unplug_condition,
)
from hotplug.planning.node.undone import Undone, with_undone
from hotplug.planning.restarts.plan import RestartPlan
from hotplug.planning.shrinking.finish import wrong_dimm
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.kubepods import KubepodsPlan
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import (
    BringOnline,
    Evict,
    Step,
)

_LOOK_AGAIN = 1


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
    raise_due_at: float = float("inf")
    """The uptime at which a raise that waits its turn goes ahead."""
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


def with_conditions(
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


def with_raised_conditions(plan: NodePlan, snapshot: NodeSnapshot) -> NodePlan:
    """The conditions of a pass that cannot write the Node, for the metrics. It can only raise them."""
    found = with_undone(plan.problems, plan.undone, snapshot)
    both = (pending_condition(found), unplug_condition(plan.sizes.lost, pods_fit=None, cordoned=False))
    return replace(plan, problems=found, conditions=tuple(each for each in both if each.active))


def _deadline(state: State, snapshot: NodeSnapshot) -> float:
    if state.response and not state.response.done:  # a phase that has just been reached need not wait
        stored = snapshot.node.state if snapshot.node else None
        return snapshot.now + (_LOOK_AGAIN if stored and stored.response == state.response else 0)
    if state.cap_lifted:
        return snapshot.now + _LOOK_AGAIN
    return state.shrink.deadline if state.shrink and state.shrink.deadline > snapshot.now else float("inf")
