"""Pods, read as the kubelet reads them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from hotplug.cluster import pod_wire as v1
from hotplug.cluster.api import decode
from hotplug.model.arithmetic import pod_request
from hotplug.model.hold import PREFIX
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node_resources import is_sized, parse_quantity
from hotplug.model.placement import Placement, Requirement
from hotplug.model.pod import ContainerSpec, Pod

_MIRROR = "kubernetes.io/config.mirror"


def _amounts(table: v1.ResourceList | None) -> dict[str, int]:
    amounts = {}
    for name, text in (table or {}).items():
        if is_sized(name):
            try:
                amounts[name] = parse_quantity(name, str(text))
            except ValueError:  # only an absurdly large one gets past the API server
                amounts[name] = (1 << 63) - 1
    return amounts


def _container(
    wire: v1.Container,
    kind: Literal["regular", "init", "sidecar", "ephemeral"],
    statuses: Mapping[str, v1.ContainerStatus],
) -> ContainerSpec:
    status = statuses.get(wire.name) or v1.ContainerStatus(wire.name)
    granted = status.resources or wire.resources
    # The status gives the runtime's limit, which for a container with none of its own is the pod's.
    limited = MEMORY in (wire.resources.limits or {})
    return ContainerSpec(
        name=wire.name,
        kind=kind,
        requests=_amounts(status.allocated_resources or granted.requests),
        memory_limit=_amounts(granted.limits).get(MEMORY, 0) if limited else 0,
    )


def _containers(spec: v1.PodSpec, statuses: Mapping[str, v1.ContainerStatus]) -> tuple[ContainerSpec, ...]:
    return (
        *(
            _container(each, "sidecar" if each.restart_policy == "Always" else "init", statuses)
            for each in spec.init_containers
        ),
        *(_container(each, "regular", statuses) for each in spec.containers),
        *(_container(each, "ephemeral", statuses) for each in spec.ephemeral_containers),
    )


def _as_allocated(pod: Pod, wire: v1.Pod, statuses: Mapping[str, v1.ContainerStatus]) -> Pod:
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


def _resize_infeasible(status: v1.PodStatus) -> bool:
    """Before 1.33 a field says so, and since then a condition."""
    conditions = ((each.type, each.reason) for each in status.conditions or [])
    return status.resize == "Infeasible" or ("PodResizePending", "Infeasible") in conditions


def _resize_message(status: v1.PodStatus) -> str:
    messages = (each.message for each in status.conditions or [] if each.type == "PodResizePending")
    return next(messages, None) or ""


def _placement(spec: v1.PodSpec) -> Placement:
    selector = tuple(Requirement(key, "In", (value,)) for key, value in (spec.node_selector or {}).items())
    affinity = spec.affinity.node_affinity if spec.affinity else None
    if affinity and (required := affinity.required_during_scheduling_ignored_during_execution):
        return tuple(selector + term.match_expressions for term in required.node_selector_terms or ())
    return (selector,) if selector else ()


def _asks_for_a_device(wire: v1.Container) -> bool:
    limits = (wire.resources.limits or {}).items()
    return any("/" in name and "kubernetes.io/" not in name and str(count) != "0" for name, count in limits)


def read_pod(raw: bytes) -> Pod:
    wire = decode(raw, v1.Pod)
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
        resize_message=_resize_message(status),
        spec_changed=meta.generation > 1,
        has_claims=bool(spec.resource_claims),
        labels=v1.read_labels(meta.labels),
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
        running=frozenset(each.id for each in reported if each.state.running),
        placement=_placement(spec),
        idle_devices=any(
            each.name not in statuses or not statuses[each.name].state.running
            for each in filter(_asks_for_a_device, spec.init_containers + spec.containers)
        ),
    )
    return _as_allocated(desired, wire, statuses)
