"""When a fence may go up, and when it comes down. Times are seconds since boot."""

import math
from enum import Enum, auto

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.fence import FENCE, VERSION, Fence, FenceHistory, FenceKind
from hotplug.model.node import Node, NodePatch, Problem, Reason
from hotplug.model.node_resources import NO_RESOURCES, NodeResources
from hotplug.model.settings import Settings
from hotplug.planning import problems
from hotplug.planning.node.conditions import conditions_to_write, pending_condition
from hotplug.planning.node.patches import next_marker, resource_changes, resources_patch
from hotplug.planning.node.proof import awaited_figures, is_proven, kubelet_is_current, proven_by_marker
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import Needs, PatchSpec, PatchStatus, Step, StepList

_CLOSED_SHARE = 1 / 5
_LEAD_IN_PERIODS = 0.15
"""Time to fence and raise before the kubelet's next status write. It must stay under the closed share."""
_USUAL_PERIOD = 10
_BACKOFF_IN_TIMEOUTS = (1, 2, 4)


class Permission(Enum):
    """Whether the Node may be raised."""

    NOW = auto()
    LATER = auto()
    """Only as far as the kubelet would raise it by itself."""
    AFTER_LIFT = auto()
    NEVER = auto()
    """No fence can be set."""


def next_fence_at(snapshot: NodeSnapshot, settings: Settings) -> float:
    """Commands and the autoscaler wait too, or one that kept asking could keep the Node closed."""
    last, intent = snapshot.state.fence if snapshot.state else None, snapshot.intent
    if last is None or intent.previewing:
        return snapshot.uptime
    # An uninstall's fence is the last one, and whoever asks after one failure may have mended its cause.
    if last.closed < intent.asked_at and (intent.uninstalling or last.failures == 1):
        return snapshot.uptime
    if last.failures:
        return last.opened + settings.fence_timeout * _BACKOFF_IN_TIMEOUTS[: last.failures][-1]
    # A Node that has been open for long may be closed for a fifth of the timeout before any raise waits.
    affordable = last.repaid - settings.fence_timeout
    node = snapshot.own_node
    if last.witnessed or (node and kubelet_is_current(node, witness_agrees=snapshot.witness_agrees)):
        return max(snapshot.uptime, affordable)
    # A marker's proof gives the phase of the kubelet's status writes. A fence that goes up just before the
    # next one gets its proof as soon as one set now would, and keeps the Node closed for only a moment.
    period = snapshot.kubelet.config.status_period
    lead = _LEAD_IN_PERIODS * period
    # One that only just missed a write would stand for a whole period. Half the lead allows for a late pass.
    reachable = max(snapshot.uptime + lead / 2, affordable + lead)
    write = last.opened + period * max(1, math.ceil((reachable - last.opened) / period))
    return min(last.repaid, max(snapshot.uptime, write - lead))


def permission_to_raise(snapshot: NodeSnapshot, node: Node, settings: Settings) -> Permission:
    if settings.fence and (snapshot.failed(PatchSpec) or snapshot.may_taint is False):
        return Permission.NEVER
    if fence := node.fence:
        if (
            is_proven(node, fence, witness_agrees=snapshot.witness_agrees)
            or snapshot.uptime >= fence.deadline
        ):
            return Permission.AFTER_LIFT
        # Each raise needs a new proof, so a size that keeps moving could keep one fence up for ever.
        return Permission.NOW if snapshot.uptime < fence.joinable_until else Permission.LATER
    if not settings.fence:
        return Permission.NOW
    urgent = snapshot.state is not None and snapshot.state.cap_lifted
    return (
        Permission.NOW if urgent or snapshot.uptime >= next_fence_at(snapshot, settings) else Permission.LATER
    )


