"""One pass over the containers, one at a time. A failure waits its turn behind the others."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from hotplug.host.cgroups import require_v2
from hotplug.host.store import pass_lock
from hotplug.model.arithmetic import throttling_factor
from hotplug.model.changes import Change, Skipped
from hotplug.model.errors import HotplugError
from hotplug.model.machine import CPU, MEMORY, SWAP, Machine
from hotplug.model.node import Problem, Reason
from hotplug.model.pod import MEMORY_HIGH, SWAP_MAX, Container
from hotplug.model.text import counted, some
from hotplug.planning.containers import ContainerObservation, ContainerPlan, plan_containers
from hotplug.planning.observation import recall
from hotplug.planning.sizes import actual_size
from hotplug.reconcile.backoff import backoff
from hotplug.reconcile.connections import RuntimeConnection
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.records import Scores, Trouble
from hotplug.runtime.containers import Containers, RuntimeFailure, label

LOCK = "containers"


@dataclass(frozen=True, slots=True)
class Failure:
    label: str
    message: str
    count: int
    retry_at: float


@dataclass(kw_only=True, slots=True)
class ContainerOutcome:
    plan: ContainerPlan
    boot: str = ""
    page_size: int = 0
    running: Collection[str] = ()
    resized: bool = False
    applied: list[Change] = field(default_factory=list)
    pending: int = 0
    failures: list[Failure] = field(default_factory=list)
    """Those of this pass."""
    error: RuntimeFailure | None = None
    """The runtime as a whole was away."""
    retry_in: float | None = None
    trouble_changed: bool = False


class ContainerPass:
    def __init__(self, observer: Observer, runtime: RuntimeConnection) -> None:
        self._observer, self._runtime = observer, runtime
        self._settings, self._records, self._clock = observer.settings, observer.records, observer.clock
        self.on_progress: Callable[[], None] = lambda: None
        self._failed: dict[str, Failure] = {}

    def preview(self, *, suppose: Callable[[Machine], Machine] = lambda machine: machine) -> ContainerOutcome:
        """Observe and plan, and change nothing."""
        observer, watches = self._observer, self._observer.stopwatches
        kubelet = observer.kubelets.current()
        require_v2(observer.sysroot)
        cluster, config = observer.cluster(), kubelet.config
        node = (cluster.cached_node() if watches else None) or cluster.fetch_node()
        if node.paused:
            return ContainerOutcome(plan=ContainerPlan(skipped=(Skipped("containers", "paused"),)))
        pods = cluster.pods.items() if watches else None
        pods = cluster.pods.refresh() if pods is None else pods
        machine = suppose(observer.machines.read(config))
        state = recall(node, self._records.memo.load(machine.boot), machine.boot)
        size = actual_size(
            machine, state, self._settings, settled=not watches or watches.balloon(machine)
        ).size
        stale = node.kubelet_figures.size
        outcome = ContainerOutcome(
            plan=ContainerPlan(),
            boot=machine.boot,
            page_size=machine.page_size,
            resized=any(stale.get(name, size[name]) != size[name] for name in (CPU, MEMORY, SWAP)),
        )
        files = [SWAP_MAX] * config.limited_swap + [MEMORY_HIGH] * bool(
            throttling_factor(config, node.version)
        )
        try:
            edge = self._runtime(kubelet)
            runtime, containers = edge.runtime(), self._inspect(edge, files, outcome)
        except RuntimeFailure as error:
            outcome.error = error
            return outcome
        seen = ContainerObservation(
            size=size,
            stale=stale,
            page_size=machine.page_size,
            config=config,
            version=node.version,
            runtime=runtime,
            pods={pod.uid: pod for pod in pods},
            containers=containers,
            written=self._records.scores.load(machine.boot).written,
        )
        plan = plan_containers(seen, self._settings)
        unread = tuple(Skipped(each.label, f"cannot be read: {each.message}") for each in outcome.failures)
        outcome.plan, outcome.pending = replace(plan, skipped=plan.skipped + unread), len(plan.updates)
        return outcome

    def _inspect(self, edge: Containers, files: list[str], outcome: ContainerOutcome) -> list[Container]:
        listed = edge.running()
        outcome.running = {each.id for each in listed}
        found = []
        for each in listed:
            if self._is_due(each.id):
                self.on_progress()
                try:
                    if container := edge.inspect(each, files):
                        found.append(container)
                except HotplugError as error:
                    self._fail(each.id, label(each), error, outcome)
        return found

    def run(
        self, *, outdated: Callable[[bool], bool] = lambda _retrying: False, wait: float = 30
    ) -> ContainerOutcome:
        """`outdated` is asked between containers whether to give way to a new pass."""
        with pass_lock(self._observer.sysroot, LOCK, wait=wait):
            outcome = self.preview()
            if outcome.boot:
                if outcome.error is None:
                    self._apply(outcome, outdated)
                self._report(outcome)
        return outcome

    def _apply(self, outcome: ContainerOutcome, outdated: Callable[[bool], bool]) -> None:
        plan, edge = outcome.plan, self._runtime()
        written = {**self._records.scores.load(outcome.boot).written, **plan.written}
        kept = {name: tuple(scores) for name, scores in written.items() if scores and name in outcome.running}
        self._records.scores.save(outcome.boot, Scores(written=kept))
        settled = plan.written.keys() - {update.container.id for update in plan.updates}
        self._failed = {k: v for k, v in self._failed.items() if k in outcome.running and k not in settled}

        for update in sorted(plan.updates, key=lambda update: update.container.id in self._failed):
            container = update.container
            if outdated(container.id in self._failed):
                break
            self.on_progress()
            try:
                edge.apply(update, page_size=outcome.page_size)
            except HotplugError as error:
                self._fail(container.id, container.label, error, outcome)
            else:
                self._failed.pop(container.id, None)
                outcome.applied += update.changes
                outcome.pending -= 1
        waiting = self._failed.keys() - {update.container.id for update in plan.updates}
        outcome.pending += len(waiting)
        if self._failed:
            soonest = min(failure.retry_at for failure in self._failed.values()) - self._clock.uptime()
            outcome.retry_in = max(soonest, self._settings.retry_min / 2)

    def _is_due(self, container_id: str) -> bool:
        failure = self._failed.get(container_id)
        return failure is None or failure.retry_at <= self._clock.uptime()

    def _fail(self, container_id: str, name: str, error: HotplugError, outcome: ContainerOutcome) -> None:
        count = self._failed[container_id].count + 1 if container_id in self._failed else 1
        retry_at = self._clock.uptime() + backoff(count, self._settings)
        self._failed[container_id] = Failure(name, str(error).rstrip("."), count, retry_at)
        outcome.failures.append(self._failed[container_id])

    def _report(self, outcome: ContainerOutcome) -> None:
        before, problems = self._records.trouble.load(outcome.boot), []
        if outcome.error:
            # A runtime that restarts on a node that was never resized is none of our business.
            if outcome.resized or before.problems or self._records.scores.load(outcome.boot).written:
                problems.append(
                    Problem(Reason.RUNTIME_UNAVAILABLE, f"Containers may be stale: {outcome.error}")
                )
        elif failed := sorted(self._failed.values(), key=lambda failure: failure.label):
            names = some([each.label for each in failed])
            message = (
                f"Cannot update {counted(len(failed), 'container')} ({names}): "
                f"{failed[0].message}. Retrying; check the container runtime."
            )
            problems.append(Problem(Reason.CONTAINER_FAILED, message))
        trouble = Trouble(problems=tuple(problems))
        outcome.trouble_changed = trouble != before
        self._records.trouble.save(outcome.boot, trouble)
