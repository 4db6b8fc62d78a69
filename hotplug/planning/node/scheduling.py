"""Closing the Node to the scheduler. A fence, an unplug and an operator share one cordon, with one owner."""

from dataclasses import dataclass, replace
from typing import Literal

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.fence import FENCE, Fence
from hotplug.model.node import FENCE_TAINT, Node, NodePatch
from hotplug.model.state import State
from hotplug.model.stored import encode


@dataclass(frozen=True, slots=True)
class Scheduling:
    patch: NodePatch
    """A cordon and the record of its owner are one write."""
    state: State
    changes: tuple[Change, ...]


def plan_scheduling(
    node: Node, state: State, *, fence: Fence | None, lifting: bool, for_unplug: bool
) -> Scheduling:
    """Unless it is `lifting`, a fence that someone has opened is closed again."""
    ours = node.unschedulable and not node.cordoned_by_other
    ours &= state.cordon == "ours" or node.cordon_owner == "fence"
    theirs = node.unschedulable and not ours
    claim: Literal["ours", "overridden"] | None = None
    if for_unplug and state.cordon:
        claim = state.cordon if ours else "overridden"  # someone has lifted it, so it is not set again
    elif for_unplug and not theirs:
        claim = "ours"
    by_cordon = fence is not None and fence.kind == "cordon" and (ours or not lifting)
    cordoned = theirs or by_cordon or claim == "ours"
    annotations, changes = {}, []
    if fence:
        owned = structs.replace(fence, owns_cordon=by_cordon and not theirs and claim != "ours")
        annotations = {FENCE: encode(owned)} if owned != node.fence else {}
        if not node.fence:
            changes.append(Change("node", node.name, "fence", "none", fence.kind))
    if cordoned != node.unschedulable and "ours" in (claim, state.cordon):
        changes.append(cordon_change(node, cordoned=cordoned))
    by_taint = fence is not None and fence.kind == "taint" and not lifting
    patch = NodePatch(
        annotations=annotations,
        unschedulable=cordoned if cordoned != node.unschedulable else None,
        taints=(*node.taints, FENCE_TAINT) if by_taint and not node.has_fence_taint else None,
    )
    state = structs.replace(state, cordon=claim)
    if patch:
        patch = replace(patch, annotations=annotations | node.state_annotation(state))
    return Scheduling(patch, state, tuple(changes))


def cordon_change(node: Node, *, cordoned: bool) -> Change:
    return Change("node", node.name, "unschedulable", str(node.unschedulable).lower(), str(cordoned).lower())
