"""Reading label selectors and node selectors."""

from hotplug.cluster.pod_wire import LabelSelector, NodeSelector
from hotplug.model.placement import Placement, Requirement
from hotplug.planning.autoscaling.pods import NODE_NAME, NOTHING, Selector


def equal_to(labels: dict[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in labels.items())


def read_selector(wire: LabelSelector | None) -> Selector:
    return (NOTHING,) if wire is None else equal_to(wire.match_labels) + wire.match_expressions


def read_placement(wire: NodeSelector | None, also: Selector = ()) -> Placement:
    """An empty term matches no node. The only field that a term may name is the node's name."""
    if wire is None:
        return (also,) if also else ()
    terms = (
        term.match_expressions
        + tuple(Requirement(NODE_NAME, f.operator, f.values) for f in term.match_fields)
        for term in wire.node_selector_terms or ()
    )
    return tuple(also + term for term in terms if term) or ((NOTHING,),)
