"""What `kubectl describe` shows of the autoscaler's decisions."""

from collections import Counter

from hotplug.model.fence import TAINT_KEY
from hotplug.model.node import MAX_CPUS, MAX_MEMORY, Event
from hotplug.model.text import counted
from hotplug.planning.autoscaling.snapshot import Attempt

GROWING, NOT_GROWING, PASSED_OVER = "NodeGrowing", "NoNodeCanGrow", "NodeGrewInVain"
WAITS_FOR_VOLUME = Event(NOT_GROWING, "No node grows for this pod: it waits for a volume, not for room.")
HAS_RESOURCE_CLAIMS = Event(
    NOT_GROWING, "No node grows for this pod: hotplug cannot tell where its resource claims can be met."
)
TOLERATES_FENCE = Event(
    NOT_GROWING,
    f"No node grows for this pod: it tolerates the taint {TAINT_KEY}, so it could be bound before the "
    "kubelet has seen the new size. The kubelet would then fail it for good if it has no controller, or "
    "evict other pods if it is critical. Narrow its tolerations, or grow a node before you create it.",
)


def growing(node: str, attempt: Attempt) -> Event:
    return Event(GROWING, f"Node {node} is growing from {attempt.start} to {attempt.to} for this pod.")


def no_node(causes: Counter[str]) -> Event:
    if not causes:
        return Event(NOT_GROWING, f"No node can grow: none has a {MAX_CPUS} or {MAX_MEMORY} annotation.")
    listed = "; ".join(f"{counted(count, 'node')} {cause}" for cause, count in sorted(causes.items()))
    return Event(NOT_GROWING, f"No node can grow for this pod: {listed}.")


def has_room(node: str) -> Event:
    return Event(NOT_GROWING, f"No node grows for this pod: {node} has room, so size is not the obstacle.")


def passed_over(node: str) -> Event:
    message = (
        f"Node {node} grew for this pod, but the scheduler has not placed it there. No node will grow for it "
        "again. The FailedScheduling event has the scheduler's reason."
    )
    return Event(PASSED_OVER, message, warning=True)


def bad_annotation(error: str) -> Event:
    return Event(
        "BadAutoscalerAnnotation", f"{error} Until then the autoscaler leaves this node alone.", True
    )


def unreadable(error: str) -> Event:
    return Event("UnreadableNode", f"The autoscaler leaves this node alone: {error}", warning=True)


def no_machine(problem: str) -> Event:
    return Event("MachineNotFound", f"The autoscaler cannot resize this node: {problem}", warning=True)


def one_way(why: str) -> Event:
    return Event(
        "GrowthIsOneWay", f"The autoscaler may be unable to give back what this node gets: {why}", True
    )


def failed(node: str, seconds: float) -> Event:
    """The hypervisor's own words stay out of the cluster, as nobody knows what they hold."""
    message = f"Node {node} was not resized, and is left alone for {seconds / 60:g} min."
    return Event("AutoscaleFailed", f"{message} The autoscaler's log says why.", warning=True)
