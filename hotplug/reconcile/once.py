"""Both passes, for a command that runs once and reports."""

import time
from dataclasses import dataclass

from hotplug.model.errors import HotplugError
from hotplug.model.node import FAILURES, Problem
from hotplug.planning.changes import Change, Skipped
from hotplug.reconcile.containers import ContainerPass
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.machine import MachineOutcome, MachinePass
from hotplug.reconcile.observe import Observer

_CONTAINER_TRIES = 3


@dataclass(frozen=True, kw_only=True, slots=True)
class Report:
    machine: MachineOutcome
    """The first pass."""
    changes: tuple[Change, ...]
    skipped: tuple[Skipped, ...]
    problems: tuple[Problem, ...]
    errors: tuple[HotplugError, ...]

    def raise_failure(self) -> None:
        if self.errors:
            raise self.errors[0]
        for problem in self.problems:
            if problem.reason in FAILURES:
                raise HotplugError(problem.message)


def run_machine(edges: Edges) -> MachineOutcome:
    """One pass over the machine, with its events."""
    outcome = MachinePass(Observer(edges)).run()
    for event in outcome.events:
        try:
            edges.cluster().post_event(event)
        except HotplugError as error:
            outcome.errors.append(error)
    return outcome


def run_once(edges: Edges) -> Report:
    first = last = run_machine(edges)
    changes, errors, skipped = list(first.applied), list(first.errors), first.plan.skipped
    if first.seen.node:
        containers, trouble_changed = ContainerPass(edges), False
        for tries_left in reversed(range(_CONTAINER_TRIES)):
            outcome = containers.run()
            changes += outcome.applied
            trouble_changed |= outcome.trouble_changed
            if outcome.retry_in is None or not tries_left:
                break
            time.sleep(outcome.retry_in)
        skipped += outcome.plan.skipped
        errors += filter(None, [outcome.error])
        if trouble_changed:
            last = run_machine(edges)
            changes += last.applied
            errors += last.errors
    return Report(
        machine=first,
        changes=tuple(changes),
        skipped=skipped,
        problems=last.plan.problems,
        errors=tuple(errors),
    )
