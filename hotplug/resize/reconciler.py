"""The resize reconciler: snapshot, plan, execute, and repeat, until the plan has a result.

`hotplug resize` runs it in its own process, and the autoscaler runs one for each node that it resizes. All
decisions are in `planning/resizing`. What is left here is to make a pass atomic: what it has found counts
only once its write is stored, so any request to the API server can fail and the pass is simply made again.
"""

import math
import secrets
import threading
from collections.abc import Callable

from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.retry import RetryDelays, delay_after, is_transient
from hotplug.cluster.worker import Worker
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node
from hotplug.model.resize import ResizeRecord, Wanted, readable_record
from hotplug.planning.resizing.matching import identity_of
from hotplug.planning.resizing.options import Options, Result
from hotplug.planning.resizing.plan import ResizePlan, plan_resize
from hotplug.planning.resizing.snapshot import ApiFailure, CallResult, Progress, ResizeSnapshot
from hotplug.planning.resizing.steps import AbandonCall, Change, PostEvent, Read, Save, Say, WriteNode
from hotplug.resize.calls import Caller
from hotplug.resize.machines import MachineCache
from hotplug.resize.store import NodeStore

_SAFE_SHARE = 2 / 3
"""For so much of the lease after a write, nobody else can have taken the resize over."""


class ResizeReconciler:
    def __init__(
        self,
        name: str,
        wanted: Wanted,
        options: Options,
        *,
        store: NodeStore,
        machines: MachineCache,
        clock: ClusterClock,
        say: Callable[[str], None] = lambda _: None,
        warn: Callable[[str], None] = lambda _: None,
        cancel: threading.Event | None = None,
    ) -> None:
        """`cancel` undoes a shrink whose unplug has not begun, and ends a wait, but never a call."""
        self._name, self._wanted, self._options = name, wanted, options
        self._store, self._machines, self._clock = store, machines, clock
        self._say, self._warn, self._cancel = say, warn, cancel or threading.Event()
        self._cancel_cause = ""
        self._holder = secrets.token_hex(6)
        self._worker = Worker(name, self.reconcile)
        self._caller = Caller(
            name, machines, clock, host_reserve=options.host_reserve, ended=self._worker.wake
        )
        self.progress = Progress()
        self.result: Result | None = None
        self._unconfirmed: dict[ResizeRecord, tuple[ResizePlan, CallResult | None]] = {}
        """The passes whose write has failed. It may have been stored all the same."""
        self._since_renewal: Callable[[], float] = lambda: math.inf
        self._origin = clock.uptime()
        self._failure: tuple[HotplugError, float] | None = None
        self._failures = 0

    def run(self) -> Result:
        """Make the passes in this thread. The result has any error."""
        self._worker.run()
        assert self.result
        return self.result

    def retarget(self, wanted: Wanted) -> None:
        """A growth takes a larger target at any time before it ends."""
        self._wanted = wanted
        self._worker.wake()

    def cancel(self, why: str = "") -> None:
        self._cancel_cause = self._cancel_cause or why
        self._cancel.set()
        self._worker.wake()

    @property
    def elapsed(self) -> float:
        failure = self._failure
        return (failure[1] if failure else self._clock.uptime()) - self._origin

    def reconcile(self) -> float | None:
        """One pass. Gives the seconds until the next is due, or None once there is a result."""
        failures = self._failures
        snapshot = self._observe()
        plan = plan_resize(snapshot, self._options)
        try:
            self._execute(plan, snapshot)
        except HotplugError as error:
            self._note_failure(error)
        if self.result:
            self._worker.stop()
            return None
        if self._failure and self._failures > failures:
            return delay_after(self._failure[0], self._failures, RetryDelays(self._options.poll / 5, 2))
        if self._failure:
            self._origin += self._clock.uptime() - self._failure[1]
            self._failure, self._failures = None, 0
        return plan.requeue_after

    def _observe(self) -> ResizeSnapshot:
        node, unreadable = None, False
        try:
            node = self._store.fetch()
        except HotplugError as error:
            self._note_failure(error)
            unreadable = True
        if node and self._unconfirmed and (record := readable_record(node)) in self._unconfirmed:
            assert record
            self._commit(*self._unconfirmed[record])
        failure = None
        if self._failure and (node or unreadable or self.progress.phase.has_ended):
            cause, since = self._failure
            failure = ApiFailure(
                error=cause,
                transient=is_transient(cause),
                seconds=self._clock.uptime() - since,
                tries=self._failures,
            )
        running, result = self._caller.observe()
        free, changing = self._host(result)
        self._machines.start_due()
        return ResizeSnapshot(
            name=self._name,
            holder=self._holder,
            wanted=self._wanted,
            cancelled=self._cancel.is_set(),
            cancel_cause=self._cancel_cause,
            now=self._clock.now(),
            elapsed=self.elapsed,
            progress=self.progress,
            node=node,
            api_failure=failure,
            found=self._machines.look_up(identity_of(node)) if node and not self.progress.before else None,
            running=running,
            result=result,
            host_free_memory=free,
            host_is_changing=changing,
        )

    def _host(self, result: CallResult | None) -> tuple[int | None, bool]:
        found, vm = self.progress.found, (result and result.vm) or self.progress.vm
        if not (found and vm):
            return None, False
        return self._machines.ledger.unclaimed((found.hypervisor, vm.memory_source))

    def _execute(self, plan: ResizePlan, snapshot: ResizeSnapshot) -> None:
        for step in plan.steps:
            if isinstance(step, WriteNode):
                self._write(step, snapshot.node, plan, snapshot.result)
            elif isinstance(step, PostEvent):
                self._store.post_event(step.event)
        self._commit(plan, snapshot.result)
        for step in plan.steps:
            if isinstance(step, Read | Change | Save):
                self._caller.start(step, still_owner=self._still_owner)

    def _still_owner(self) -> bool:
        return self._since_renewal() < self._options.lease * _SAFE_SHARE

    def _write(self, step: WriteNode, node: Node | None, plan: ResizePlan, taken: CallResult | None) -> None:
        assert node
        if step.record:
            self._unconfirmed[step.record] = plan, taken
        stopwatch = self._clock.stopwatch()
        self._store.write(node, step)
        if step.record:
            self._since_renewal = stopwatch

    def _commit(self, plan: ResizePlan, taken: CallResult | None) -> None:
        """A call that such a pass had planned is not made here, and so is planned again."""
        if plan.progress.record != self.progress.record:
            self._unconfirmed.clear()
        for warning in plan.progress.warnings:  # at once, so that it comes before what it warns of
            if warning not in self.progress.warnings:
                self._warn(warning)
        self.progress, self.result = plan.progress, self.result or plan.result
        self._caller.taken(taken)
        for step in plan.steps:
            if isinstance(step, Say):
                self._say(step.text)
            elif isinstance(step, AbandonCall):
                self._caller.abandon()

    def _note_failure(self, error: HotplugError) -> None:
        self._failure = error, self._failure[1] if self._failure else self._clock.uptime()
        self._failures += 1
