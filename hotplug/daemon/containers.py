"""The daemon's worker for the containers: it makes a pass when woken, and says when the next is due.

It has a thread of its own, so a runtime that hangs never delays the Node. The Node must not say that all is
well meanwhile, so passes that keep failing, or stand still, are reported too.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import structlog

from hotplug.cluster.worker import Worker
from hotplug.daemon.changes import log_changes
from hotplug.daemon.events import EventOutbox
from hotplug.daemon.metrics import Metrics
from hotplug.model.errors import HotplugError
from hotplug.model.text import some
from hotplug.planning.containers import problems
from hotplug.reconcile.containers.reconciler import ContainerPreview, ContainerReconciler, ContainerResult
from hotplug.reconcile.observe import Observer

Pass = Callable[[], float | None]
_LOCK_WAIT = 2

log = structlog.get_logger()


class ContainerLoop:
    def __init__(
        self,
        observer: Observer,
        reconciler: ContainerReconciler,
        events: EventOutbox,
        metrics: Metrics,
        *,
        guarded: Callable[[str, Pass], float | None],
        on_report: Callable[[], None],
        dry_run: bool,
    ) -> None:
        """`on_report` wakes the node's loop, which puts the containers' problems in the condition."""
        self._settings, self._clock = observer.settings, observer.clock
        self._reconciler, self._events, self._metrics = reconciler, events, metrics
        self._on_report, self._dry_run = on_report, dry_run
        self.worker = Worker("containers", lambda: guarded("containers", self._pass))
        self._inputs: object = None
        self._failing_since: float | None = None

    def notice(self, inputs: object, *, after: float = 0) -> None:
        """`inputs` is what the node's loop knows that the containers' values depend on."""
        if inputs != self._inputs:
            self._inputs = inputs
            self.worker.wake(after)

    def report_if_stuck(self) -> None:
        """For another thread. A pass reports as it ends, which under a long cri_timeout can be too late."""
        if not self._dry_run and self.worker.is_stuck(self._settings.pending_after):
            self._report_no_pass(
                f"a pass stands still, probably as {problems.SLOW_RUNTIME}.", since=-math.inf
            )

    def _pass(self) -> float | None:
        if self._dry_run:
            preview = self._reconciler.preview()
            log_changes(preview.plan.changes, preview.plan.skipped, dry_run=True)
            pending = {step.container.id for step in preview.plan.needed}
            self._finish(preview, pending=len(pending) + len(preview.snapshot.unread))
            watchful = pending or preview.snapshot.unread
            return self._settings.sweep_interval if watchful else preview.plan.requeue_after
        result = self._reconcile()
        self._tell(result)
        self._finish(result, pending=result.outcome.pending)
        delays = (result.plan.requeue_after, result.outcome.retry_after, result.published.next_due)
        return min((delay for delay in delays if delay is not None), default=None)

    def _reconcile(self) -> ContainerResult:
        inputs = self._inputs

        def is_current() -> bool:
            self.worker.beat()
            return inputs == self._inputs

        try:
            result = self._reconciler.run(is_current=is_current, wait=_LOCK_WAIT)
        except Exception as error:
            since = self._failing_since = self._failing_since or self._clock.uptime()
            is_ours = not isinstance(error, HotplugError)
            self._report_no_pass(
                "an internal error. Read hotplug's log." if is_ours else str(error), since=since
            )
            raise
        self._failing_since = None
        return result

    def _report_no_pass(self, cause: str, *, since: float) -> None:
        with suppress(HotplugError):
            if self._reconciler.report_no_pass(cause, since=since).changed:
                self._on_report()

    def _tell(self, result: ContainerResult) -> None:
        outcome, published = result.outcome, result.published
        if published.changed:
            self._on_report()
        log_changes(outcome.applied, result.plan.skipped, dry_run=False)
        if published.newly_kept:
            self._events.announce([problems.kept_event(published.newly_kept)])
        self._metrics.container_updates.inc(len({change.name for change in outcome.applied}))
        self._metrics.errors.labels("containers").inc(len(outcome.failures))
        if outcome.failures:
            # One line for a pass, as a runtime that fails one container usually fails them all.
            first = min(outcome.failures, key=lambda each: each.label)
            names = sorted(each.label for each in outcome.failures)
            log.warning("update failed", name=some(names), error=first.message, once=first.message)

    def _finish(self, result: ContainerPreview, *, pending: int) -> None:
        if result.error:
            self._metrics.pending_containers.set(math.nan if result.plan.problems else 0)
            raise result.error
        self._metrics.pending_containers.set(pending)
        self._metrics.show_kept_limits(result.plan.kept)
        self._metrics.last_pass.labels("containers").set_to_current_time()
