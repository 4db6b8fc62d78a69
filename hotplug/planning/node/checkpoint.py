"""What the machine keeps of its Node, for when the API server is away or an annotation is lost."""

from msgspec import structs

from hotplug.model.node import Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.state import KubeletReport, NodeCheckpoint
from hotplug.planning.snapshot import NodeSnapshot


def next_checkpoint(
    snapshot: NodeSnapshot, kubelet_reported: NodeResources | None, node: Node, coming: NodeResources | None
) -> NodeCheckpoint:
    """`coming` is what a patch is about to make of the figures, or may have."""
    checkpoint = snapshot.checkpoint
    if node.state and node.state.boot == snapshot.machine.boot:
        checkpoint = structs.replace(
            checkpoint, state=node.state, paused=node.paused, resource_version=node.resource_version
        )
    if kubelet_reported and snapshot.kubelet.process:
        shown: tuple[NodeResources, ...] = (node.resources,)
        if node.fence and node.fence.before:  # a stopping daemon takes the raise back with no further pass
            shown += (node.resources.at_most(node.fence.before), node.resources)
        if coming:
            shown += (coming,)
        checkpoint = structs.replace(
            checkpoint,
            report=KubeletReport(
                kubelet=snapshot.kubelet.process, kubelet_reported=kubelet_reported, shown=shown
            ),
        )
    return checkpoint
