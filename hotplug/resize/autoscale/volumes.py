"""Claims, volumes and storage classes on the wire: each is read only for where it lets a pod run."""

import functools

import msgspec

from hotplug.cluster.api import decode
from hotplug.cluster.pod_wire import LabelSelector, NodeSelector, OwnerReference, ResourceList, Resources
from hotplug.model.placement import Placement, Requirement
from hotplug.planning.autoscaling.storage import NOWHERE, Claim, ClaimName, Needs, Offer, Volume
from hotplug.resize.autoscale.pods import read_amounts
from hotplug.resize.autoscale.selectors import read_placement, read_selector

_ZONE_KEYS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}
_BOUND = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_KEYS)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None
    deletion_timestamp: str | None = None


class _Reference(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Status(msgspec.Struct):
    phase: str = ""


class _Affinity(msgspec.Struct):
    required: NodeSelector | None = None


class _Spec(msgspec.Struct, rename="camel"):
    volume_name: str = ""
    storage_class_name: str | None = None
    node_affinity: _Affinity | None = None
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    selector: LabelSelector | None = None
    resources: Resources = msgspec.field(default_factory=Resources)
    capacity: ResourceList | None = None
    claim_ref: _Reference | None = None


class _Allowed(msgspec.Struct):
    key: str
    values: tuple[str, ...] = ()


class _Topology(msgspec.Struct, rename="camel"):
    match_label_expressions: list[_Allowed] = []


class _Object(msgspec.Struct, rename="camel"):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: list[_Topology] = []


def read_claim(raw: bytes) -> tuple[ClaimName, Claim]:
    wire = decode(raw, _Object)
    meta, spec, phase = wire.metadata, wire.spec, wire.status.phase
    # The scheduler goes by the annotation, which comes before the phase does.
    is_half_bound = bool(spec.volume_name) and phase == "Pending" and _BOUND not in (meta.annotations or {})
    size = read_amounts(spec.resources.requests).get("storage", 0)
    selector = read_selector(spec.selector) if spec.selector else ()
    return (meta.namespace, meta.name), Claim(
        spec.volume_name,
        spec.storage_class_name or "",
        is_usable=not (meta.deletion_timestamp or phase == "Lost" or is_half_bound),
        is_for_one_pod="ReadWriteOncePod" in spec.access_modes,
        owner=next((each.uid for each in meta.owner_references or () if each.controller), ""),
        selected_node=(meta.annotations or {}).get(_SELECTED_NODE, ""),
        needs=None if spec.volume_name else Needs(size, spec.access_modes, spec.volume_mode, selector),
    )


def read_volume(raw: bytes) -> tuple[str, Volume]:
    wire = decode(raw, _Object)
    placement = read_placement(wire.spec.node_affinity.required if wire.spec.node_affinity else None)
    zones = tuple(
        Requirement(_ZONE_KEYS[key], "In", tuple(value.split("__")))
        for key, value in wire.metadata.labels.items()
        if key in _ZONE_KEYS
    )
    if zones:  # the scheduler lets a node with no zone of its own use any
        placement = tuple(term + either for term in placement or ((),) for either in (zones, _NO_ZONE))
    return wire.metadata.name, Volume(_shared(placement), _offer(wire))


def _offer(wire: _Object) -> Offer | None:
    meta, spec = wire.metadata, wire.spec
    if wire.status.phase != "Available" or meta.deletion_timestamp:
        return None
    return Offer(
        spec.storage_class_name or "",
        read_amounts(spec.capacity).get("storage", 0),
        spec.access_modes,
        spec.volume_mode,
        meta.labels,
        (spec.claim_ref.namespace, spec.claim_ref.name) if spec.claim_ref else None,
    )


def read_storage_class(raw: bytes) -> tuple[str, Placement | None]:
    wire = decode(raw, _Object)
    placement = tuple(
        tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        for term in wire.allowed_topologies
    )
    if wire.provisioner == _NO_PROVISIONER:
        placement = NOWHERE
    return wire.metadata.name, placement if wire.volume_binding_mode == "WaitForFirstConsumer" else None


def read_namespace(raw: bytes) -> tuple[str, dict[str, str]]:
    metadata = decode(raw, _Object).metadata
    return metadata.name, metadata.labels


@functools.lru_cache(maxsize=1024)
def _shared(placement: Placement) -> Placement:
    """Most volumes are in one of a few zones, and so keep one copy."""
    return placement
