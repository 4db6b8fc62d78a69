"""For `hotplug plan`: read what the scheduler would go by, with the credentials of whoever asks."""

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.reflector import list_objects
from hotplug.model.errors import HotplugError
from hotplug.model.machine import ResourceList
from hotplug.planning.autoscaling.nodes import Inventory
from hotplug.planning.autoscaling.pending import PendingPods, is_pending, pods_that_would_fit
from hotplug.resize.autoscale.pods import read_pod
from hotplug.resize.autoscale.view import ClusterView

_UNBOUND = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}


def pending_pods(api: Api, node_name: str, allocatable: ResourceList) -> PendingPods:
    _, unbound = list_objects(api, "/api/v1/pods", _UNBOUND, read_pod)
    if not any(map(is_pending, unbound.values())):  # which spares a list of the whole cluster
        return PendingPods()
    view = ClusterView(api)
    for kind, reflector in view.reflectors.items():
        if reflector is view.pools:
            continue
        try:
            reflector.refresh()
        except ApiError as error:  # without the others, a pod that has a volume stays unjudged
            if error.status != 403 or kind in ("nodes", "pods"):
                raise
    nodes = view.nodes.items() or []
    if all(node.name != node_name for node in nodes):
        raise HotplugError(f"the Node {node_name} has gone.")
    snapshot = view.snapshot(ClusterClock(api.server_time).now(), nodes, Inventory())
    return pods_that_would_fit(snapshot, node_name, allocatable)
