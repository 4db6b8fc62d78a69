"""Both passes, for a command that runs once and reports."""

import time
from dataclasses import dataclass, replace

from hotplug.model.errors import HotplugError
from hotplug.model.fence import FenceKind
from hotplug.model.node import FAILURES, Problem
from hotplug.planning.changes import Change, Skipped
from hotplug.planning.steps import PatchSpec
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

    @property
    def fence(self) -> FenceKind | None:
        """The one that stands."""
        return self.machine.seen.node.fence_kind if self.machine.seen.node else None

    def raise_failure(self) -> None:
        if self.errors:
            raise self.errors[0]
        for problem in self.problems:
            if problem.reason in FAILURES:
                raise HotplugError(problem.message)


def run_machine(edges: Edges, *, uninstalling: bool = False) -> MachineOutcome:
    """Passes over the machine until no fence stands, and their events."""
    machine, settings = MachinePass(Observer(edges, uninstalling=uninstalling)), edges.settings
    try:
        outcome = machine.run()
        give_up_at = time.monotonic() + settings.fence_timeout
        while machine.may_be_fenced and time.monotonic() < give_up_at:
            time.sleep(settings.retry_min)
            last = machine.run()
            outcome = replace(
                last, applied=outcome.applied + last.applied, events=outcome.events + last.events
            )
            if not (last.errors or last.seen.failed(PatchSpec)):  # the fence has a deadline of its own
                give_up_at = time.monotonic() + settings.fence_timeout
    finally:
        machine.end_fence(patience=0)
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
