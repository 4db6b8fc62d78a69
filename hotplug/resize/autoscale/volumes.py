"""Claims, volumes and storage classes on the wire: each is read only for where it lets a pod run."""

import functools

import msgspec

from hotplug.cluster.api import decode
from hotplug.cluster.pod_wire import NodeSelector
from hotplug.model.placement import Placement, Requirement
from hotplug.planning.autoscaling.pods import Claim
from hotplug.resize.autoscale.selectors import read_placement

_ZONE_KEYS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}
_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_KEYS)


class _Metadata(msgspec.Struct):
    name: str
    namespace: str = ""
    labels: dict[str, str] = {}


class _Affinity(msgspec.Struct):
    required: NodeSelector | None = None


class _Spec(msgspec.Struct, rename="camel"):
    volume_name: str = ""
    storage_class_name: str | None = None
    node_affinity: _Affinity | None = None


class _Allowed(msgspec.Struct):
    key: str
    values: tuple[str, ...] = ()


class _Topology(msgspec.Struct, rename="camel"):
    match_label_expressions: list[_Allowed] = []


class _Object(msgspec.Struct, rename="camel"):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    volume_binding_mode: str = ""
    allowed_topologies: list[_Topology] = []


def read_claim(raw: bytes) -> tuple[tuple[str, str], Claim]:
    wire = decode(raw, _Object)
    claim = Claim(wire.spec.volume_name, wire.spec.storage_class_name or "")
    return (wire.metadata.namespace, wire.metadata.name), claim


def read_volume(raw: bytes) -> tuple[str, Placement]:
    wire = decode(raw, _Object)
    placement = read_placement(wire.spec.node_affinity.required if wire.spec.node_affinity else None)
    zones = tuple(
        Requirement(_ZONE_KEYS[key], "In", tuple(value.split("__")))
        for key, value in wire.metadata.labels.items()
        if key in _ZONE_KEYS
    )
    if zones:  # the scheduler lets a node with no zone of its own use any
        placement = tuple(term + either for term in placement or ((),) for either in (zones, _NO_ZONE))
    return wire.metadata.name, _shared(placement)


def read_storage_class(raw: bytes) -> tuple[str, Placement | None]:
    wire = decode(raw, _Object)
    placement = tuple(
        tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        for term in wire.allowed_topologies
    )
    return wire.metadata.name, placement if wire.volume_binding_mode == "WaitForFirstConsumer" else None


def read_namespace(raw: bytes) -> tuple[str, dict[str, str]]:
    metadata = decode(raw, _Object).metadata
    return metadata.name, metadata.labels


@functools.lru_cache(maxsize=1024)
def _shared(placement: Placement) -> Placement:
    """Most volumes are in one of a few zones, and so keep one copy."""
    return placement
