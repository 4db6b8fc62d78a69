"""Take the machine as it is to be normal."""

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.machine import Parts
from hotplug.model.state import State
from hotplug.ops.status import is_this_machine
from hotplug.planning.sizes import Loss, loss
from hotplug.reconcile.edges import Edges


def _pass(edges: Edges) -> None:
    from hotplug.reconcile.once import run_machine  # gRPC is slow to load, and no use on a laptop

    for error in run_machine(edges).errors:
        raise error


def accept_size(edges: Edges) -> tuple[str, Loss]:
    """The node's name, and the loss that is now accepted."""
    cluster, lost = edges.cluster_from_anywhere(), Loss()
    local = is_this_machine(edges, cluster.fetch_node())

    def accept(state: State) -> State:
        nonlocal lost
        lost = loss(state.accepted, state.actual)
        return structs.replace(state, accepted=state.actual)

    if local:  # the daemon may be stopped, so do its part before and after
        _pass(edges)
    cluster.update_state(accept)
    if local:
        _pass(edges)
    return cluster.node_name, lost


def accept_offline(edges: Edges) -> Parts:
    """Stop reporting the parts that have arrived offline."""
    _pass(edges)
    state = edges.cluster().fetch_node().state
    if state is None:
        raise HotplugError("the running kubelet has not written its Node yet. Try again once it is Ready.")
    arrived = state.arrived
    edges.cluster().update_state(lambda now: structs.replace(now, seen=now.seen | arrived, arrived=Parts()))
    _pass(edges)
    return arrived
