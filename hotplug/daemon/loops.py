"""What the node's worker does when woken: make a pass, report it, and say when the next is due."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from hotplug import __version__
from hotplug.cluster.api import ApiError
from hotplug.cluster.retry import backoff
from hotplug.cluster.worker import Worker
from hotplug.daemon.changes import log_changes
from hotplug.daemon.containers import ContainerLoop
from hotplug.daemon.events import EventOutbox
from hotplug.daemon.metrics import Metrics
from hotplug.daemon.readiness import Examination, ReadinessLoop
from hotplug.daemon.recorder import ErrorRecorder
from hotplug.daemon.usage import UsageLoop
from hotplug.daemon.witness import WitnessLoop
from hotplug.host.sysroot import BusyError
from hotplug.model.errors import HotplugError
from hotplug.model.kubelet import NEWEST_KNOWN
from hotplug.model.node import FAILURES, HEARTBEAT, Problem, Reason
from hotplug.planning import problems
from hotplug.planning.node.conditions import pending_condition
from hotplug.planning.snapshot import ANY_REQUEST, Intent
from hotplug.reconcile.containers.reconciler import ContainerReconciler
from hotplug.reconcile.node import NodeReconciler, NodeResult
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.timers import SettleTimers

_OF_CONTAINERS = (Reason.RUNTIME_UNAVAILABLE, Reason.CONTAINER_FAILED)
"""Their loop counts these as its own errors."""
_REPEAT_PENDING = 3600
_LOCK_WAIT = 2
_PAST_DUE = 0.01  # so that a timer never ends just before the time that it was set for

log = structlog.get_logger()


class Loops:
    def __init__(
        self,
        observer: Observer,
        machine: NodeReconciler,
        containers: ContainerReconciler,
        timers: SettleTimers,
        recorder: ErrorRecorder,
        metrics: Metrics,
        examine: Callable[[], Examination],
        *,
        dry_run: bool,
    ) -> None:
        self._settings, self._clock = observer.settings, observer.clock
        self._recorder = recorder
        self._metrics = metrics
        self._dry_run = dry_run
        self._timers = timers
        self.events = EventOutbox(observer.cluster, self.guarded)
        self.machine = Worker("machine", lambda: self.guarded("machine", self._machine_pass))
        self.containers = ContainerLoop(
            observer,
            containers,
            self.events,
            metrics,
            guarded=self.guarded,
            on_report=self.machine.wake,
            dry_run=dry_run,
        )
        self.readiness = ReadinessLoop(examine, self.guarded, self.machine.wake, metrics, self._settings)
        self.witness = WitnessLoop(
            observer.witness, self.guarded, self.machine.wake, metrics, dry_run=dry_run
        )
        self.usage = UsageLoop(observer, self.guarded, metrics.memory_in_use.set, dry_run=dry_run)
        self._machine = machine
        self._failures: dict[str, int] = {}
        self._unfinished = 0
        self._reasons: set[Reason] = set()
        self._recheck_at = 0.0
        self._announced = False
        self.unplugged = False

    def stop(self) -> None:
        """A pass may be cut at any point, so a slow one is not waited for. But no fence is left standing."""
        self._machine.cancel()
        for worker in (self.machine, self.containers.worker, self.readiness.worker, self.witness.worker):
            worker.stop()
        self.usage.stop()
        self.containers.worker.join(1)
        self.machine.join(self._settings.api_timeout if self._machine.may_be_fenced else 1)
        try:
            self._machine.end_fence(patience=self._settings.fence_timeout / 4)
        except HotplugError as error:
            log.error("the Node stays fenced until hotplug runs again", error=str(error))
        else:
            if self._announced:
                self._machine.sign_off()
        self.events.close()

    def guarded(self, source: str, work: Callable[[], float | None]) -> float | None:
        """Whatever goes wrong, say it once and come back later."""
        began = time.monotonic()
        try:
            again = work()
        except BusyError:
            return backoff(1, self._settings)
        except Exception as error:
            if isinstance(error, HotplugError):
                self._recorder.failing(source, str(error))
            else:
                log.exception("internal error", source=source, once=(source, type(error)))
                self._recorder.keep(f"internal error in the {source} loop: {type(error).__name__}")
            self._metrics.errors.labels(source).inc()
            failures = self._failures[source] = self._failures.get(source, 0) + 1
            delay = backoff(failures, self._settings)
            if source == "machine":  # a failing pass must still follow a fall, and report itself, in time
                delay = min(delay, self._timers.next_due(since=began) + _PAST_DUE)
            return delay + (error.retry_after if isinstance(error, ApiError) else 0)
        self._failures[source] = 0
        self._recorder.working(source)
        return again

    def _machine_pass(self) -> float | None:
        began = time.monotonic()
        try:
            result = (
                self._machine.preview(Intent())
                if self._dry_run
                else self._machine.run(self._intent, wait=_LOCK_WAIT)
            )
        except BusyError:
            raise
        except Exception as error:
            self._report_failure(
                str(error) if isinstance(error, HotplugError) else "an internal error. See its log."
            )
            raise
        if any(event.reason == "NodeResized" for event in result.events):
            self._metrics.resizes.inc()
            self._metrics.latency.observe(time.monotonic() - self.machine.woken_at)
        plan, node = result.plan, result.snapshot.node
        self.unplugged = bool(plan.sizes.lost)
        state = node.state if node else None
        self._announced = bool(
            state
            and (state.daemon, state.pod) == (__version__, self._settings.pod or "")
            and state.takes_requests
            and not state.stopped
        )
        self.readiness.notice(result.snapshot)
        self.usage.notice(result.snapshot)
        # On a busy node the containers' pass would take the CPU from the proof. The lift wakes it at once.
        delay = self._settings.tick if node and node.awaits_witness else 0
        inputs = self._timers.containers_size, plan.sizes.kubelet_reported, node and node.paused
        self.containers.notice(inputs, after=delay)
        if result.applied:
            self.containers.worker.wake(delay)
        self._report_machine(result)
        if result.errors:
            raise result.errors[0]
        self._metrics.last_pass.labels("machine").set_to_current_time()

        self._unfinished = self._unfinished + 1 if plan.unfinished else 0
        # What this pass acted on may come and go between two checks, which would then see no change.
        if not self._dry_run and (result.applied or plan.steps):
            self._recheck_at = time.monotonic() + self._settings.check_interval
        return min(
            max(0, self._recheck_at - time.monotonic()) + _PAST_DUE
            if self._recheck_at > began
            else HEARTBEAT,
            HEARTBEAT if plan.requeue_at is None else max(plan.requeue_at - self._clock.now(), 0) + _PAST_DUE,
            backoff(self._unfinished, self._settings) if self._unfinished else HEARTBEAT,
            self._timers.next_due(since=began) + _PAST_DUE,
        )

    @property
    def _intent(self) -> Intent:
        version = "" if self._announced else __version__
        pod = self._settings.pod or ""
        readiness = self.witness.with_proof(self.readiness.last)
        return Intent(daemon=version, pod=pod, answers=ANY_REQUEST, readiness=readiness)

    def _report_failure(self, cause: str) -> None:
        """A pass that cannot be made is work undone too."""
        self._timers.note_undone(True)
        if self._timers.overdue:
            problem = problems.unreadable(cause)
            self._metrics.show_conditions([pending_condition([problem])])
            if not self._dry_run:
                with suppress(HotplugError):
                    self._machine.report(problem)

    def _report_machine(self, result: NodeResult) -> None:
        plan, node = result.plan, result.snapshot.node
        changes = plan.changes if self._dry_run else result.applied
        log_changes(changes, plan.skipped if node else (), dry_run=self._dry_run)
        self.events.announce(result.events)
        for problem in plan.problems:
            self._report_problem(problem)
        self._reasons = {problem.reason for problem in plan.problems}
        if node and node.version > NEWEST_KNOWN:
            message = "this kubelet is newer than any whose rules are known"
            log.warning(message, kubelet=node.kubelet_version, once=True, repeat_after=math.inf)
        self._metrics.show_pass(result.snapshot, plan)

    def _report_problem(self, problem: Problem) -> None:
        """By its reason, as its message may count down while the problem heals."""
        reason = problem.reason
        log.warning(
            "pending", reason=reason.value, message=problem.message, once=reason, repeat_after=_REPEAT_PENDING
        )
        if reason in FAILURES and reason not in _OF_CONTAINERS:
            self._metrics.errors.labels("machine").inc()
        if reason in FAILURES and reason not in self._reasons:
            self._recorder.keep(problem.message)
