"""One pass over the containers: snapshot, plan, execute, and report.

After a resize, running containers have the OOM scores and swap limits of the old size, and the kubelet goes
on giving those to new ones. Each pass looks at all of them afresh, so an event carries no data, and a crash
loses nothing. All reading is in `observe`, all deciding in `hotplug.planning.containers`, and all writing in
`execute`. This file only joins them, and carries the retry queue from one pass to the next.
"""

from collections.abc import Callable
from dataclasses import dataclass

from hotplug.cluster.retry import backoff
from hotplug.host.probes import boot_id
from hotplug.host.store import pass_lock
from hotplug.model.state import SizeHistory
from hotplug.planning.containers.outcome import Outcome, outcome_of
from hotplug.planning.containers.pace import Pace
from hotplug.planning.containers.plan import ContainerPlan, plan_containers
from hotplug.planning.containers.retries import RetryQueue
from hotplug.planning.containers.snapshot import ContainerSnapshot
from hotplug.planning.sizes.history import remember
from hotplug.reconcile.connections import RuntimeConnection
from hotplug.reconcile.containers.execute import ContainerIO, execute
from hotplug.reconcile.containers.observe import ContainerObserver, WhatIf
from hotplug.reconcile.containers.report import ContainerReporter, Published
from hotplug.reconcile.observe import Observer
from hotplug.runtime.containers import RuntimeFailure

LOCK = "containers"


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerPreview:
    snapshot: ContainerSnapshot
    plan: ContainerPlan

    @property
    def error(self) -> RuntimeFailure | None:
        """Why the runtime as a whole could not be asked."""
        return RuntimeFailure(self.snapshot.runtime_error) if self.snapshot.runtime is None else None


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerResult(ContainerPreview):
    outcome: Outcome
    published: Published


class ContainerReconciler:
    def __init__(self, observer: Observer, runtime: RuntimeConnection, pace: Pace) -> None:
        self._sysroot, self._settings, self._clock = observer.sysroot, observer.settings, observer.clock
        self._records, self._runtime, self._pace = observer.records, runtime, pace
        self._observer = ContainerObserver(observer, runtime, read_wait=pace.read_wait)
        self._reporter = ContainerReporter(observer.records, observer.clock, grace=pace.grace)
        self._retries = RetryQueue()
        self._followed = SizeHistory()

    def preview(self, *, override: WhatIf = lambda machine: machine) -> ContainerPreview:
        """Observe and plan, and change nothing. `override` alters the machine, for a what-if."""
        snapshot = self._observer.snapshot(self._retries, self._followed, override)
        return ContainerPreview(snapshot=snapshot, plan=plan_containers(snapshot, self._settings, self._pace))

    def run(self, *, is_current: Callable[[], bool] = lambda: True, wait: float = 30) -> ContainerResult:
        """`is_current` is asked after each call to the runtime. `wait` is for another process's pass."""
        self._reporter.await_pass()
        with pass_lock(self._sysroot, LOCK, wait=wait):
            preview = self.preview()
            snapshot, plan = preview.snapshot, preview.plan
            self._followed = remember(self._followed, snapshot.size)

            deadline = self._clock.uptime() + self._pace.turn
            io = ContainerIO(
                records=self._records,
                containers=self._runtime(),
                may_go_on=lambda: is_current() and self._clock.uptime() < deadline,
            )
            results = execute(plan.steps, io)

            outcome = outcome_of(
                snapshot, plan, results, self._settings, now=self._clock.uptime(), backoff=self._backoff
            )
            self._retries = outcome.retries
            kept = plan.kept if snapshot.runtime else None
            published = self._reporter.publish(snapshot.boot, outcome.problems, kept, seen_at=snapshot.now)
        return ContainerResult(snapshot=snapshot, plan=plan, outcome=outcome, published=published)

    def report_no_pass(self, cause: str, *, since: float) -> Published:
        """Says that passes have failed or stood still since that uptime. Any thread may call it."""
        return self._reporter.publish_no_pass(boot_id(self._sysroot), cause, since=since)

    def _backoff(self, failures: int) -> float:
        return backoff(failures, self._settings)
