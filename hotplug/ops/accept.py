"""Take the machine as it is to be normal."""

from msgspec import structs

from hotplug.cluster.client import Cluster
from hotplug.cluster.requests import NoRequestsError
from hotplug.model.node import Node, NodePatch
from hotplug.model.request import Request, Verb
from hotplug.ops.requests import RequestClient
from hotplug.planning.sizes.rules import Loss, loss


def accept_size(requests: RequestClient, cluster: Cluster) -> tuple[Loss, tuple[str, ...]]:
    """What was lost, and any warnings."""
    try:
        answer = requests.send(Request(verb=Verb.ACCEPT))
    except NoRequestsError:
        return _accept_in_state(cluster), ()
    answer.raise_failure()
    return Loss(answer.response.parts.cpus, answer.response.memory or 0), answer.response.warnings


def _accept_in_state(cluster: Cluster) -> Loss:
    """How a daemon from before requests is told."""
    lost = Loss()

    def accept(node: Node) -> NodePatch:
        nonlocal lost
        if not (state := node.current_state):
            return NodePatch()
        lost = loss(state.accepted, state.actual)
        return NodePatch(annotations=node.state_annotation(structs.replace(state, accepted=state.actual)))

    cluster.update(accept)
    return lost
