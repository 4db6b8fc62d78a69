"""The plan for the containers: which steps to take, and in what order.

1. The values about to be written are recorded, or a later process would take them for somebody's choice.
2. Every OOM score is written. These cost microseconds, and no sick runtime can hold them up.
3. So are the limits that go straight to a cgroup's files.
4. The runtime, or systemd, is called for one container at a time, in the turns that `retries` gives.

A node with nothing to correct plans no step.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hotplug.model.changes import Change, KeptLimit, Skipped
from hotplug.model.node import Problem
from hotplug.model.settings import Settings
from hotplug.planning.containers import problems
from hotplug.planning.containers.corrections import Corrections, find_corrections
from hotplug.planning.containers.pace import Pace
from hotplug.planning.containers.snapshot import ContainerSnapshot, GivenValues
from hotplug.planning.containers.steps import ContainerStep, SaveGivenValues, Step, changes_of


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerPlan:
    steps: Sequence[Step] = ()
    needed: Sequence[ContainerStep] = ()
    """Every correction, also of the containers that are in backoff and so have no step yet."""
    kept: Sequence[KeptLimit] = ()
    skipped: Sequence[Skipped] = ()
    stale: Sequence[Skipped] = ()
    """The containers that need a change and will not get it."""
    unchecked: Sequence[Skipped] = ()
    """The containers that may need one."""
    runtime_problem: Problem | None = None
    requeue_after: float | None = None

    @property
    def changes(self) -> tuple[Change, ...]:
        return changes_of(self.needed)

    @property
    def problems(self) -> tuple[Problem, ...]:
        """The problems that remain even if every step succeeds."""
        if self.runtime_problem:
            return (self.runtime_problem,)
        return (*problems.stale(self.stale), *problems.unchecked(self.unchecked))


def plan_containers(snapshot: ContainerSnapshot, settings: Settings, pace: Pace) -> ContainerPlan:
    if snapshot.runtime is None:
        return _plan_without_runtime(snapshot)
    found = find_corrections(snapshot, snapshot.runtime, settings)
    _note_unread(found, snapshot)
    needed: list[ContainerStep] = [*found.scores, *found.direct_writes, *found.calls]
    steps = _ordered_steps(found, snapshot, pace)
    if snapshot.paused:
        labels = dict.fromkeys(step.container.label for step in needed)
        found.stale += [Skipped(label, "the node is paused") for label in labels]
        found.skipped, needed, steps = [Skipped("containers", "paused")], [], []
    watchful = found.could_go_stale or found.stale or found.unchecked
    return ContainerPlan(
        steps=(*_recording(found, snapshot, writes_follow=bool(steps)), *steps),
        needed=needed,
        kept=sorted(found.kept, key=lambda each: (each.name, each.field)),
        skipped=found.skipped,
        stale=found.stale,
        unchecked=found.unchecked,
        requeue_after=settings.sweep_interval if watchful else None,
    )


def _plan_without_runtime(snapshot: ContainerSnapshot) -> ContainerPlan:
    # A runtime that restarts on a node that was never resized is none of our business.
    if snapshot.is_as_booted and not (snapshot.had_problems or snapshot.given.written):
        return ContainerPlan()
    return ContainerPlan(runtime_problem=problems.runtime_unavailable(snapshot.runtime_error))


def _note_unread(found: Corrections, snapshot: ContainerSnapshot) -> None:
    for each in snapshot.unread:
        if each.error:
            found.skipped.append(Skipped(each.label, f"cannot be read: {each.error}"))
        elif each.id not in snapshot.retries.failures and not snapshot.is_as_booted:
            found.unchecked.append(Skipped(each.label, problems.SLOW_RUNTIME))


def _ordered_steps(found: Corrections, snapshot: ContainerSnapshot, pace: Pace) -> list[ContainerStep]:
    calls = {step.container.id: step for step in found.calls}
    waiting = [step.container for step in found.calls]
    turns = snapshot.retries.in_turn(waiting, now=snapshot.now, turn=pace.turn)
    return [*found.scores, *found.direct_writes, *(calls[container.id] for container in turns)]


def _recording(found: Corrections, snapshot: ContainerSnapshot, *, writes_follow: bool) -> list[Step]:
    running = {each.id for each in snapshot.containers} | {each.id for each in snapshot.unread}
    scores = snapshot.given.written | found.given_scores
    limits = (snapshot.given.limits or {}) | found.given_limits
    scores = {name: values for name, values in scores.items() if values and name in running}
    limits = {name: values for name, values in limits.items() if values and name in running}
    given = GivenValues(scores, limits if scores or limits else None)
    if given == snapshot.given and not writes_follow:
        return []
    # The size on the Node explains the values just as well, so only one of the two need be stored.
    return [SaveGivenValues(boot=snapshot.boot, given=given, required=not snapshot.size_is_stored)]
