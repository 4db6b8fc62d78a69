"""Which unschedulable pods one node could take once it offers more, by the scheduler's filters."""

from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.model.machine import ResourceList
from hotplug.planning.autoscaling.filters import NodeFilters
from hotplug.planning.autoscaling.growth import urgency
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.snapshot import Snapshot
from hotplug.planning.autoscaling.topology import Topology, TopologyRules


@dataclass(frozen=True, kw_only=True, slots=True)
class PendingPods:
    """These field names are JSON keys of `hotplug plan`."""

    total: int = 0
    would_fit: tuple[str, ...] = ()
    """Together, and in the order in which they were placed."""
    unjudged: int = 0
    """Those that wait for a volume or ask for a resource claim, which no size settles."""


def is_pending(pod: Pod) -> bool:
    return pod.waits == "unschedulable" and not pod.terminating


def pods_that_would_fit(snapshot: Snapshot, name: str, allocatable: ResourceList) -> PendingPods:
    """`allocatable` goes over the node's own, which has the resources of device plugins too."""
    node = next(each for each in snapshot.nodes if each.name == name)
    info = NodeInfo(replace(node, allocatable={**node.allocatable, **allocatable}), None)
    for pod in snapshot.pods:
        if pod.node == name:
            info.take(pod.spec)
    filters = NodeFilters(snapshot.nodes)
    topology = Topology(snapshot.pods, filters, snapshot.namespaces)
    pending = sorted(filter(is_pending, snapshot.pods), key=urgency)
    fitting, unjudged = [], 0
    for pod in pending:
        spec, volumes = pod.spec, snapshot.storage.placements(pod)
        if volumes is None or spec.has_resource_claims:
            unjudged += 1
        elif (
            not any(info.lacks(spec.cpu, spec.memory))
            and not info.obstacle(spec)
            and name in filters.tolerated_by(spec.tolerations)
            and all(name in filters.allowed_by(placement) for placement in (spec.placement, *volumes))
            and not TopologyRules(pod, topology).obstacle(name)
        ):
            info.take(spec)
            topology.add(structs.replace(pod, node=name))
            fitting.append(pod.label)
    return PendingPods(total=len(pending), would_fit=tuple(fitting), unjudged=unjudged)
