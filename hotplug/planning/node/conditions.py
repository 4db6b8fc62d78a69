"""The two Node conditions, and the events that go with a change in them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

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
from hotplug.model.resources import describe_move
from hotplug.model.text import printable, without_noise
from hotplug.planning.sizes.rules import Loss, loss
from hotplug.planning.steps import PatchStatus, Step

_LONGEST_MESSAGE = 1000


def pending_condition(problems: Iterable[Problem]) -> Condition:
    ranked = sorted(problems, key=lambda problem: list(Reason).index(problem.reason))
    if not ranked:
        return Condition(type=PENDING, active=False, reason="UpToDate", message="Nothing is left to apply.")
    message = printable(" ".join(problem.message for problem in ranked), _LONGEST_MESSAGE)
    return Condition(type=PENDING, active=True, reason=ranked[0].reason.value, message=message)


def unplug_condition(lost: Loss, *, pods_fit: bool | None, cordoned: bool) -> Condition:
    if not lost:
        return Condition(type=UNPLUGGED, active=False, reason="NothingLost", message="Nothing has been lost.")
    fit = {
        True: " The running pods still fit.",
        False: " The running pods no longer fit; `hotplug status` names them.",
        None: "",
    }[pods_fit] + " hotplug has cordoned the node until this clears." * cordoned
    message = f"Lost {lost}.{fit} Restore what was lost, or run `hotplug accept` to keep the smaller size."
    return Condition(
        type=UNPLUGGED, active=True, reason="ResourcesLost", message=printable(message, _LONGEST_MESSAGE)
    )


def conditions_to_write(node: Node, wanted: Sequence[Condition], now: float) -> tuple[Condition, ...]:
    """Both or neither, so that their heartbeats stay one write."""
    stamped, due = [], False
    for condition in wanted:
        old = node.conditions.get(condition.type)
        since = old.since if old and old.active == condition.active else now
        stamped.append(replace(condition, heartbeat=now, since=since))
        # abs(), or a clock set back would silence the heartbeat until it had caught up.
        due |= not old or _gist(old) != _gist(condition) or abs(now - old.heartbeat) >= HEARTBEAT
    return tuple(stamped) if due else ()


def plan_report(node: Node, problems: Sequence[Problem], now: float) -> tuple[Step, ...]:
    """For a pass that cannot plan the rest. It may raise HotPlugPending, and never clears it."""
    due = conditions_to_write(node, [pending_condition(problems)], now) if problems else ()
    return (Step(PatchStatus(NodePatch(conditions=due))),) if due else ()


def _gist(condition: Condition | None) -> tuple[bool, str, str] | None:
    return (condition.active, condition.reason, without_noise(condition.message)) if condition else None


def events_between(before: Node, after: Node) -> list[Event]:
    """What a pass that turned one Node into the other has to announce."""
    events = []
    if move := describe_move(before.resources.size, after.resources.size):
        events.append(Event("NodeResized", f"Capacity changed: {move}."))
    if (before.cordon_owner, after.cordon_owner) == ("unplug", "operator") and not before.current_state:
        message = (
            "hotplug cordoned this node before it rebooted, and cannot tell whether it has been drained "
            f"since. To open it: `kubectl uncordon {after.name}`."
        )
        events.append(Event("CordonKept", message, warning=True))
    old, new = before.conditions.get(UNPLUGGED), after.conditions.get(UNPLUGGED)
    if new and new.active and not (old and old.active and _same_loss(before, after)):
        events.append(Event("HotUnplugDetected", new.message, warning=True))
    old, new = before.conditions.get(PENDING), after.conditions.get(PENDING)
    if new and new.reason in FAILURES and not (old and old.reason == new.reason):
        events.append(Event("FailedNodeResize", new.message, warning=True))
    return events


def _same_loss(before: Node, after: Node) -> bool:
    old, new = before.current_state, after.current_state
    return not (old and new) or loss(old.accepted, old.actual) == loss(new.accepted, new.actual)
