"""One pass over the containers: every score first, then the runtime's updates, one at a time."""

import math
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from hotplug.cluster.retry import backoff
from hotplug.host.cgroups import require_v2
from hotplug.host.probes import boot_id
from hotplug.host.store import pass_lock
from hotplug.model.changes import Change, Skipped
from hotplug.model.errors import HotplugError
from hotplug.model.machine import CPU, MEMORY, SWAP, Machine
from hotplug.model.node import FAILURES, Problem, Reason
from hotplug.model.pod import OOM_SCORE, Container
from hotplug.model.state import SizeHistory
from hotplug.planning.containers import problems
from hotplug.planning.containers.plan import ContainerPlan, Update, plan_containers, sized_files
from hotplug.planning.containers.values import ContainerSnapshot
from hotplug.planning.sizes.history import joined, next_history, remember
from hotplug.planning.snapshot import load_state
from hotplug.reconcile.connections import RuntimeConnection
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.records import ContainerProblems, Scores
from hotplug.reconcile.timers import SettleTimers
from hotplug.runtime.containers import Containers, RuntimeFailure, label

LOCK = "containers"
_LONGEST_PASS = 10
_UNRECORDED = "neither /run nor the Node has a record of the new size yet"
_SLOW = "the container runtime is slow to answer"


@dataclass(frozen=True, slots=True)
class Failure:
    label: str
    message: str
    count: int
    retry_at: float
    unread: bool


@dataclass(kw_only=True, slots=True)
class ContainerResult:
    plan: ContainerPlan
    began: float = 0
    boot: str = ""
    page_size: int = 0
    running: Collection[str] = ()
    unread: set[str] = field(default_factory=set)
    resized: bool = False
    size_is_stored: bool = True
    """In the history on the Node."""
    applied: list[Change] = field(default_factory=list)
    pending: int = 0
    failures: list[Failure] = field(default_factory=list)
    """Those of this pass."""
    error: RuntimeFailure | None = None
    """The runtime as a whole was away."""
    cut_short: bool = False
    retry_in: float | None = None
    problems_changed: bool = False

    @property
    def problems(self) -> tuple[Problem, ...]:
        return (*problems.stale(self.plan.stale), *problems.unchecked(self.plan.unchecked))


