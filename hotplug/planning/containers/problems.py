"""Why containers are stale, or may be, in the words of the Node's condition."""

from collections.abc import Sequence

from hotplug.model.changes import Skipped
from hotplug.model.node import Problem, Reason
from hotplug.model.text import counted, some


def failed(containers: Sequence[Skipped]) -> list[Problem]:
    return _summary(
        Reason.CONTAINER_FAILED, "Cannot update {}: {}. Retrying; check the container runtime.", containers
    )


def stale(containers: Sequence[Skipped]) -> list[Problem]:
    return _summary(Reason.CONTAINERS_STALE, "Stale values remain in {}: {}.", containers)


def unchecked(containers: Sequence[Skipped]) -> list[Problem]:
    return _summary(Reason.CONTAINERS_UNCHECKED, "Cannot check {}: {}.", containers)


def pass_failed(cause: str) -> Problem:
    return Problem(Reason.CONTAINERS_UNCHECKED, f"Cannot check any container: {cause}")


def _summary(reason: Reason, form: str, containers: Sequence[Skipped]) -> list[Problem]:
    """With the cause of the first, as a condition must stay short."""
    ordered = sorted(containers, key=lambda each: each.name)
    which = f"{counted(len(ordered), 'container')} ({some([each.name for each in ordered])})"
    return [Problem(reason, form.format(which, first.reason)) for first in ordered[:1]]
