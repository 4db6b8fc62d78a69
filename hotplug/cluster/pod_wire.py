"""A Pod as the API server sends it, under the names of Kubernetes' core/v1.

Only the declared fields are ever decoded, so no environment value is kept. The kubelet's view of a pod
(`cluster/pods.py`), the scheduler's and the startup slots' are each built from these.
"""

from datetime import datetime

import msgspec

from hotplug.cluster.api import decode
from hotplug.model.placement import Requirement

ResourceList = dict[str, str | int]


class _Wire(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class Present(_Wire):
    """An object of which it matters only that it is there."""


class Resources(_Wire):
    requests: ResourceList | None = None
    limits: ResourceList | None = None


class ContainerPort(_Wire):
    host_port: int = 0
    protocol: str = "TCP"
    address: str = msgspec.field(default="", name="hostIP")


class Container(_Wire):
    name: str
    resources: Resources = msgspec.field(default_factory=Resources)
    restart_policy: str | None = None
    ports: list[ContainerPort] = []


class Toleration(_Wire):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class LabelSelector(_Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class NodeSelectorTerm(_Wire):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(_Wire):
    node_selector_terms: list[NodeSelectorTerm] | None = None


class NodeAffinity(_Wire):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class PodAffinityTerm(_Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(_Wire):
    terms: list[PodAffinityTerm] = msgspec.field(
        default=[], name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(_Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class TopologySpreadConstraint(_Wire):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class ClaimSource(_Wire):
    claim_name: str = ""


class Volume(_Wire):
    name: str = ""
    empty_dir: Present | None = None
    ephemeral: Present | None = None
    persistent_volume_claim: ClaimSource | None = None


class PodSpec(_Wire):
    node_name: str = ""
    containers: list[Container] = []
    init_containers: list[Container] = []
    ephemeral_containers: list[Container] = []
    resources: Resources = msgspec.field(default_factory=Resources)
    overhead: ResourceList | None = None
    priority: int = 0
    priority_class_name: str = ""
    runtime_class_name: str | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] = []
    topology_spread_constraints: list[TopologySpreadConstraint] = []
    resource_claims: list[Present] = []
    volumes: list[Volume] | None = None


class Terminated(_Wire):
    id: str = msgspec.field(default="", name="containerID")
    started_at: str | None = None
    finished_at: str | None = None


class ContainerState(_Wire):
    running: Present | None = None
    terminated: Terminated | None = None


class ContainerStatus(_Wire):
    name: str
    id: str = msgspec.field(default="", name="containerID")
    ready: bool = False
    state: ContainerState = msgspec.field(default_factory=ContainerState)
    last_state: ContainerState = msgspec.field(default_factory=ContainerState)
    allocated_resources: ResourceList | None = None
    resources: Resources | None = None


class PodCondition(_Wire):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    last_transition_time: str | None = None


class PodStatus(_Wire):
    phase: str = ""
    qos_class: str = ""
    conditions: list[PodCondition] | None = None
    nominated_node_name: str = ""
    resize: str | None = None
    allocated_resources: ResourceList | None = None
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    ephemeral_container_statuses: list[ContainerStatus] = []


class OwnerReference(_Wire):
    kind: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(_Wire):
    name: str
    namespace: str = "default"
    uid: str = ""
    generation: int = 0
    labels: msgspec.Raw = msgspec.Raw(b"{}")
    """Left as JSON, so that a reader of many replicas can decode each set once."""
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Pod(_Wire):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = msgspec.field(default_factory=PodStatus)


def read_labels(raw: bytes | msgspec.Raw) -> dict[str, str]:
    return {} if bytes(raw) == b"null" else decode(raw, dict[str, str])


def read_time(text: str | None) -> float:
    """Seconds since the epoch, or 0. The API server accepts the year 0, which Python does not."""
    try:
        return datetime.fromisoformat(text or "").timestamp()
    except (ValueError, OverflowError):
        return 0
