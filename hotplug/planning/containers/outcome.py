"""What the results of a pass's steps mean: who has failed, what is left, and when to go on.

The executor only says what happened to each step. Backoff, and whether anything is a problem, are decided
here, so that they too can be tested by tables on a fake clock.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hotplug.model.changes import Change, Skipped
from hotplug.model.node import Problem
from hotplug.model.settings import Settings
from hotplug.planning.containers import problems
from hotplug.planning.containers.plan import ContainerPlan
from hotplug.planning.containers.retries import Failure, RetryQueue
from hotplug.planning.containers.snapshot import ContainerSnapshot
from hotplug.planning.containers.steps import Call, ContainerStep, changes_of

_UNRECORDED = "neither /run nor the Node has a record of the new size yet"
_USE_ROSE = "its use of memory or swap has just risen, so it is looked at again"


@dataclass(kw_only=True, slots=True)
class StepResults:
    """A step that is in neither list was not taken."""

    succeeded: list[ContainerStep] = field(default_factory=list)
    failed: list[tuple[ContainerStep, str]] = field(default_factory=list)
    outdated: set[str] = field(default_factory=set)
    """The IDs of containers whose step was dropped, as their use had risen since the snapshot."""
    unrecorded: bool = False
    """A required record could not be stored."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome:
    applied: Sequence[Change] = ()
    failures: Sequence[Failure] = ()
    """The failures of this pass."""
    retries: RetryQueue
    pending: int = 0
    """The containers that still need a change, or could not be read."""
    problems: Sequence[Problem] = ()
    retry_after: float | None = None
    """None if no work is left."""


def outcome_of(
    snapshot: ContainerSnapshot,
    plan: ContainerPlan,
    results: StepResults,
    settings: Settings,
    *,
    now: float,
    backoff: Callable[[int], float],
) -> Outcome:
    """`backoff` gives the delay after so many failures in a row."""
    if snapshot.runtime is None:
        return Outcome(retries=snapshot.retries, problems=plan.problems)
    done = {id(step) for step in results.succeeded}
    unfinished = {step.container.id: step.container.label for step in plan.needed if id(step) not in done}
    pending = unfinished.keys() | {each.id for each in snapshot.unread}

    new_failures = _new_failures(snapshot, results, now=now, backoff=backoff)
    failures = {name: each for name, each in snapshot.retries.failures.items() if name in pending}
    failures |= new_failures
    retried = _has_retried(snapshot.retries, results)
    cause = _UNRECORDED if results.unrecorded else problems.SLOW_RUNTIME
    waiting = [
        Skipped(label, _USE_ROSE if name in results.outdated else cause)
        for name, label in unfinished.items()
        if name not in failures
    ]

    delays = [max(each.retry_at - now, settings.retry_min / 2) for each in failures.values()]
    if waiting:
        delays.append(settings.retry_min if results.unrecorded else 0)
    if any(each.id not in failures for each in snapshot.unread):
        delays.append(settings.tick)
    return Outcome(
        applied=changes_of(results.succeeded),
        failures=list(new_failures.values()),
        retries=RetryQueue(failures, now if retried else snapshot.retries.last_retry_at),
        pending=len(pending),
        problems=(
            *problems.failed([Skipped(each.label, each.message) for each in failures.values()]),
            *problems.stale([*plan.stale, *waiting]),
            *problems.unchecked(plan.unchecked),
        ),
        retry_after=min(delays, default=None),
    )


def _new_failures(
    snapshot: ContainerSnapshot, results: StepResults, *, now: float, backoff: Callable[[int], float]
) -> dict[str, Failure]:
    errors = [(each.id, each.label, each.error) for each in snapshot.unread if each.error]
    errors += [(step.container.id, step.container.label, error) for step, error in results.failed]
    failures, before = {}, snapshot.retries
    for name, label, error in errors:
        # Files are tried in every pass. Were each such failure counted, the runtime's turn might never come.
        if before.is_due(name, snapshot.now):
            count = before.failures[name].count + 1 if name in before.failures else 1
            failures[name] = Failure(label, error.rstrip("."), count, now + backoff(count))
    return failures


def _has_retried(before: RetryQueue, results: StepResults) -> bool:
    taken = (*results.succeeded, *(step for step, _ in results.failed))
    return any(isinstance(step, Call) and step.container.id in before.failures for step in taken)
