"""Node objects on the wire."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from hotplug.cluster.api import ApiError, decode
from hotplug.model.fence import MARKER_PREFIX
from hotplug.model.hold import PREFIX
from hotplug.model.kubelet import parse_version
from hotplug.model.node import PENDING, UNPLUGGED, Condition, Node, NodePatch, Taint
from hotplug.model.node_resources import SWAP_FIELD, NodeResources, is_sized

FIELD_MANAGER = "hotplug"
"""The API server takes it from the User-Agent."""


class _Fields(msgspec.Struct):
    spec: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict, name="f:spec")


class _ManagedFields(msgspec.Struct):
    manager: str = ""
    fields: _Fields = msgspec.field(default_factory=_Fields, name="fieldsV1")


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str = ""
    annotations: dict[str, str] | None = None
    labels: dict[str, str] | None = None
    managed_fields: list[_ManagedFields] | None = None


class _Taint(msgspec.Struct, rename="camel", omit_defaults=True):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


class _Spec(msgspec.Struct):
    unschedulable: bool = False
    taints: list[_Taint] | None = None
    provider_id: str = msgspec.field(default="", name="providerID")


class _Condition(msgspec.Struct, rename="camel"):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_heartbeat_time: datetime | None = None
    last_transition_time: datetime | None = None


class _Swap(msgspec.Struct):
    capacity: int | None = None


class _Info(msgspec.Struct, rename="camel"):
    boot: str = msgspec.field(default="", name="bootID")
    system_uuid: str = msgspec.field(default="", name="systemUUID")
    kubelet_version: str = ""
    swap: _Swap | None = None


class _Status(msgspec.Struct, rename="camel"):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: list[_Condition] | None = None
    node_info: _Info = msgspec.field(default_factory=_Info)


class _Node(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def read_node(raw: bytes) -> Node:
    wire = decode(raw, _Node)
    status, info = wire.status, wire.status.node_info
    resources = {
        f"{section}/{name}": text
        for section, table in (("capacity", status.capacity), ("allocatable", status.allocatable))
        for name, text in table.items()
        if is_sized(name)
    }
    if resources and parse_version(info.kubelet_version) >= (1, 33):
        resources[str(SWAP_FIELD)] = str((info.swap and info.swap.capacity) or 0)
    cordoned_by = {
        each.manager: index
        for index, each in enumerate(wire.metadata.managed_fields or [])
        if "f:unschedulable" in each.fields.spec
    }
    return Node(
        name=wire.metadata.name,
        resource_version=wire.metadata.resource_version,
        boot=info.boot,
        kubelet_version=info.kubelet_version,
        resources=_parse(resources),
        annotations={k: v for k, v in (wire.metadata.annotations or {}).items() if k.startswith(PREFIX)},
        conditions={
            each.type: Condition(
                type=each.type,
                active=each.status == "True",
                reason=each.reason,
                message=each.message,
                heartbeat=each.last_heartbeat_time.timestamp() if each.last_heartbeat_time else 0,
                since=each.last_transition_time.timestamp() if each.last_transition_time else 0,
            )
            for each in status.conditions or []
            if each.type in ("Ready", PENDING, UNPLUGGED)
        },
        condition_types=tuple(each.type for each in status.conditions or []),
        pressure_changed=_pressure_changed(status.conditions or []),
        markers=frozenset(name for name in status.allocatable if name.startswith(MARKER_PREFIX)),
        unschedulable=wire.spec.unschedulable,
        cordoned_by_other=any(manager != FIELD_MANAGER for manager in cordoned_by),
        cordon_entry=cordoned_by.get(FIELD_MANAGER),
        taints=tuple(Taint(t.key, t.effect, t.value, t.time_added or "") for t in wire.spec.taints or []),
        labels=wire.metadata.labels or {},
        provider_id=wire.spec.provider_id,
        system_uuid=info.system_uuid,
        annotators=frozenset(name.partition("/")[0] for name in wire.metadata.annotations or ()),
    )


def _pressure_changed(conditions: list[_Condition]) -> float:
    changed = next((each.last_transition_time for each in conditions if each.type == "MemoryPressure"), None)
    return changed.timestamp() if changed else 0


def _parse(texts: dict[str, str]) -> NodeResources:
    try:
        return NodeResources.parse(texts)
    except ValueError as error:
        raise ApiError(f"the Node's status has a size that cannot be read: {error}", status=200) from None


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def patch_body(patch: NodePatch, *, resource_version: str | None) -> dict[str, Any]:
    """A strategic merge patch, which merges conditions by type and so leaves other writers' alone."""
    metadata: dict[str, Any] = {"resourceVersion": resource_version} if resource_version else {}
    if patch.annotations:
        metadata["annotations"] = dict(patch.annotations)
    if patch.is_of_spec:
        return {"metadata": metadata, "spec": _spec(patch)}
    status: dict[str, Any] = {}
    if patch.markers:
        status["allocatable"] = {name: "0" if present else None for name, present in patch.markers.items()}
    for field, (amount, text) in patch.resources.items():
        swap = {"capacity": amount} if amount else None
        status.setdefault(field.section, {})[field.resource] = swap if field == SWAP_FIELD else text
    conditions = [condition_body(each) for each in patch.conditions]
    if conditions := conditions + [{"type": name, "$patch": "delete"} for name in patch.drop_conditions]:
        status["conditions"] = conditions
    return {"metadata": metadata, "status": status}


def condition_body(condition: Condition) -> dict[str, str]:
    return {
        "type": condition.type,
        "status": str(condition.active),
        "reason": condition.reason,
        "message": condition.message,
        "lastHeartbeatTime": timestamp(condition.heartbeat),
        "lastTransitionTime": timestamp(condition.since),
    }


def _spec(patch: NodePatch) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    if patch.unschedulable is not None:
        spec["unschedulable"] = patch.unschedulable or None
    if patch.taints is not None:
        spec["taints"] = [_Taint(t.key, t.effect, t.value, t.added or None) for t in patch.taints] or None
    return spec
