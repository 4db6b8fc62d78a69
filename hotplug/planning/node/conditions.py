"""The two Node conditions, and the events that go with a change in them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hotplug.model.hints import for_pod
from hotplug.model.node import (
    FAILURES,
    HEARTBEAT,
    PENDING,
    UNPLUGGED,
    Condition,
    Event,
    Node,
    NodePatch,
    Problem,
    Reason,
)
from hotplug.model.request import Response, Verb
from hotplug.model.resize import readable_record
from hotplug.model.resources import describe, describe_move
from hotplug.model.state import Shrink, State
from hotplug.model.text import printable, without_noise
from hotplug.planning.sizes.rules import Loss, loss
from hotplug.planning.steps import PatchStatus, Step

_LONGEST_MESSAGE = 1000


def pending_condition(problems: Iterable[Problem], shrink: Shrink | None = None) -> Condition:
    ranked = sorted(problems, key=lambda problem: list(Reason).index(problem.reason))
    if not ranked:
        message = "Nothing is left to apply."
        if shrink and shrink.ready:
            message = f"A shrink to {_size(shrink)} is prepared, and waits for `hotplug shrink finish`."
        return Condition(type=PENDING, active=False, reason="UpToDate", message=message)
    message = printable(" ".join(problem.message for problem in ranked), _LONGEST_MESSAGE)
    return Condition(type=PENDING, active=True, reason=ranked[0].reason.value, message=message)


def unplug_condition(lost: Loss, *, pods_fit: bool | None, cordoned: bool, cause: str = "") -> Condition:
    if not lost:
        return Condition(type=UNPLUGGED, active=False, reason="NothingLost", message="Nothing has been lost.")
    fit = {
        True: " The running pods still fit.",
        False: " The running pods no longer fit; `hotplug status` names them.",
        None: "",
    }[pods_fit] + (" hotplug has cordoned the node until this clears." if cordoned else "")
    cure = cause or "Restore what was lost, or run `hotplug accept` to keep the smaller size."
    message = f"Lost {lost}.{fit} {cure}"
    return Condition(
        type=UNPLUGGED, active=True, reason="ResourcesLost", message=printable(message, _LONGEST_MESSAGE)
    )


def conditions_to_write(node: Node, wanted: Sequence[Condition], now: float) -> tuple[Condition, ...]:
    """Both or neither, so that their heartbeats stay one write."""
    stamped, due = [], False
    for condition in wanted:
        old = node.conditions.get(condition.type)
        since = old.since if old and old.active == condition.active else now
        new = replace(condition, message=for_pod(condition.message, node.pod), heartbeat=now, since=since)
        stamped.append(new)
        # abs(), or a clock set back would silence the heartbeat until it had caught up.
        due |= not old or _gist(old) != _gist(new) or abs(now - old.heartbeat) >= HEARTBEAT
    return tuple(stamped) if due else ()


def plan_report(node: Node, wanted: Sequence[Condition], now: float) -> tuple[Step, ...]:
    """A write of conditions alone, which needs no dry run and no room among the annotations."""
    due = conditions_to_write(node, wanted, now)
    return (Step(PatchStatus(NodePatch(conditions=due))),) if due else ()


def _gist(condition: Condition | None) -> tuple[bool, str, str] | None:
    return (condition.active, condition.reason, without_noise(condition.message)) if condition else None


def events_between(before: Node, after: Node) -> list[Event]:
    """What a pass that turned one Node into the other has to announce."""
    events = []
    if move := describe_move(before.resources.size, after.resources.size):
        events.append(Event("NodeResized", f"Capacity changed: {move}."))
    events += _shrink_events(before, after)
    if (before.cordon_owner, after.cordon_owner) == ("unplug", "operator") and not before.current_state:
        message = (
            "hotplug cordoned this node before it rebooted, and cannot tell whether it has been drained "
            f"since. To open it: `kubectl uncordon {after.name}`."
        )
        events.append(Event("CordonKept", message, warning=True))
    return events + _unplug_events(before, after) + _pending_events(before, after)


def _unplug_events(before: Node, after: Node) -> list[Event]:
    old, new = before.conditions.get(UNPLUGGED), after.conditions.get(UNPLUGGED)
    was_active, states = bool(old and old.active), (before.current_state, after.current_state)
    if new and new.active and (not was_active or _has_lost_more(*states)):
        return [Event("HotUnplugDetected", new.message, warning=True)]
    if new and was_active and not new.active:
        if accepted := _accepted_loss(*states):
            return [Event("HotUnplugAccepted", f"The loss of {accepted} is accepted as the normal size.")]
        return [Event("HotUnplugCleared", "Nothing is missing any longer.")]
    return []


def _has_lost_more(old: State | None, new: State | None) -> bool:
    """What comes back bit by bit changes the loss too, and is no new unplug."""
    if old is None or new is None:
        return False
    was, now = loss(old.accepted, old.actual), loss(new.accepted, new.actual)
    return len(now.cpus) > len(was.cpus) or now.memory > was.memory


def _accepted_loss(old: State | None, new: State | None) -> Loss:
    return loss(old.accepted, new.actual) if old and new else Loss()


def _pending_events(before: Node, after: Node) -> list[Event]:
    old, new = before.conditions.get(PENDING), after.conditions.get(PENDING)
    if new and new.reason in FAILURES and not (old and old.reason == new.reason):
        return [Event("FailedNodeResize", new.message, warning=True)]
    if old and new and old.active and not new.active:
        return [Event("HotPlugUpToDate", f"{old.reason} has cleared. {new.message}")]
    return []


def _size(shrink: Shrink) -> str:
    return " and ".join(describe(name, count) for name, count in shrink.to.amounts().items())


def _why_undone(shrink: Shrink, node: Node, responses: list[Response]) -> str:
    """Who has undone it, and why."""
    record, request = readable_record(node), node.request
    is_own = record and shrink.request and record.status.shrink == shrink.request
    owner = record.spec.by if record and is_own else "hotplug shrink prepare"
    if error := next((each.error for each in responses if each.error), ""):
        return f"by the node's daemon, which could not do what {owner} asked: {error}"
    if request and request.verb is Verb.ABORT_SHRINK:
        if not (record and is_own):
            return "by `hotplug shrink abort`."
        if record.status.request != request.id:
            return f"by `hotplug shrink abort`, in the middle of a resize by {owner}."
        return f"by {owner}: {record.status.cause or 'an earlier run had left it unfinished.'}"
    if shrink.deadline and not any(each.is_preparing for each in responses):
        return f"by the node's daemon: its deadline passed, and {owner} had not finished it."
    return f"by the node's daemon: {owner} has withdrawn its request, or hotplug is being uninstalled."


def _shrink_events(old_node: Node, new_node: Node) -> list[Event]:
    before, after = old_node.current_state, new_node.current_state
    old, new = (state.shrink if state else None for state in (before, after))
    was, response = (state.response if state else None for state in (before, after))
    if new and not old:
        return [Event("ShrinkStarted", f"Preparing to shrink to {_size(new)}.")]
    if new and response and response.deadline == new.deadline and not (was and was.done):
        return [Event("ShrinkPrepared", f"Prepared to shrink to {_size(new)}. Nothing is unplugged yet.")]
    if old and not new:
        if response and response.finished:
            return [Event("ShrinkFinished", " ".join((f"Shrunk to {_size(old)}.", *response.warnings)))]
        responses = [each for each in (response, was) if each]
        message = f"The shrink to {_size(old)} is undone {_why_undone(old, old_node, responses)}"
        failed = any(each.error for each in responses)
        return [Event("ShrinkUndone", printable(message, _LONGEST_MESSAGE), warning=failed)]
    return []
