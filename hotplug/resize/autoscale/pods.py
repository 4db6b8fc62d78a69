"""Pods, read as the scheduler reads them."""

import functools
import sys
from collections.abc import Callable
from typing import Literal

import msgspec

from hotplug.cluster import pod_wire as v1
from hotplug.cluster.api import decode
from hotplug.model import pod as model
from hotplug.model.arithmetic import pod_request
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node_resources import parse_quantity
from hotplug.model.text import is_off
from hotplug.planning.autoscaling.pods import (
    GROW_FOR,
    AffinityTerm,
    HostPort,
    Labels,
    Pod,
    PodSpec,
    SpreadConstraint,
    Toleration,
)
from hotplug.resize.autoscale.selectors import equal_to, read_placement, read_selector

_SHARED = 16384
"""How many distinct specs, and sets of labels, are remembered for the next replica."""


def read_pod(raw: bytes) -> Pod:
    wire = decode(raw, v1.Pod)
    meta, spec, status = wire.metadata, wire.spec, wire.status
    conditions = {each.type: each for each in status.conditions or ()}
    node, waits, cause = spec.node_name, _waits(wire, conditions), conditions.get("PodScheduled")
    volumes = spec.volumes or ()
    ephemeral = tuple(f"{meta.name}-{each.name}" for each in volumes if each.ephemeral)
    claims = tuple(
        each.persistent_volume_claim.claim_name for each in volumes if each.persistent_volume_claim
    )
    if node:
        cause = conditions.get("PodResizePending")
        # Before 1.33 a field says what has become of a resize, and since then a condition.
        status.resize = cause.reason if cause else status.resize
        # What chose its node no longer matters, and differs between the pods of a DaemonSet.
        spec.node_selector, spec.tolerations, spec.topology_spread_constraints = {}, [], []
        spec.affinity = spec.affinity and v1.Affinity(pod_anti_affinity=spec.affinity.pod_anti_affinity)
    node = node or status.nominated_node_name
    spec.node_name, spec.volumes, spec.ephemeral_containers = "", None, []
    shared, deferred = _read_spec(meta.namespace, msgspec.json.encode((spec, _resources_only(status))))
    return Pod(
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        uid=meta.uid,
        spec=shared,
        labels=_read_labels(bytes(meta.labels)),
        node=sys.intern(node),
        waits=waits,
        since=v1.read_time(cause.last_transition_time) if waits and cause else 0,
        terminating=meta.deletion_timestamp is not None,
        gone_by=v1.read_time(meta.deletion_timestamp) if meta.deletion_timestamp else 0,
        grow_for=not is_off((meta.annotations or {}).get(GROW_FOR, "true")),
        has_controller=any(each.controller for each in meta.owner_references or ()),
        claims=claims + ephemeral,
        ephemeral_claims=ephemeral,
        deferred=deferred,
    )


def _resources_only(status: v1.PodStatus) -> v1.PodStatus:
    """The rest of a status differs between replicas, and would keep them from sharing a spec."""
    return v1.PodStatus(
        resize=status.resize,
        allocated_resources=status.allocated_resources,
        container_statuses=[
            v1.ContainerStatus(
                each.name, allocated_resources=each.allocated_resources, resources=each.resources
            )
            for each in status.container_statuses + status.init_container_statuses
        ],
    )


def _waits(
    wire: v1.Pod, conditions: dict[str, v1.PodCondition]
) -> Literal["", "unschedulable", "preempting", "deferred"]:
    def reason(kind: str) -> str | None:
        return conditions[kind].reason if kind in conditions else None

    if wire.spec.node_name:
        return "deferred" if "Deferred" in (wire.status.resize, reason("PodResizePending")) else ""
    if reason("PodScheduled") != "Unschedulable":  # a gated pod has another reason
        return ""
    return "preempting" if wire.status.nominated_node_name else "unschedulable"


@functools.lru_cache(maxsize=_SHARED)
def _read_labels(raw: bytes) -> Labels:
    return {sys.intern(key): sys.intern(value) for key, value in v1.read_labels(raw).items()}


