"""The node's loop: snapshot, plan, execute, and repeat."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import CONFLICT_TRIES
from hotplug.host.probes import boot_id
from hotplug.host.store import pass_lock
from hotplug.host.sysroot import BusyError
from hotplug.model.changes import Change
from hotplug.model.errors import HotplugError
from hotplug.model.node import Event, Node, Problem
from hotplug.model.node_resources import NodeResources
from hotplug.planning.node.checkpoint import next_checkpoint
from hotplug.planning.node.conditions import pending_condition, plan_report
from hotplug.planning.node.fence import plan_lift, plan_witnessed_lift
from hotplug.planning.node.outcome import NodePlan
from hotplug.planning.node.patches import sign_off_patch
from hotplug.planning.node.plan import plan_node
from hotplug.planning.snapshot import Intent, NodeSnapshot
from hotplug.planning.steps import PatchSpec, StepFailure, subject
from hotplug.reconcile.execute import Host, NodeIO, Result, execute
from hotplug.reconcile.observe import Observer

LOCK = "machine"
_MOST_PASSES = 8


@dataclass(kw_only=True, slots=True)
class NodeResult:
    """The last snapshot and plan, and what all the passes did."""

    snapshot: NodeSnapshot
    plan: NodePlan
    applied: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    errors: list[HotplugError] = field(default_factory=list)

    def checked(self) -> "NodeResult":
        if self.errors:
            raise self.errors[0]
        return self


class NodeReconciler:
    def __init__(self, observer: Observer, host: Host) -> None:
        self._observer, self._settings, self._clock = observer, observer.settings, observer.clock
        self._io = NodeIO(cluster=observer.cluster, host=host)
        self._failures: tuple[StepFailure, ...] = ()
        self._errors: tuple[str, ...] = ()
        self._applied: tuple[Change, ...] = ()
        self._evicted: tuple[str, ...] = ()
        self._cancelled = False
        self.may_be_fenced = False

    def _reconcile(self, intent: Intent, *, fresh: bool) -> tuple[NodeSnapshot, NodePlan, Result]:
        errors: list[HotplugError] = []
        self._observer.records.flush()
        snapshot = self._observer.snapshot(intent, errors, fresh=fresh, override=self._with_last_result)
        plan = plan_node(snapshot, self._settings)
        self.may_be_fenced |= plan.fences
        unanswered = any(isinstance(error, ApiError) and not error.status for error in errors)
        result = Result(node=snapshot.node, errors=list(errors), timed_out=unanswered and not snapshot.node)
        execute(plan.steps, self._io_for(snapshot, plan), result)
        self._observer.witness.notice(snapshot.kubelet, result.node)
        self._errors = tuple(str(error) for error in result.errors[len(errors) :])
        self._remember(snapshot, plan, result.node, result.unanswered)
        self._keep_result(plan, result)
        self._observer.damper.note_undone(bool(plan.undone or plan.problems or result.errors))
        return snapshot, plan, result

    def run(self, intent: Intent, *, wait: float = 30) -> NodeResult:
        """Reconcile until no further pass is due at once. `wait` is for another process's passes."""
        applied, events, fresh = list[Change](), list[Event](), False
        try:
            with pass_lock(self._observer.sysroot, LOCK, wait=wait):
                applied += self._lift_on_witness()
                for _ in range(_MOST_PASSES):
                    snapshot, plan, result = self._reconcile(intent, fresh=fresh)
                    applied, events, fresh = (
                        applied + result.applied,
                        events + result.events,
                        bool(result.conflict),
                    )
                    if not result.requeue or self._cancelled:
                        break
        except HotplugError as error:
            if not isinstance(error, BusyError):
                self._lift_if_over()
            raise
        if result.errors and not result.timed_out:
            self._lift_if_over()
        return NodeResult(
            snapshot=replace(snapshot, node=result.node),
            plan=replace(plan, skipped=(*plan.skipped, *result.skipped)),
            applied=applied,
            events=events,
            errors=[*result.errors, *filter(None, [result.conflict])],
        )

    def preview(
        self, intent: Intent, *, override: Callable[[NodeSnapshot], NodeSnapshot] = lambda snapshot: snapshot
    ) -> NodeResult:
        """Observe and plan, and change nothing. `override` alters the observation, for a what-if."""
        errors: list[HotplugError] = []
        snapshot = self._observer.snapshot(replace(intent, previewing=True), errors, override=override)
        return NodeResult(snapshot=snapshot, plan=plan_node(snapshot, self._settings), errors=errors)

    def _with_last_result(self, snapshot: NodeSnapshot) -> NodeSnapshot:
        return replace(
            snapshot,
            failures=self._failures,
            errors=self._errors,
            applied=self._applied,
            evicted=self._evicted,
        )

    def _keep_result(self, plan: NodePlan, result: Result) -> None:
        """A step that begins or ceases to fail changes the plan, so another pass is due."""
        failing = {subject(failure.action) for failure in self._failures}
        mended = failing & {subject(action) for action in result.succeeded}
        result.requeue |= bool(mended or {subject(failure.action) for failure in result.failures} - failing)
        if not result.conflict or result.failures:
            self._failures = tuple(result.failures)
        self._applied = (*self._applied, *result.applied) if plan.answering else ()
        self._evicted = (*self._evicted, *result.evicted) if plan.answering else ()
        # A patch that has failed may have landed, whole or in part.
        refused = any(isinstance(failure.action, PatchSpec) for failure in result.failures)
        if result.node and not (result.conflict or refused or result.timed_out):
            self.may_be_fenced &= result.node.fence_kind is not None

    def _io_for(self, snapshot: NodeSnapshot, plan: NodePlan) -> NodeIO:
        def checkpoint(node: Node | None, coming: NodeResources | None) -> None:
            self._remember(snapshot, plan, node, coming)

        return replace(self._io, checkpoint=checkpoint, cancelled=lambda: self._cancelled)

    def _remember(
        self, snapshot: NodeSnapshot, plan: NodePlan, node: Node | None, coming: NodeResources | None
    ) -> None:
        if node:
            kubelet_reported = plan.sizes.kubelet_reported
            self._observer.records.checkpoint.save(
                snapshot.machine.boot, next_checkpoint(snapshot, kubelet_reported, node, coming)
            )
            if kubelet_reported and not plan.sizes.config_mismatch:
                self._observer.kubelets.confirm(snapshot.kubelet, snapshot.machine.boot)

    def report(self, problem: Problem) -> None:
        """Put on the Node why no pass can be made."""
        with pass_lock(self._observer.sysroot, LOCK, wait=1):
            cluster = self._observer.cluster.anyhow()
            node = cluster.cached_node() or cluster.fetch_node()
            if node.boot == boot_id(self._observer.sysroot):
                steps = plan_report(node, [pending_condition([problem])], self._clock.now())
                execute(steps, replace(self._io, cluster=lambda: cluster), Result(node=node)).raise_failure()

    def sign_off(self) -> None:
        """For a daemon that is ending, so that nobody takes its last word for the present one."""
        with suppress(HotplugError), pass_lock(self._observer.sysroot, LOCK, wait=1):
            if cluster := self._observer.cluster.last:
                boot = boot_id(self._observer.sysroot)
                cluster.update(lambda node: sign_off_patch(node, boot))

    def cancel(self) -> None:
        """From another thread: begin no further step."""
        self._cancelled = True

    def end_fence(self, *, patience: float) -> None:
        """For a process that is ending. After `patience` seconds without proof, the raise is taken back."""
        give_up_at, conflicts = self._clock.uptime() + patience, 0
        while self.may_be_fenced:
            try:
                self._lift(abandon=self._clock.uptime() >= give_up_at)
            except HotplugError as error:
                if self._clock.uptime() >= give_up_at + self._settings.api_timeout:
                    # A conflict shows that the API server answers, so another try is likely to work.
                    conflicts += 1
                    if (
                        not (isinstance(error, ApiError) and error.status == 409)
                        or conflicts > CONFLICT_TRIES
                    ):
                        raise
            if self.may_be_fenced:
                self._clock.sleep(self._settings.retry_min)

    def _lift_on_witness(self) -> list[Change]:
        """So that the Node is not closed while a pass reads the machine. That pass retries a failure."""
        cluster = self._observer.cluster.last
        node = cluster.cached_node() if cluster else None
        if not (cluster and node and node.awaits_witness and node.boot == boot_id(self._observer.sysroot)):
            return []
        if not self._observer.witness.agrees(self._observer.kubelets.current(), node):
            return []
        steps = plan_witnessed_lift(node, self._clock.uptime())
        return execute(steps, replace(self._io, cluster=lambda: cluster), Result(node=node)).applied

    def _lift_if_over(self) -> None:
        """No fault on the machine may keep its Node closed."""
        with suppress(HotplugError):
            self._lift(abandon=False)

    def _lift(self, *, abandon: bool) -> None:
        cluster = self._observer.cluster.anyhow()
        node = cluster.cached_node()
        if node is None or node.fence_kind or self.may_be_fenced:
            node = cluster.fetch_node()
        self.may_be_fenced = bool(node.fence_kind) and node.boot == boot_id(self._observer.sysroot)
        if self.may_be_fenced:
            steps = plan_lift(node, now=self._clock.now(), uptime=self._clock.uptime(), abandon=abandon)
            result = execute(steps, replace(self._io, cluster=lambda: cluster), Result(node=node))
            self.may_be_fenced = bool(result.node and result.node.fence_kind)
            result.raise_failure()