def new_fence(snapshot: NodeSnapshot, settings: Settings) -> Fence:
    kind: FenceKind = "cordon" if settings.fence == "cordon" else "taint"
    # A kubelet that is set to write less often gets that much longer, or no fence might ever meet a write.
    timeout = settings.fence_timeout + 2 * max(0, snapshot.kubelet.config.status_period - _USUAL_PERIOD)
    return Fence(
        version=VERSION, boot=snapshot.machine.boot, kind=kind, since=snapshot.uptime, timeout=timeout
    )


def standing_fence(snapshot: NodeSnapshot, node: Node) -> Fence | None:
    """A raise is not taken back from a later kubelet, which reads the Node afresh."""
    if node.fence and snapshot.state and snapshot.state.kubelet != snapshot.kubelet.process:
        return structs.replace(node.fence, before=None, kubelet_reported=None)
    return node.fence


def with_raise(
    fence: Fence,
    node: Node,
    raised: NodeResources,
    held_against: NodeResources | None,
    *,
    witness_agrees: bool,
) -> Fence:
    """The record of a raise from what `node` shows."""
    undoable = held_against is not None and bool(fence.before or not fence.marker)
    # A figure that a crossing write has knocked down is no loss: running pods may depend on it.
    shown = node.resources.at_least(node.hold.target) if node.hold else node.resources
    return structs.replace(
        fence,
        marker=next_marker(node),
        # The kubelet's copy may be any since the fence went up, so only the lowest figures are safe.
        before=shown.at_most(fence.before or NO_RESOURCES) if undoable else None,
        kubelet_reported=held_against if undoable else None,
        awaited=awaited_figures(node, raised, witness_agrees=witness_agrees),
    )


def is_over(node: Node, uptime: float, *, witness_agrees: bool = False) -> bool:
    """Whether what is left of a fence can go, unless this pass raises the Node behind it."""
    fence = node.fence
    if fence is None:
        return node.has_fence_taint
    return (
        not fence.marker or is_proven(node, fence, witness_agrees=witness_agrees) or uptime >= fence.deadline
    )


def is_due_to_lift(snapshot: NodeSnapshot, node: Node, *, deferred: bool) -> bool:
    if node.fence and not snapshot.kubelet.process:
        return True  # with no kubelet there is no late watch: the next one reads the Node afresh
    if deferred and snapshot.failed(PatchSpec) and _is_retrying(node, snapshot.uptime):
        return False
    return is_over(node, snapshot.uptime, witness_agrees=snapshot.witness_agrees)


def _is_retrying(node: Node, uptime: float) -> bool:
    """A taint or a raise that has failed is tried again under the same record, so that nothing flaps."""
    fence = node.fence
    return bool(fence and not fence.marker and not is_proven(node, fence) and uptime < fence.joinable_until)


def plan_lift(node: Node, *, now: float, uptime: float, abandon: bool) -> tuple[Step, ...]:
    """For when there is no snapshot. To `abandon` a fence is to wait no longer for its proof."""
    steps, fence = StepList(node), node.fence
    if not node.fence_kind or not (abandon or (is_over(node, uptime) and not _is_retrying(node, uptime))):
        return ()
    # No pass may follow to say how it ended.
    unproven = bool(fence and not is_proven(node, fence) and (fence.before or not fence.marker))
    needs: Needs = ()
    if unproven or node.pending_reason == Reason.FENCED:
        wanted = pending_condition([problems.raise_unconfirmed()] if unproven else [])
        needs = steps.add(PatchStatus(NodePatch(conditions=conditions_to_write(node, [wanted], now))))
    add_lift(steps, uptime, needs)
    return tuple(steps.steps)


def plan_witnessed_lift(node: Node, uptime: float) -> tuple[Step, ...]:
    """For a Node that the witness agrees with. The conditions are left to the next pass."""
    steps = StepList(node)
    if node.fence and is_proven(node, node.fence, witness_agrees=True):
        add_lift(steps, uptime, (), witness_agrees=True)
    return tuple(steps.steps)


