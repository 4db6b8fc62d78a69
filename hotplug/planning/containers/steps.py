"""The steps of a plan for the containers. Each holds all that is needed to carry it out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hotplug.model.changes import Change
from hotplug.model.pod import Container
from hotplug.planning.containers.snapshot import GivenValues


@dataclass(frozen=True, kw_only=True, slots=True)
class SaveGivenValues:
    boot: str
    given: GivenValues
    required: bool
    """If it is required and fails, no later step is taken."""


@dataclass(frozen=True, kw_only=True, slots=True)
class WriteScores:
    """Runtimes ignore the score in an update, so it is written to each process."""

    container: Container
    score: int
    replaces: Mapping[int, int]
    """By PID, the scores that are to give way."""
    stale_scores: frozenset[int]
    """The scores that also give way in a process forked since the snapshot."""
    changes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class SetLimits:
    container: Container
    limits: Mapping[str, int | None]
    """By cgroup file, only those that change."""
    peaks_at_most: Mapping[str, int]
    """By cgroup file. The step is dropped if the container's use has passed that since the snapshot."""
    page_size: int
    """The kernel rounds each limit down to this."""
    changes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class WriteLimits(SetLimits):
    """Write the cgroup's files, without the runtime or systemd."""


@dataclass(frozen=True, slots=True)
class SetUnitLimits(SetLimits):
    """Set them on the container's systemd scope too, so that a reload of systemd does not undo them."""


@dataclass(frozen=True, slots=True)
class UpdateContainer(SetLimits):
    """Call the runtime's UpdateContainerResources."""

    score: int | None
    """None if the container's score is somebody else's business."""


Call = UpdateContainer | SetUnitLimits
"""The steps that wait for another program, which can hang."""
ContainerStep = WriteScores | WriteLimits | Call
Step = SaveGivenValues | ContainerStep


def changes_of(steps: Iterable[ContainerStep]) -> tuple[Change, ...]:
    """Each container's changes stand together, so that a dry run and a real one list them alike."""
    changes = (change for step in steps for change in step.changes)
    return tuple(sorted(changes, key=lambda change: change.name))
