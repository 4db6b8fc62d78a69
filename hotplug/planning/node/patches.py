"""The write that puts figures on the Node, with the hold and the marker that keep them there."""

from collections.abc import Mapping

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.fence import MARKER_PREFIX
from hotplug.model.hold import Hold, hold_patch
from hotplug.model.node import Node, NodePatch
from hotplug.model.node_resources import CAPACITY, SWAP_FIELD, Field, NodeResources


def next_marker(node: Node) -> str:
    """Never one that an older copy of the Node could have. One plan writes at most two."""
    name = f"{MARKER_PREFIX}{node.resource_version}"
    return f"{name}-2" if name in node.markers else name


def resources_patch(
    node: Node,
    resources: NodeResources,
    *,
    held_against: NodeResources | None,
    annotations: Mapping[str, str | None],
    marked: bool = False,
) -> NodePatch:
    """A changed hold gets a marker too: until the kubelet has seen it, it writes only some figures.

    So does a fall: until the kubelet has seen it, the witness may show the size from before it.
    """
    hold = Hold.between(boot=node.boot, kubelet_reported=held_against or resources, target=resources)
    markers, wanted = {}, hold_patch(hold) | dict(annotations)
    if marked or (hold and hold != node.hold) or node.resources.offers_more_than(resources):
        awaited = {node.fence.marker} if node.fence and not marked else set()
        markers = dict.fromkeys(node.markers - awaited, False) | {next_marker(node): True}
    return NodePatch(
        resources=resources.changed_from(node.resources),
        markers=markers,
        annotations={name: text for name, text in wanted.items() if node.annotations.get(name) != text},
    )


def sign_off_patch(node: Node, boot: str) -> NodePatch:
    state = node.current_state if node.boot == boot else None
    return NodePatch(annotations=node.state_annotation(structs.replace(state, stopped=True)) if state else {})


def resource_changes(node: Node, resources: NodeResources) -> tuple[Change, ...]:
    moved = sorted(resources.changed_from(node.resources), key=lambda f: (f.resource, f.section != CAPACITY))
    return tuple(
        Change("node", node.name, _name(f), node.resources[f].text, resources[f].text) for f in moved
    )


def _name(field: Field) -> str:
    return "nodeInfo.swap.capacity" if field == SWAP_FIELD else f"{field.section}.{field.resource}"
