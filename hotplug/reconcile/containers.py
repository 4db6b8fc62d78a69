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
from hotplug.planning.containers.plan import ContainerPlan, ContainerSnapshot, plan_containers
from hotplug.planning.sizes.rules import actual_size
from hotplug.planning.snapshot import load_state
from hotplug.reconcile.backoff import backoff
from hotplug.reconcile.connections import RuntimeConnection
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.records import ContainerProblems, Scores
from hotplug.runtime.containers import Containers, RuntimeFailure, label

LOCK = "containers"


@dataclass(frozen=True, slots=True)
class Failure:
    label: str
    message: str
    count: int
    retry_at: float


@dataclass(kw_only=True, slots=True)
class ContainerResult:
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
    problems_changed: bool = False


class ContainerReconciler:
    def __init__(self, observer: Observer, runtime: RuntimeConnection) -> None:
        self._observer, self._runtime = observer, runtime
        self._settings, self._records, self._clock = observer.settings, observer.records, observer.clock
        self.on_progress: Callable[[], None] = lambda: None
        self._failed: dict[str, Failure] = {}

    def preview(self, *, override: Callable[[Machine], Machine] = lambda machine: machine) -> ContainerResult:
        """Observe and plan, and change nothing."""
        observer, timers = self._observer, self._observer.timers
        kubelet = observer.kubelets.current()
        require_v2(observer.sysroot)
        cluster, config = observer.cluster(), kubelet.config
        node = (cluster.cached_node() if timers else None) or cluster.fetch_node()
        if node.paused:
            return ContainerResult(plan=ContainerPlan(skipped=(Skipped("containers", "paused"),)))
        pods = cluster.pods.items() if timers else None
        pods = cluster.pods.refresh() if pods is None else pods
        machine = override(observer.machines.read(config))
        state = load_state(node, self._records.checkpoint.load(machine.boot), machine.boot)
        size = actual_size(machine, state, self._settings, settled=not timers or timers.balloon(machine)).size
        kubelet_size = node.kubelet_resources.size
        result = ContainerResult(
            plan=ContainerPlan(),
            boot=machine.boot,
            page_size=machine.page_size,
            resized=any(kubelet_size.get(name, size[name]) != size[name] for name in (CPU, MEMORY, SWAP)),
        )
        files = [SWAP_MAX] * config.limits_swap(node.version) + [MEMORY_HIGH] * bool(
            throttling_factor(config, node.version)
        )
        try:
            edge = self._runtime(kubelet)
            runtime, containers = edge.runtime(), self._inspect(edge, files, result)
        except RuntimeFailure as error:
            result.error = error
            return result
        snapshot = ContainerSnapshot(
            size=size,
            kubelet_size=kubelet_size,
            page_size=machine.page_size,
            config=config,
            version=node.version,
            runtime=runtime,
            pods={pod.uid: pod for pod in pods},
            containers=containers,
            written=self._records.scores.load(machine.boot).written,
        )
        plan = plan_containers(snapshot, self._settings)
        unread = tuple(Skipped(each.label, f"cannot be read: {each.message}") for each in result.failures)
        result.plan, result.pending = replace(plan, skipped=plan.skipped + unread), len(plan.updates)
        return result

    def _inspect(self, edge: Containers, files: list[str], result: ContainerResult) -> list[Container]:
        listed = edge.running()
        result.running = {each.id for each in listed}
        found = []
        for each in listed:
            if self._is_due(each.id):
                self.on_progress()
                try:
                    if container := edge.inspect(each, files):
                        found.append(container)
                except HotplugError as error:
                    self._fail(each.id, label(each), error, result)
        return found

    def run(
        self, *, outdated: Callable[[bool], bool] = lambda _retrying: False, wait: float = 30
    ) -> ContainerResult:
        """`outdated` is asked between containers whether to give way to a new pass."""
        with pass_lock(self._observer.sysroot, LOCK, wait=wait):
            result = self.preview()
            if result.boot:
                if result.error is None:
                    self._apply(result, outdated)
                self._report(result)
        return result

    def _apply(self, result: ContainerResult, outdated: Callable[[bool], bool]) -> None:
        plan, edge = result.plan, self._runtime()
        written = {**self._records.scores.load(result.boot).written, **plan.written}
        kept = {name: tuple(scores) for name, scores in written.items() if scores and name in result.running}
        self._records.scores.save(result.boot, Scores(written=kept))
        settled = plan.written.keys() - {update.container.id for update in plan.updates}
        self._failed = {k: v for k, v in self._failed.items() if k in result.running and k not in settled}

        for update in sorted(plan.updates, key=lambda update: update.container.id in self._failed):
            container = update.container
            if outdated(container.id in self._failed):
                break
            self.on_progress()
            try:
                edge.apply(update, page_size=result.page_size)
            except HotplugError as error:
                self._fail(container.id, container.label, error, result)
            else:
                self._failed.pop(container.id, None)
                result.applied += update.changes
                result.pending -= 1
        waiting = self._failed.keys() - {update.container.id for update in plan.updates}
        result.pending += len(waiting)
        if self._failed:
            soonest = min(failure.retry_at for failure in self._failed.values()) - self._clock.uptime()
            result.retry_in = max(soonest, self._settings.retry_min / 2)

    def _is_due(self, container_id: str) -> bool:
        failure = self._failed.get(container_id)
        return failure is None or failure.retry_at <= self._clock.uptime()

    def _fail(self, container_id: str, name: str, error: HotplugError, result: ContainerResult) -> None:
        count = self._failed[container_id].count + 1 if container_id in self._failed else 1
        retry_at = self._clock.uptime() + backoff(count, self._settings)
        self._failed[container_id] = Failure(name, str(error).rstrip("."), count, retry_at)
        result.failures.append(self._failed[container_id])

    def _report(self, result: ContainerResult) -> None:
        before, problems = self._records.container_problems.load(result.boot), []
        if result.error:
            # A runtime that restarts on a node that was never resized is none of our business.
            if result.resized or before.problems or self._records.scores.load(result.boot).written:
                problems.append(
                    Problem(Reason.RUNTIME_UNAVAILABLE, f"Containers may be stale: {result.error}")
                )
        elif failed := sorted(self._failed.values(), key=lambda failure: failure.label):
            names = some([each.label for each in failed])
            message = (
                f"Cannot update {counted(len(failed), 'container')} ({names}): "
                f"{failed[0].message}. Retrying; check the container runtime."
            )
            problems.append(Problem(Reason.CONTAINER_FAILED, message))
        container_problems = ContainerProblems(problems=tuple(problems))
        result.problems_changed = container_problems != before
        self._records.container_problems.save(result.boot, container_problems)