def add_lift(steps: StepList, uptime: float, needs: Needs, *, witness_agrees: bool = False) -> None:
    """Open the Node; without proof, take the raise back first. It needs nothing but the Node."""
    node, fence = steps.node, steps.node.fence
    proven = fence is not None and is_proven(node, fence, witness_agrees=witness_agrees)
    if fence and fence.before and fence.kubelet_reported and not proven:
        resources = node.resources.at_most(fence.before)
        reported = node.resources | fence.kubelet_reported.only(node.resources)
        patch = resources_patch(node, resources, held_against=reported, annotations={})
        needs = steps.add(PatchStatus(patch), needs=needs, changes=resource_changes(node, resources))
    annotations: dict[str, str | None] = {FENCE: None}
    if fence and fence.boot == node.boot and (state := node.current_state):
        history = _history(state.fence, fence, proven, uptime)
        if proven and not proven_by_marker(node, fence):
            history = structs.replace(history, witnessed=fence.marker)
        annotations |= node.state_annotation(structs.replace(state, fence=history))
    patch = NodePatch(
        annotations=annotations,
        unschedulable=False if node.cordon_owner == "fence" else None,
        taints=node.taints_without_fence,
    )
    steps.add(PatchSpec(patch), needs=needs, changes=(lift_change(node, node.fence_kind),), ends_pass=True)


def lift_change(node: Node, kind: FenceKind | None) -> Change:
    return Change("node", node.name, "fence", kind or "none", "none")


def _history(last: FenceHistory | None, fence: Fence, proven: bool, uptime: float) -> FenceHistory:
    stood = min(uptime, fence.deadline) - fence.since
    failures = last.failures if last else 0
    if proven:
        failures = 0
    elif uptime >= (fence.deadline if fence.marker else fence.joinable_until):
        failures += 1
    # A failed fence has its own backoff, and must not hold up the raises that follow a recovery.
    owed = max(last.repaid if last else 0, uptime - stood) + stood / _CLOSED_SHARE
    return FenceHistory(
        closed=fence.since, opened=uptime, repaid=uptime if failures else owed, failures=failures
    )


def fence_problems(
    snapshot: NodeSnapshot, fence: Fence | None, *, deferred: bool, settings: Settings
) -> tuple[Problem, ...]:
    """`fence` is the one that stands after this pass."""
    last = snapshot.state.fence if snapshot.state else None
    failures = last.failures if last else 0
    if deferred and snapshot.may_taint is False:
        return (problems.cannot_taint(),)
    if fence:
        slow = failures or snapshot.uptime >= fence.joinable_until
        return (problems.fenced(fence.kind),) if slow else ()
    if deferred and failures:
        return (problems.raise_unconfirmed(),)
    # Any shorter wait is for the kubelet's next status write, which the raise could not have done without.
    in_debt = last and last.repaid - settings.fence_timeout > snapshot.uptime + settings.fence_timeout / 3
    shown = snapshot.node and snapshot.node.pending_reason == Reason.RAISE_DEFERRED
    return (problems.raise_deferred(),) if deferred and (in_debt or shown) else ()


def raise_due_at(snapshot: NodeSnapshot, fence: Fence | None, *, deferred: bool, settings: Settings) -> float:
    """The uptime at which a raise that only waits its turn goes ahead. Infinite if there is no such raise."""
    last = snapshot.state.fence if snapshot.state else None
    waits = deferred and not fence and not (last and last.failures)
    due = next_fence_at(snapshot, settings) if waits else math.inf
    return due if due > snapshot.uptime else math.inf


def fence_timer(snapshot: NodeSnapshot, fence: Fence | None, *, deferred: bool, settings: Settings) -> float:
    """Seconds until the clock alone changes the plan."""
    times = [fence.joinable_until, fence.deadline] if fence else []
    if deferred and not fence:
        times.append(next_fence_at(snapshot, settings))
    return min((each - snapshot.uptime for each in times if each > snapshot.uptime), default=math.inf)
