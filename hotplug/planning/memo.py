"""What the machine keeps of its Node, for when the API server is away or an annotation is lost."""

from msgspec import structs

from hotplug.model.node import Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.state import Known, Memo
from hotplug.planning.observation import Observation


def next_memo(
    seen: Observation, stale: NodeResources | None, node: Node, coming: NodeResources | None
) -> Memo:
    """`coming` is what a patch is about to make of the figures, or may have."""
    memo = seen.memo
    if node.state and node.state.boot == seen.machine.boot:
        memo = structs.replace(
            memo, state=node.state, paused=node.paused, resource_version=node.resource_version
        )
    if stale and seen.kubelet.process:
        shown = tuple(each for each in (node.figures, coming) if each)
        memo = structs.replace(memo, report=Known(kubelet=seen.kubelet.process, stale=stale, shown=shown))
    return memo
