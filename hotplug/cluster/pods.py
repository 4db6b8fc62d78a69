"""Pod objects on the wire. Only the declared fields are ever decoded, so no environment value is kept."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import msgspec

from hotplug.cluster.api import decode
from hotplug.model.arithmetic import pod_request
from hotplug.model.hold import PREFIX
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node_resources import is_sized, parse_quantity
from hotplug.model.placement import Placement, Requirement
from hotplug.model.pod import ContainerSpec, Pod

_MIRROR = "kubernetes.io/config.mirror"
_Table = dict[str, str | int]


class _Resources(msgspec.Struct):
    requests: _Table | None = None
    limits: _Table | None = None


class _Container(msgspec.Struct, rename="camel"):
    name: str
    resources: _Resources = msgspec.field(default_factory=_Resources)
    restart_policy: str | None = None


class _ContainerStatus(msgspec.Struct, rename="camel"):
    name: str
    id: str = msgspec.field(default="", name="containerID")
    state: dict[str, msgspec.Raw] = {}
    allocated_resources: _Table | None = None
    resources: _Resources | None = None


class _Owner(msgspec.Struct):
    kind: str = ""
    controller: bool | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str = "default"
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[_Owner] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class _Term(msgspec.Struct, rename="camel"):
    match_expressions: tuple[Requirement, ...] = ()


class _Terms(msgspec.Struct, rename="camel"):
    node_selector_terms: list[_Term] = []


class _NodeAffinity(msgspec.Struct, rename="camel"):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(msgspec.Struct, rename="camel"):
    node_affinity: _NodeAffinity | None = None


class _Present(msgspec.Struct):
    pass


class _Volume(msgspec.Struct, rename="camel"):
    empty_dir: _Present | None = None


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    ephemeral_containers: list[_Container] = []
    resources: _Resources = msgspec.field(default_factory=_Resources)
    overhead: _Table | None = None
    priority: int = 0
    priority_class_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    runtime_class_name: str | None = None
    volumes: list[_Volume] | None = None


class _Condition(msgspec.Struct):
    type: str = ""
    reason: str | None = None


class _Status(msgspec.Struct, rename="camel"):
    phase: str = ""
    qos_class: str = ""
    conditions: list[_Condition] | None = None
    resize: str | None = None
    allocated_resources: _Table | None = None
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []
    ephemeral_container_statuses: list[_ContainerStatus] = []


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


def _amounts(table: _Table | None) -> dict[str, int]:
    amounts = {}
    for name, text in (table or {}).items():
        if is_sized(name):
            try:
                amounts[name] = parse_quantity(name, str(text))
            except ValueError:  # only an absurdly large one gets past the API server
                amounts[name] = (1 << 63) - 1
    return amounts


def _container(
    wire: _Container,
    kind: Literal["regular", "init", "sidecar", "ephemeral"],
    statuses: Mapping[str, _ContainerStatus],
) -> ContainerSpec:
    status = statuses.get(wire.name) or _ContainerStatus(wire.name)
    granted = status.resources or wire.resources
    # The status gives the runtime's limit, which for a container with none of its own is the pod's.
    limited = MEMORY in (wire.resources.limits or {})
    return ContainerSpec(
        name=wire.name,
        kind=kind,
        requests=_amounts(status.allocated_resources or granted.requests),
        memory_limit=_amounts(granted.limits).get(MEMORY, 0) if limited else 0,
    )


def _containers(spec: _Spec, statuses: Mapping[str, _ContainerStatus]) -> tuple[ContainerSpec, ...]:
    return (
        *(
            _container(each, "sidecar" if each.restart_policy == "Always" else "init", statuses)
            for each in spec.init_containers
        ),
        *(_container(each, "regular", statuses) for each in spec.containers),
        *(_container(each, "ephemeral", statuses) for each in spec.ephemeral_containers),
    )


def _as_allocated(pod: Pod, wire: _Pod, statuses: Mapping[str, _ContainerStatus]) -> Pod:
    """`pod` is as its spec asks. The kubelet goes by what it has allocated, which a pending resize is not."""
    totals = _amounts(wire.status.allocated_resources)  # with the overhead
    return replace(
        pod,
        containers=_containers(wire.spec, statuses),
        requests={
            name: totals[name] - pod.overhead.get(name, 0) if name in totals else count
            for name, count in pod.requests.items()
        },
        desired_requests={name: pod_request(pod, name) for name in (CPU, MEMORY)},
    )


def _resize_infeasible(status: _Status) -> bool:
    """Before 1.33 a field says so, and since then a condition."""
    conditions = ((each.type, each.reason) for each in status.conditions or [])
    return status.resize == "Infeasible" or ("PodResizePending", "Infeasible") in conditions


def _placement(spec: _Spec) -> Placement:
    selector = tuple(Requirement(key, "In", (value,)) for key, value in (spec.node_selector or {}).items())
    affinity = spec.affinity.node_affinity if spec.affinity else None
    if affinity and (required := affinity.required_during_scheduling_ignored_during_execution):
        return tuple(selector + term.match_expressions for term in required.node_selector_terms)
    return (selector,) if selector else ()


def _asks_for_a_device(wire: _Container) -> bool:
    limits = (wire.resources.limits or {}).items()
    return any("/" in name and "kubernetes.io/" not in name and str(count) != "0" for name, count in limits)


def read_pod(raw: bytes) -> Pod:
    wire = decode(raw, _Pod)
    meta, spec, status = wire.metadata, wire.spec, wire.status
    annotations = meta.annotations or {}
    reported = (
        status.container_statuses + status.init_container_statuses + status.ephemeral_container_statuses
    )
    statuses = {each.name: each for each in reported}

    def wanted(name: str) -> bool:
        return annotations.get(PREFIX + name, "").strip().lower() not in ("false", "no", "off", "0")

    desired = Pod(
        namespace=meta.namespace,
        name=meta.name,
        uid=annotations.get(_MIRROR) or meta.uid,
        qos=status.qos_class,
        containers=_containers(spec, {}),
        requests=_amounts(spec.resources.requests),
        memory_limit=_amounts(spec.resources.limits).get(MEMORY, 0),
        overhead=_amounts(spec.overhead),
        resize_infeasible=_resize_infeasible(status),
        labels=meta.labels or {},
        runtime_class=spec.runtime_class_name or "",
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        static=_MIRROR in annotations,
        daemon_set=any(owner.kind == "DaemonSet" for owner in meta.owner_references or []),
        controlled=_MIRROR in annotations or any(owner.controller for owner in meta.owner_references or []),
        local_data=any(volume.empty_dir is not None for volume in spec.volumes or []),
        created=meta.creation_timestamp or "",
        finished=status.phase in ("Succeeded", "Failed"),
        terminating=meta.deletion_timestamp is not None,
        update_oom_scores=wanted("update-oom-scores"),
        update_swap_limits=wanted("update-swap-limits"),
        running=frozenset(each.id for each in reported if "running" in each.state),
        placement=_placement(spec),
        idle_devices=any(
            each.name not in statuses or "running" not in statuses[each.name].state
            for each in filter(_asks_for_a_device, spec.init_containers + spec.containers)
        ),
    )
    return _as_allocated(desired, wire, statuses)
