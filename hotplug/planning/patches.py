"""The write that puts figures on the Node, with the hold and the marker that keep them there."""

from collections.abc import Mapping

from hotplug.model.fence import MARKER_PREFIX
from hotplug.model.hold import Hold, hold_patch
from hotplug.model.node import Node, NodePatch
from hotplug.model.resources import SWAP_FIGURE, Figures, differing
from hotplug.planning.changes import Change


def next_marker(node: Node) -> str:
    """Never one that an older copy of the Node could have. One plan writes at most two."""
    name = f"{MARKER_PREFIX}{node.resource_version}"
    return f"{name}-2" if name in node.markers else name


def changed_annotations(node: Node, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: text for name, text in wanted.items() if node.annotations.get(name) != text}


def figures_patch(
    node: Node,
    figures: Figures,
    *,
    held_against: Figures | None,
    annotations: Mapping[str, str | None],
    marked: bool = False,
) -> NodePatch:
    """A changed hold gets a marker too: until the kubelet has seen it, it writes only some figures."""
    hold = Hold.between(boot=node.boot, stale=held_against or figures, target=figures)
    markers = {}
    if marked or (hold and hold != node.hold):
        awaited = {node.fence.marker} if node.fence and not marked else set()
        markers = dict.fromkeys(node.markers - awaited, False) | {next_marker(node): True}
    return NodePatch(
        figures={key: figures[key] for key in differing(node.figures, figures)},
        markers=markers,
        annotations=changed_annotations(node, hold_patch(hold) | dict(annotations)),
    )


def figure_changes(node: Node, figures: Figures) -> tuple[Change, ...]:
    moved = sorted(differing(node.figures, figures), key=_order)
    return tuple(Change("node", node.name, _field(key), node.figures[key], figures[key]) for key in moved)


def _field(key: str) -> str:
    return "nodeInfo.swap.capacity" if key == SWAP_FIGURE else key.replace("/", ".")


def _order(key: str) -> tuple[str, bool]:
    section, _, name = key.partition("/")
    return name, section != "capacity"
