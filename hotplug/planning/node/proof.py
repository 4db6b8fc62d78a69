"""Whether the kubelet has seen a raise. There are two proofs, and the first to come ends the fence.

A marker is exact, as its name is never used twice, but it comes only with the kubelet's next status write.
The witness answers at once, but with a value, and a value is not a version: after 4, 2 and 4 CPUs, a late
kubelet shows 4 from before the fall, and would then refuse a pod at 2. So the witness may prove a raise only
if every copy that the kubelet could still hold is smaller. That is decided as the raise is written.
"""

from hotplug.model.fence import Fence
from hotplug.model.node import Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.witness import witnessed


def is_proven(node: Node, fence: Fence, *, witness_agrees: bool = False) -> bool:
    return proven_by_marker(node, fence) or (witness_agrees and _stands_as_raised(node, fence))


def proven_by_marker(node: Node, fence: Fence) -> bool:
    """A kubelet of a later boot has read the Node afresh."""
    return fence.boot != node.boot or bool(fence.marker and fence.marker not in node.markers)


def kubelet_is_current(node: Node, *, witness_agrees: bool) -> bool:
    """Whether the kubelet's copy has the last change of the Node's figures.

    Every fall and every fenced raise leaves a marker, so one that stands is a write that the kubelet may not
    have seen. That the witness agrees covers the kubelet's own writes, and shows that the volume follows the
    Node and not some limit of the pod's.
    """
    state = node.current_state
    last_witnessed = state.fence.witnessed if state and state.fence else ""
    return witness_agrees and node.markers <= {last_witnessed}


def awaited_figures(node: Node, raised: NodeResources, *, witness_agrees: bool) -> NodeResources | None:
    """What the witness must show to prove a raise from `node`. None if only the marker can prove it."""
    figures = witnessed(raised)
    # A raise that joins one that the witness could prove only climbs further.
    joins = node.fence is not None and _stands_as_raised(node, node.fence)
    only_smaller_copies = joins or kubelet_is_current(node, witness_agrees=witness_agrees)
    return figures if only_smaller_copies and figures.offers_more_than(node.resources) else None


def _stands_as_raised(node: Node, fence: Fence) -> bool:
    """Whether the Node has the figures that the witness is to show, and no later write has moved them."""
    if fence.awaited is None or node.markers != {fence.marker}:
        return False
    return not fence.awaited.changed_from(node.resources)
