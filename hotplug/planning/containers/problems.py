"""Why containers are stale, or may be, in the words of the Node's condition; and when to say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hotplug.model.changes import KeptLimit, Skipped
from hotplug.model.node import FAILURES, Event, Problem, Reason
from hotplug.model.text import counted, some

SLOW_RUNTIME = "the container runtime is slow to answer"


def failed(containers: Sequence[Skipped]) -> list[Problem]:
    return _summary(
        Reason.CONTAINER_FAILED, "Cannot update {}: {}. Retrying; check the container runtime.", containers
    )


def stale(containers: Sequence[Skipped]) -> list[Problem]:
    return _summary(Reason.CONTAINERS_STALE, "Stale values remain in {}: {}.", containers)


def unchecked(containers: Sequence[Skipped]) -> list[Problem]:
    return _summary(Reason.CONTAINERS_UNCHECKED, "Cannot check {}: {}.", containers)


def runtime_unavailable(error: str) -> Problem:
    return Problem(Reason.RUNTIME_UNAVAILABLE, f"Containers may be stale: {error}")


def pass_failed(cause: str) -> Problem:
    return Problem(Reason.CONTAINERS_UNCHECKED, f"Cannot check any container: {cause}")


def kept_event(kept: Sequence[KeptLimit]) -> Event:
    """One Event for all the limits that a pass has begun to keep. It is no warning, as nothing is wrong."""
    first = kept[0]
    return Event(
        "ContainerLimitKept",
        f"Kept the higher limit of {_which([each.name for each in kept])} until it restarts. "
        f"{first.name} keeps its {first.field}: {first.reason}.",
    )


@dataclass(frozen=True, slots=True)
class Ripened:
    reported: tuple[Problem, ...]
    first_seen: Mapping[Reason, float]
    next_due: float | None
    """The seconds until a problem that is held back is old enough."""


def ripen(
    found: Sequence[Problem],
    *,
    reported: Sequence[Problem],
    first_seen: Mapping[Reason, float],
    seen_at: float,
    now: float,
    grace: float,
) -> Ripened:
    """Holds back what is new and no failure: a pod's spec may trail its container for a moment."""
    first_seen = {each.reason: first_seen.get(each.reason, seen_at) for each in found}
    at_once = FAILURES | {each.reason for each in reported}
    waits = {reason: at + grace - now for reason, at in first_seen.items() if reason not in at_once}
    waits = {reason: wait for reason, wait in waits.items() if wait > 0}
    ripe = tuple(each for each in found if each.reason not in waits)
    return Ripened(ripe, first_seen, min(waits.values(), default=None))


def _summary(reason: Reason, form: str, containers: Sequence[Skipped]) -> list[Problem]:
    """With the cause of only the first, as a condition must stay short."""
    if not containers:
        return []
    first = min(containers, key=lambda each: each.name)
    return [Problem(reason, form.format(_which([each.name for each in containers]), first.reason))]


def _which(labels: Sequence[str]) -> str:
    names = sorted(set(labels))
    return f"{counted(len(names), 'container')} ({some(names)})"
