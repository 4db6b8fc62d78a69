"""The hold policy's two objects on the API server, and whether they are in force."""

from typing import Literal

import msgspec

from hotplug.cluster.api import Api, decode
from hotplug.cluster.client import Cluster
from hotplug.cluster.objects import unless_missing
from hotplug.host.manifests import manifest
from hotplug.model.fence import MARKER_PREFIX
from hotplug.model.hold import Hold, hold_patch
from hotplug.model.kubelet import Version, parse_version
from hotplug.model.machine import CPU
from hotplug.model.node import Node, NodePatch
from hotplug.model.node_resources import NodeResources

GROUP = "admissionregistration.k8s.io"
VERSIONS = ("v1", "v1beta1", "v1alpha1")
CHARTS_SUFFIX = "-chart-hold"
_PLURALS = {
    "MutatingAdmissionPolicy": "mutatingadmissionpolicies",
    "MutatingAdmissionPolicyBinding": "mutatingadmissionpolicybindings",
}

Force = Literal["current", "older", "none"]


class _Resource(msgspec.Struct):
    name: str


class _Resources(msgspec.Struct):
    resources: list[_Resource] | None = None


class _Named(msgspec.Struct):
    metadata: _Resource


class _Policies(msgspec.Struct):
    items: list[_Named] = []


class _Server(msgspec.Struct, rename="camel"):
    git_version: str = ""


def policy_text(version: str) -> str:
    """policy-v1.yaml is the one source. `nox -s policies` writes the other two files from this."""
    return manifest("policy-v1.yaml").replace(f"apiVersion: {GROUP}/v1\n", f"apiVersion: {GROUP}/{version}\n")


def served_version(api: Api) -> str | None:
    """The newest version in which the API server has the policy's kinds. Any user may ask."""
    for version in VERSIONS:
        found = unless_missing(api, "GET", f"/apis/{GROUP}/{version}")
        if found and {each.name for each in decode(found, _Resources).resources or []} >= {
            *_PLURALS.values()
        }:
            return version
    return None


def server_version(api: Api) -> Version:
    return parse_version(decode(api.request("GET", "/version"), _Server).git_version)


def gate_cure(server: Version) -> str:
    """What makes an API server of this version run the policy."""
    if server < (1, 32):
        return "The policy needs Kubernetes 1.32 or later: upgrade, or set restart_kubelet on the nodes."
    if server >= (1, 36):
        return "Check that no kube-apiserver switches MutatingAdmissionPolicy off, as a gate or as a plugin."
    version = "v1alpha1" if server < (1, 34) else "v1beta1"
    later = f"With the upgrade to 1.34, add {GROUP}/v1beta1=true, or that API server never becomes ready. "
    return (
        "Start every kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true "
        f"--runtime-config={GROUP}/{version}=true, then run `hotplug install --cluster`. "
        f"{later if server < (1, 34) else ''}"
        "Where those flags are out of reach, set restart_kubelet on the nodes."
    )


def installed(api: Api) -> list[str]:
    """The names of the cluster's mutating policies."""
    if not (version := served_version(api)):
        return []
    listed = api.request("GET", f"/apis/{GROUP}/{version}/{_PLURALS['MutatingAdmissionPolicy']}")
    return [each.metadata.name for each in decode(listed, _Policies).items]


def can_probe(node: Node) -> bool:
    return bool(node.boot) and node.resources.is_complete


def in_force(api: Api, node: Node) -> Force:
    """By dry runs of a made-up hold, which a kubelet's rights allow. `older` drops it at a crossing write."""
    grown = NodeResources.of(capacity={CPU: node.resources.size[CPU] + 1000}, allocatable={})
    more_room = NodeResources.of(capacity={}, allocatable={CPU: node.resources.allocatable[CPU] + 1000})
    hold = Hold.between(
        boot=node.boot, kubelet_reported=node.resources, target=node.resources | grown | more_room
    )
    cluster = Cluster(api, node.name)
    if not (hold and cluster.holdable(hold)):
        return "none"
    crossing = NodePatch(
        resources=hold.kubelet_reported | grown,
        markers={f"{MARKER_PREFIX}probe": True},
        annotations=hold_patch(hold),
    )
    return "current" if hold.shows_in(cluster.dry_run(crossing).resources) else "older"
