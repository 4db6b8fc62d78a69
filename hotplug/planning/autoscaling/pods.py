"""Pods, cut down to what the scheduler's filters read.

A large cluster has 150,000 pods, so replicas share one `PodSpec` and one mapping of labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from hotplug.model.hold import PREFIX
from hotplug.model.machine import ResourceList
from hotplug.model.node import FENCE_TAINT, Taint
from hotplug.model.placement import Placement, Requirement

Labels = Mapping[str, str]
Selector = tuple[Requirement, ...]
"""All must be met, so an empty one matches everything."""
NOTHING = Requirement("", "In")
"""Nothing meets it."""
NODE_NAME = " name"
"""A key that no label can have, under which a node's name is matched as if it were one."""
GROW_FOR = f"{PREFIX}grow-for"
_CRITICAL = 2_000_000_000
_ANY_ADDRESS = "0.0.0.0"


def matches(selector: Selector, labels: Labels) -> bool:
    return all(each.met_by(labels) for each in selector)


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Lt", "Gt"):
            return Requirement(taint.key, self.operator, (self.value,)).met_by({taint.key: taint.value})
        return self.operator == "Exists" or self.value == taint.value


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    address: str = _ANY_ADDRESS

    def clashes_with(self, other: "HostPort") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


class AffinityTerm(NamedTuple):
    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class SpreadConstraint(NamedTuple):
    topology_key: str
    selector: Selector
    max_skew: int = 1
    min_domains: int = 1
    match_label_keys: tuple[str, ...] = ()
    honours_affinity: bool = True
    honours_taints: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class PodSpec:
    cpu: int = 0
    memory: int = 0
    """These two are requests, as the scheduler counts them."""
    other_requests: ResourceList = field(default_factory=dict)
    priority: int = 0
    placement: Placement = ()
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    has_resource_claims: bool = False


class Pod(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    namespace: str = "default"
    name: str
    uid: str
    spec: PodSpec
    labels: Labels = {}
    node: str = ""
    """Where it is bound, or nominated."""
    waits: Literal["", "unschedulable", "preempting", "deferred"] = ""
    since: float = 0
    """When it began to wait."""
    terminating: bool = False
    gone_by: float = 0
    """When its grace period ends."""
    grow_for: bool = True
    has_controller: bool = False
    claims: tuple[str, ...] = ()
    ephemeral_claims: tuple[str, ...] = ()
    """Its PersistentVolumeClaims, and which of them must be its own."""
    deferred: tuple[int, int] = (0, 0)
    """How much of its CPU and memory requests the kubelet has yet to grant."""

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def could_be_lost(self) -> bool:
        """Whether growing for it could do harm.

        A pod that tolerates the fence can be bound before the kubelet has seen the new size. The kubelet then
        fails it, for good if it has no controller. For a critical pod, it evicts running pods instead.
        """
        harmful = not self.has_controller or self.spec.priority >= _CRITICAL
        return harmful and any(each.tolerates(FENCE_TAINT) for each in self.spec.tolerations)

    def is_like(self, other: "Pod") -> bool:
        """Whether the scheduler would judge the two alike, as it does replicas."""
        mine = (self.namespace, self.labels, self.claims, self.spec)
        return mine == (other.namespace, other.labels, other.claims, other.spec)