class ContainerReconciler:
    def __init__(self, observer: Observer, runtime: RuntimeConnection) -> None:
        self._observer, self._runtime = observer, runtime
        self._settings, self._records, self._clock = observer.settings, observer.records, observer.clock
        self._in_daemon = isinstance(observer.damper, SettleTimers)
        self.on_progress: Callable[[], None] = lambda: None
        self.on_problems: Callable[[], None] = lambda: None
        self._failed: dict[str, Failure] = {}
        self._sizes = SizeHistory()
        """Those that this loop has followed, which the machine's may have missed."""
        self._since: dict[Reason, float] = {}
        self._failing_since: float | None = None
        self._patience = min(self._settings.cri_timeout, _LONGEST_PASS)

    def preview(self, *, override: Callable[[Machine], Machine] = lambda machine: machine) -> ContainerResult:
        """Observe and plan, and change nothing."""
        observer, began = self._observer, self._clock.uptime()
        kubelet = observer.kubelets.current()
        require_v2(observer.sysroot)
        config, node, pods = kubelet.config, observer.reader.node(kubelet), observer.reader.pods(kubelet)
        machine = override(observer.machines.read(config))
        checkpoint = self._records.checkpoint.load(machine.boot)
        state = load_state(node, checkpoint, machine.boot)
        size = observer.size_for_containers(machine, state)
        kubelet_size = node.kubelet_resources.size
        self._sizes = remember(self._sizes, size) if self._in_daemon else self._sizes
        stored = (each.history for each in (state, checkpoint.state) if each)
        history = joined(next_history(state, node, kubelet_size, size), self._sizes, *stored)
        result = ContainerResult(
            plan=ContainerPlan(),
            began=began,
            boot=machine.boot,
            page_size=machine.page_size,
            size_is_stored=(known := node.current_state) is not None
            and remember(known.history, size) == known.history,
            resized=len(history.memory) > 1
            or any(kubelet_size.get(name, size[name]) != size[name] for name in (CPU, MEMORY, SWAP)),
        )
        try:
            edge = self._runtime(kubelet)
            runtime = edge.runtime()
            containers, waiting = self._inspect(edge, sized_files(config, node.version), result)
        except RuntimeFailure as error:
            result.error = error
            return result
        record = self._records.scores.load(machine.boot)
        snapshot = ContainerSnapshot(
            size=size,
            kubelet_size=kubelet_size,
            history=history,
            kubelet_started_at=kubelet.started_at,
            paused=node.paused,
            page_size=machine.page_size,
            config=config,
            version=node.version,
            runtime=runtime,
            pods={pod.uid: pod for pod in pods},
            containers=containers,
            written=record.written,
            written_limits=record.limits or {},
            owns_limits=record.limits is None and bool(record.written),
        )
        plan = result.plan = plan_containers(snapshot, self._settings)
        plan.skipped += [Skipped(each.label, f"cannot be read: {each.message}") for each in result.failures]
        plan.unchecked += waiting
        result.pending = len(plan.updates)
        return result

    def _inspect(
        self, edge: Containers, files: list[str], result: ContainerResult
    ) -> tuple[list[Container], list[Skipped]]:
        """The containers, and those for which there was no time."""
        listed = edge.running()
        result.running = {each.id for each in listed}
        found, waiting, asked = [], [], False
        for each in sorted(listed, key=lambda each: self._turn(each.id)):
            if each.id in self._failed and self._failed[each.id].unread and not self._is_due(each.id):
                result.unread.add(each.id)
            elif asked and not edge.knows(each.id) and self._is_overdue(result):
                result.unread.add(each.id)
                result.cut_short = True
                waiting.append(Skipped(label(each), _SLOW))
            else:
                asked |= not edge.knows(each.id)
                self.on_progress()
                try:
                    if container := edge.inspect(each, files):
                        found.append(container)
                except HotplugError as error:
                    result.unread.add(each.id)
                    self._fail(each.id, label(each), error, result)
        return found, waiting

    def run(
        self, *, outdated: Callable[[bool], bool] = lambda _retrying: False, wait: float = 30
    ) -> ContainerResult:
        """`outdated` is asked between the runtime's updates whether to give way to a new pass."""
        try:
            with pass_lock(self._observer.sysroot, LOCK, wait=wait):
                with self._reporting_a_hang():
                    result = self.preview()
                    if result.error is None:
                        self._apply(result, outdated)
                self._report(result)
        except Exception as error:
            if self._in_daemon:  # a command shows the error itself
                with suppress(HotplugError):
                    self._report_failed_pass(error)
            raise
        self._failing_since = None
        return result

    @contextmanager
    def _reporting_a_hang(self) -> Iterator[None]:
        """A pass reports as it ends, which under a long cri_timeout one call can put off for too long."""
        if not self._in_daemon or self._settings.cri_timeout <= self._settings.pending_after:
            yield
            return
        timer = threading.Timer(self._settings.pending_after, self._report_hang)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def _report_hang(self) -> None:
        with suppress(HotplugError):
            self._report_no_check(f"{_SLOW}.", since=-math.inf)

    def _apply(self, result: ContainerResult, outdated: Callable[[bool], bool]) -> None:
        plan, edge = result.plan, self._runtime()
        self._remember(result)
        if plan.updates and self._records.scores.failure and not result.size_is_stored:
            # With no record anywhere, the next process would take these values for somebody's choice.
            plan.stale += [Skipped(each.container.label, _UNRECORDED) for each in plan.updates]
            result.retry_in = self._settings.retry_min
            return
        open_ids = result.unread | {update.container.id for update in plan.updates}
        self._failed = {name: failure for name, failure in self._failed.items() if name in open_ids}
        due = {name for name in open_ids if self._is_due(name)}
        calls = [each for each in plan.updates if each.tell_runtime and each.container.id in due]
        calls.sort(key=lambda update: self._turn(update.container.id))

        scored, sent = set[str](), set[str]()
        for update in plan.updates:
            if not update.replaces or self._attempt(edge.write_scores, update, result):
                scored.add(update.container.id)
        for turn, update in enumerate(calls):
            if outdated(update.container.id in self._failed) or (turn and self._is_overdue(result)):
                result.cut_short = True
                break
            if self._attempt(lambda each: edge.send(each, page_size=result.page_size), update, result):
                sent.add(update.container.id)

        for update in plan.updates:
            name = update.container.id
            done = [each for each in update.changes if name in (scored if each.field == OOM_SCORE else sent)]
            result.applied += done
            if name in scored and (name in sent or not update.tell_runtime):
                self._failed.pop(name, None)
                result.pending -= 1
            elif name not in self._failed and len(done) < len(update.changes):
                plan.stale.append(Skipped(update.container.label, _SLOW))
        result.pending += len(result.unread)
        if result.cut_short:
            result.retry_in = 0
        elif self._failed:
            soonest = min(failure.retry_at for failure in self._failed.values()) - self._clock.uptime()
            result.retry_in = max(soonest, self._settings.retry_min / 2)

    def _remember(self, result: ContainerResult) -> None:
        old, plan, running = self._records.scores.load(result.boot), result.plan, result.running
        written = {k: v for k, v in (old.written | plan.written).items() if v and k in running}
        limits = {k: v for k, v in ((old.limits or {}) | plan.written_limits).items() if v and k in running}
        self._records.scores.save(result.boot, Scores(written, limits if written or limits else None))

    def _attempt(self, step: Callable[[Update], None], update: Update, result: ContainerResult) -> bool:
        self.on_progress()
        try:
            step(update)
        except HotplugError as error:
            if self._is_due(update.container.id):  # or its turn with the runtime might never come
                self._fail(update.container.id, update.container.label, error, result)
            return False
        return True

    def _is_overdue(self, result: ContainerResult) -> bool:
        """The daemon's pass then ends, to report what is left and to let new processes have their scores."""
        return self._in_daemon and self._clock.uptime() - result.began >= self._patience

    def _turn(self, container_id: str) -> float:
        """A failure waits behind the others."""
        return self._failed[container_id].retry_at if container_id in self._failed else 0

    def _is_due(self, container_id: str) -> bool:
        return self._turn(container_id) <= self._clock.uptime()

    def _fail(self, container_id: str, name: str, error: HotplugError, result: ContainerResult) -> None:
        count = self._failed[container_id].count + 1 if container_id in self._failed else 1
        retry_at = self._clock.uptime() + backoff(count, self._settings)
        failure = Failure(name, str(error).rstrip("."), count, retry_at, container_id in result.unread)
        self._failed[container_id] = failure
        result.failures.append(failure)

    def _report(self, result: ContainerResult) -> None:
        before, found = self._records.container_problems.load(result.boot).problems, []
        if result.error is None:
            failed = [Skipped(each.label, each.message) for each in self._failed.values()]
            found = [*problems.failed(failed), *result.problems]
        # A runtime that restarts on a node that was never resized is none of our business.
        elif result.resized or before or self._records.scores.load(result.boot).written:
            found = [Problem(Reason.RUNTIME_UNAVAILABLE, f"Containers may be stale: {result.error}")]
        result.problems_changed, held_back = self._publish(result.boot, found, since=result.began)
        if held_back is not None:
            result.retry_in = held_back if result.retry_in is None else min(held_back, result.retry_in)

    def _report_failed_pass(self, error: Exception) -> None:
        since = self._failing_since = self._failing_since or self._clock.uptime()
        if self._clock.uptime() - since < self._patience / 2:
            return
        cause = str(error) if isinstance(error, HotplugError) else "an internal error. Read hotplug's log."
        self._report_no_check(cause, since=since)

    def _report_no_check(self, cause: str, *, since: float) -> None:
        boot = boot_id(self._observer.sysroot)
        before = self._records.container_problems.load(boot).problems
        kept = [each for each in before if each.reason is not Reason.CONTAINERS_UNCHECKED]
        self._publish(boot, [*kept, problems.pass_failed(cause)], since=since)

    def _publish(self, boot: str, found: list[Problem], *, since: float) -> tuple[bool, float | None]:
        """Whether the record changed, and the seconds until a problem that is too young to tell is due.

        A pod's spec may trail its container, or a pass give way. Neither should flip the condition.
        """
        before = self._records.container_problems.load(boot)
        self._since = {each.reason: self._since.get(each.reason, since) for each in found}
        at_once = FAILURES | {each.reason for each in before.problems}
        waits = {
            reason: wait
            for reason, first in self._since.items()
            if self._in_daemon and reason not in at_once
            if (wait := first + self._patience / 2 - self._clock.uptime()) > 0
        }
        after = ContainerProblems(problems=tuple(each for each in found if each.reason not in waits))
        self._records.container_problems.save(boot, after)
        if after != before:
            self.on_problems()
        return after != before, min(waits.values(), default=None)
