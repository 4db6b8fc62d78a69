"""What `kubectl describe` shows of the autoscaler's decisions."""

from collections import Counter

from hotplug.model.fence import TAINT_KEY
from hotplug.model.node import MAX_CPUS, MAX_MEMORY, Event
from hotplug.model.text import counted, human_bytes
from hotplug.model.usage import Usage
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.pods import GROW_FOR
from hotplug.planning.autoscaling.snapshot import Attempt

GROWING, NOT_GROWING, PASSED_OVER = "NodeGrowing", "NoNodeCanGrow", "NodeGrewInVain"
AWAITING = "WaitingForRoom"
OPTED_OUT = Event(NOT_GROWING, f'No node grows for this pod: it is annotated {GROW_FOR}: "false".')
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
        message = f"No node can grow: none has a {MAX_CPUS} or {MAX_MEMORY} annotation, or a ResizePool."
        return Event(NOT_GROWING, message)
    listed = "; ".join(f"{counted(count, 'node')} {cause}" for cause, count in sorted(causes.items()))
    return Event(NOT_GROWING, f"No node can grow for this pod: {listed}.")


def not_offered(resource: str) -> Event:
    message = (
        f"No node grows for this pod: every node is short of {resource}, which none lists as allocatable. "
        "If a DRA driver provides it, hotplug cannot tell where such resource claims can be met."
    )
    return Event(NOT_GROWING, message)


def awaits_room(node: str) -> Event:
    return Event(AWAITING, f"Node {node} will have room for this pod once its terminating pods have gone.")


def awaits_relief(node: str) -> Event:
    message = (
        f"Node {node} can take this pod once the kubelet lifts its memory pressure taint, which it keeps for "
        "five minutes by default."
    )
    return Event(AWAITING, message)


def awaits_donors(node: str) -> Event:
    return Event(
        AWAITING, f"Node {node} will grow for this pod once others on its host have given idle memory back."
    )


def awaits_pool(pool: str) -> Event:
    return Event(AWAITING, f"The pool {pool} is at its limit, and its nodes are giving idle capacity up.")


def _in_use(usage: Usage) -> str:
    rate = f", rising by {human_bytes(usage.rate)} a second" if usage.rate else ""
    return f"{human_bytes(usage.used)} of {human_bytes(usage.allocatable)} is in use{rate}"


def growing_for_use(usage: Usage, to: Size) -> Event:
    message = f"The machine is growing to {human_bytes(to.memory)}: {_in_use(usage)}."
    return Event("GrowingForMemoryUse", message)


def cannot_grow_for_use(cause: str, usage: Usage) -> Event:
    message = (
        f"{_in_use(usage)}, and the node cannot grow: it is {as_state(cause)}. "
        "If use keeps rising, the kubelet will evict pods."
    )
    return Event("CannotGrowForMemoryUse", message, warning=True)


def as_state(cause: str) -> str:
    """A cause that completes "1 node", so that it completes "it is"."""
    return f"a node {cause}" if cause.startswith("with ") else cause


def donating(attempt: Attempt, to: str) -> Event:
    idle = human_bytes(attempt.start.memory - attempt.to.memory)
    return Event(
        "SharingHostMemory",
        f"Giving {idle} of idle memory back now, as its host is too short for {to} to grow.",
    )


def yielding(attempt: Attempt, to: str) -> Event:
    move = f"from {attempt.start} to {attempt.to}"
    return Event(
        "SharingPoolLimit", f"Shrinking {move} now, so that {to} can grow within their pool's limits."
    )


def growing_ahead(attempt: Attempt, pool: str, demands: list[str]) -> Event:
    move = f"from {attempt.start} to {attempt.to}"
    return Event(
        "GrowingForPool", f"The machine is growing {move}, for the pool {pool}: {', '.join(demands)}."
    )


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


def failed(node: str, seconds: float, cause: str, *, grows: bool) -> Event:
    wait = f"{seconds / 60:g} min"
    if grows:
        outcome = f"was not resized, and is left alone for {wait}, unless its pods run short of memory"
    else:
        outcome = f"did not shrink, and will not be asked to for {wait}"
    return Event("AutoscaleFailed", f"Node {node} {outcome}: {cause}", warning=True)
