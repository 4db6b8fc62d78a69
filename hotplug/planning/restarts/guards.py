"""Every reason why restarting the kubelet could leave the node worse."""

from collections.abc import Iterable, Iterator

from hotplug.model.node import Node, Reason
from hotplug.model.node_resources import NodeResources
from hotplug.model.placement import allows
from hotplug.model.pod import Pod
from hotplug.model.restart import RestartPreflight
from hotplug.model.settings import Settings
from hotplug.model.text import some
from hotplug.planning.sizes.admission import refused
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.rules import config_mismatch, under
from hotplug.planning.snapshot import NodeSnapshot


def obstacles(
    snapshot: NodeSnapshot,
    node: Node,
    sizes: Assessment,
    preflight: RestartPreflight,
    resources: NodeResources,
    settings: Settings,
) -> list[str]:
    """`resources` is what the next kubelet will report. Each reason is a sentence or two."""
    return [
        *_of_the_node(snapshot, node, sizes, settings),
        *(() if preflight.reaches_systemd else ["hotplug's pod cannot reach systemd, which would do it."]),
        *(() if preflight.asked else _of_intent(sizes, preflight)),
        *preflight.repair.obstacles,
        *_of_the_pods(snapshot, node, preflight, resources),
    ]


def _of_the_node(snapshot: NodeSnapshot, node: Node, sizes: Assessment, settings: Settings) -> Iterator[str]:
    kubelet, ready = snapshot.kubelet, node.conditions.get("Ready")
    if kubelet.unit is None:
        yield "The kubelet is not a systemd service: stop it, run `hotplug repair-state`, and start it."
    if kubelet.hosts_control_plane and not settings.restart_control_plane:
        yield f"{kubelet.unit} also runs the control plane. Set restart_control_plane to allow that."
    if sizes.state.shrink:
        yield "A shrink is prepared. Run `hotplug shrink finish` or `hotplug shrink abort`."
    if not (sizes.kubelet_reported and ready and ready.active):
        yield "The running kubelet has not reported Ready."
    if any(problem.reason is Reason.RUNTIME_UNAVAILABLE for problem in snapshot.problems):
        yield "The container runtime does not answer."


def _of_intent(sizes: Assessment, preflight: RestartPreflight) -> Iterator[str]:
    """What a person may overrule."""
    cure = "`hotplug run --once --restart-kubelet` restarts it all the same."
    if under(sizes.actual, sizes.state.cap) != sizes.actual:
        yield f"A new kubelet would advertise more than the cap. {cure}"
    if sizes.kubelet_reported and config_mismatch(sizes.kubelet_reported, preflight.config):
        yield f"It would start with another configuration than it runs with. {cure}"


def _of_the_pods(
    snapshot: NodeSnapshot, node: Node, preflight: RestartPreflight, resources: NodeResources
) -> Iterator[str]:
    if snapshot.pods is None:
        yield "The node's pods cannot be listed."
        return
    pods = [pod for pod in snapshot.pods if not pod.finished]
    room = resources.allocatable
    if snapshot.kubelet.hosts_control_plane:  # with the API server down too, the Node cannot be patched first
        room = {name: min(count, node.resources.allocatable[name]) for name, count in room.items()}
    unpinned = {dropped.pod_uid for dropped in preflight.repair.dropped}
    groups = (
        (refused(pods, room), "for lack of room"),
        (
            (pod for pod in pods if not allows(pod.placement, node.labels)),
            "as the Node's labels no longer match",
        ),
        ((pod for pod in pods if pod.idle_devices), "for a device held by a container that is not running"),
    )
    for group, why in groups:
        if names := _names(group):
            yield f"The kubelet would refuse {names} {why}."
    if names := _names(pod for pod in pods if pod.uid in unpinned):
        yield f"{names} would lose pinned CPUs or memory."


def _names(pods: Iterable[Pod]) -> str:
    return some(sorted(pod.label for pod in pods))
