"""A write to the Node that lands although others keep writing it.

A patch that names the resourceVersion fails after anybody's write, so a controller that annotates the Node
twice a second can keep it out for ever. A JSON patch can test single fields instead. This one tests all that
a plan relies on: the boot, the figures, the cordon, the kubelet's heartbeat, and hotplug's own annotations,
conditions and taint. It neither tests nor rewrites anything else.

A JSON patch finds an item of a list by its index. hotplug's items go to the front, where they stay put while
others append theirs, and each index is tested before it is used.
"""

from collections.abc import Iterator
from typing import Any

from hotplug.cluster.nodes import FIELD_MANAGER, condition_body, timestamp
from hotplug.model.fence import FENCE, TAINT_KEY
from hotplug.model.hold import HOLD_ANNOTATIONS
from hotplug.model.node import FENCE_TAINT, LEAVING, PAUSED, Node, NodePatch
from hotplug.model.node_resources import SWAP_FIELD
from hotplug.model.request import REQUEST
from hotplug.model.state import STATE

Operation = dict[str, Any]
_RELIED_ON = (*HOLD_ANNOTATIONS, FENCE, LEAVING, PAUSED, REQUEST, STATE)
"""Not the resize's record, whose renewals would keep a slow daemon's writes out. The daemon reads it only to
answer an abort, and no resize begins an unplug while that request is open."""
_ANNOTATIONS, _CONDITIONS, _TAINTS = "/metadata/annotations", "/status/conditions", "/spec/taints"
_CORDON, _SWAP = "/spec/unschedulable", "/status/nodeInfo/swap"


def guarded_patch(node: Node, patch: NodePatch) -> list[Operation]:
    """The operations that make `patch`, and fail unless the fields that it relies on are as in `node`."""
    return [
        *_test_status(node),
        *_test_spec(node),
        *_write_annotations(node, patch),
        *(_write_spec(node, patch) if patch.is_of_spec else _write_status(node, patch)),
    ]


def _test(path: str, value: object) -> Operation:
    """To the API server, None tests that a key is absent."""
    return {"op": "test", "path": path, "value": value}


def _add(path: str, value: object) -> Operation:
    return {"op": "add", "path": path, "value": value}


def _remove(path: str) -> Operation:
    return {"op": "remove", "path": path}


def _set(path: str, value: object, *, exists: bool) -> Iterator[Operation]:
    """None removes the key, which is an error unless it exists."""
    if value is not None:
        yield _add(path, value)
    elif exists:
        yield _remove(path)


def _create(path: str, empty: object) -> Iterator[Operation]:
    yield _test(path, None)
    yield _add(path, empty)


def _key(parent: str, name: str) -> str:
    return f"{parent}/{name.replace('~', '~0').replace('/', '~1')}"


def _test_status(node: Node) -> Iterator[Operation]:
    yield _test("/status/nodeInfo/bootID", node.boot)
    yield _test("/status/nodeInfo/kubeletVersion", node.kubelet_version)
    for field, (amount, text) in node.resources.items():
        if field == SWAP_FIELD:
            yield _test(_SWAP, {"capacity": amount} if amount else None)
        else:
            yield _test(_key(f"/status/{field.section}", field.resource), text)
    for marker in sorted(node.markers):
        yield _test(_key("/status/allocatable", marker), "0")
    for index, name in enumerate(node.condition_types):
        yield _test(f"{_CONDITIONS}/{index}/type", name)
        if condition := node.conditions.get(name):
            heartbeat = timestamp(condition.heartbeat) if condition.heartbeat else None
            yield _test(f"{_CONDITIONS}/{index}/reason", condition.reason or None)
            yield _test(f"{_CONDITIONS}/{index}/lastHeartbeatTime", heartbeat)


def _test_spec(node: Node) -> Iterator[Operation]:
    yield _test(_CORDON, node.unschedulable or None)
    if node.cordon_entry is not None:
        # An operator may have lifted hotplug's cordon, and set one that looks the same.
        entry = f"/metadata/managedFields/{node.cordon_entry}"
        yield _test(f"{entry}/manager", FIELD_MANAGER)
        yield _test(f"{entry}/fieldsV1/f:spec/f:unschedulable", {})
    for index in _fence_taints(node):
        yield _test(f"{_TAINTS}/{index}/key", TAINT_KEY)


def _fence_taints(node: Node) -> list[int]:
    return [index for index, taint in enumerate(node.taints) if taint.key == TAINT_KEY]


def _write_annotations(node: Node, patch: NodePatch) -> Iterator[Operation]:
    if not node.annotators:
        yield from _create(_ANNOTATIONS, {})
    for name in sorted({*_RELIED_ON, *patch.annotations}):
        yield _test(_key(_ANNOTATIONS, name), node.annotations.get(name))
    for name, text in patch.annotations.items():
        yield from _set(_key(_ANNOTATIONS, name), text, exists=name in node.annotations)


def _write_spec(node: Node, patch: NodePatch) -> Iterator[Operation]:
    if patch.unschedulable is not None:
        yield from _set(_CORDON, patch.unschedulable or None, exists=node.unschedulable)
    wanted = node.after(patch).has_fence_taint
    if wanted and not node.has_fence_taint:
        if not node.taints:
            yield from _create(_TAINTS, [])
        yield _add(f"{_TAINTS}/0", {"key": FENCE_TAINT.key, "effect": FENCE_TAINT.effect})
    elif not wanted:
        for index in reversed(_fence_taints(node)):
            yield _remove(f"{_TAINTS}/{index}")


def _write_status(node: Node, patch: NodePatch) -> Iterator[Operation]:
    for name, present in patch.markers.items():
        yield from _set(
            _key("/status/allocatable", name), "0" if present else None, exists=name in node.markers
        )
    for field, (amount, text) in patch.resources.items():
        if field == SWAP_FIELD:
            swap = {"capacity": amount} if amount else None
            yield from _set(_SWAP, swap, exists=bool(node.resources.amount(field)))
        else:
            yield _add(_key(f"/status/{field.section}", field.resource), text)
    yield from _write_conditions(node, patch)


def _write_conditions(node: Node, patch: NodePatch) -> Iterator[Operation]:
    types = list(node.condition_types)
    if patch.conditions and not types:
        yield from _create(_CONDITIONS, [])
    for condition in patch.conditions:
        if condition.type in types:
            path = f"{_CONDITIONS}/{types.index(condition.type)}"
            yield {"op": "replace", "path": path, "value": condition_body(condition)}
        else:
            yield _add(f"{_CONDITIONS}/0", condition_body(condition))
            types.insert(0, condition.type)
    for name in patch.drop_conditions:
        if name in types:
            yield _remove(f"{_CONDITIONS}/{types.index(name)}")
            types.remove(name)