@functools.lru_cache(maxsize=_SHARED)
def _read_spec(namespace: str, raw: bytes) -> tuple[PodSpec, tuple[int, int]]:
    spec, status = decode(raw, tuple[v1.PodSpec, v1.PodStatus])
    requests, ungranted = _requests(spec, status)
    affinity = spec.affinity or v1.Affinity()
    of_node = affinity.node_affinity
    required = of_node.required_during_scheduling_ignored_during_execution if of_node else None
    lasting = spec.containers + [each for each in spec.init_containers if each.restart_policy == "Always"]
    shared = PodSpec(
        cpu=requests.pop(CPU, 0),
        memory=requests.pop(MEMORY, 0),
        other_requests=requests,
        priority=spec.priority,
        placement=read_placement(required, equal_to(spec.node_selector or {})),
        tolerations=tuple(Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations),
        host_ports=tuple(
            HostPort(port.host_port, port.protocol, *filter(None, [port.address]))
            for each in lasting
            for port in each.ports
            if port.host_port
        ),
        affinity=_terms(affinity.pod_affinity, namespace),
        anti_affinity=_terms(affinity.pod_anti_affinity, namespace),
        spread=tuple(
            _spread(each)
            for each in spec.topology_spread_constraints
            if each.when_unsatisfiable == "DoNotSchedule"
        ),
        has_resource_claims=bool(spec.resource_claims),
    )
    return shared, ungranted


def _terms(wire: v1.PodAffinity | None, namespace: str) -> tuple[AffinityTerm, ...]:
    return tuple(
        AffinityTerm(
            term.topology_key,
            read_selector(term.label_selector),
            term.namespaces or ((namespace,) if term.namespace_selector is None else ()),
            None if term.namespace_selector is None else read_selector(term.namespace_selector),
        )
        for term in (wire.terms if wire else ())
    )


def _spread(wire: v1.TopologySpreadConstraint) -> SpreadConstraint:
    return SpreadConstraint(
        wire.topology_key,
        read_selector(wire.label_selector),
        wire.max_skew,
        wire.min_domains or 1,
        wire.match_label_keys,
        honours_affinity=wire.node_affinity_policy != "Ignore",
        honours_taints=wire.node_taints_policy == "Honor",
    )


def read_amounts(table: v1.ResourceList | None) -> dict[str, int]:
    amounts = {}
    for name, text in (table or {}).items():
        try:
            amounts[sys.intern(name)] = parse_quantity(name, str(text))
        except ValueError:  # only an absurdly large one gets past the API server
            amounts[name] = (1 << 63) - 1
    return amounts


def _requests(spec: v1.PodSpec, status: v1.PodStatus) -> tuple[dict[str, int], tuple[int, int]]:
    """During an in-place resize the scheduler counts the most of what is asked, granted and applied.

    The second part is how much of the CPU and memory is asked and not yet granted.
    """
    statuses = {each.name: each for each in status.container_statuses}
    overhead, own = read_amounts(spec.overhead), read_amounts(spec.resources.requests)
    totals = read_amounts(status.allocated_resources)  # with the overhead
    own_granted = {
        name: totals[name] - overhead.get(name, 0) if name in totals else own[name] for name in own
    }

    def total(
        reported: Callable[[v1.ContainerStatus], v1.ResourceList | None], pod_level: dict[str, int]
    ) -> dict[str, int]:
        def container(wire: v1.Container, kind: Literal["regular", "init", "sidecar"]) -> model.ContainerSpec:
            table = reported(statuses[wire.name]) if wire.name in statuses else None
            requests = read_amounts(table or wire.resources.requests)
            return model.ContainerSpec(name=wire.name, kind=kind, requests=requests)

        containers = (
            *(
                container(c, "sidecar" if c.restart_policy == "Always" else "init")
                for c in spec.init_containers
            ),
            *(container(each, "regular") for each in spec.containers),
        )
        pod = model.Pod(name="", uid="", qos="", containers=containers, requests=pod_level, overhead=overhead)
        names = {*overhead, *pod_level}.union(*(each.requests for each in containers))
        return {name: pod_request(pod, name) for name in names}

    granted = total(lambda each: each.allocated_resources, own_granted)
    applied = total(
        lambda each: (each.resources and each.resources.requests) or each.allocated_resources, own_granted
    )
    asked = {} if status.resize == "Infeasible" else total(lambda _: None, own)
    held = {name: max(granted.get(name, 0), applied.get(name, 0)) for name in {*asked, *granted, *applied}}
    most = {name: max(count, asked.get(name, 0)) for name, count in held.items()}
    cpu, memory = (most.get(name, 0) - held.get(name, 0) for name in (CPU, MEMORY))
    return {name: count for name, count in most.items() if count}, (cpu, memory)
