"""The node's loop: snapshot, plan, execute, and repeat."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hotplug.host.probes import boot_id
from hotplug.host.store import BusyError, pass_lock
from hotplug.host.sysroot import HostError
from hotplug.model.errors import HotplugError
from hotplug.model.node import Event, Node
from hotplug.model.node_resources import NodeResources
from hotplug.planning.changes import Change
from hotplug.planning.fence import plan_lift
from hotplug.planning.machine import MachinePlan, plan_machine
from hotplug.planning.memo import next_memo
from hotplug.planning.observation import Observation
from hotplug.planning.steps import StepFailure, subject
from hotplug.reconcile.execute import NodeIO, Result, execute
from hotplug.reconcile.host import LocalHost
from hotplug.reconcile.observe import Observer

LOCK = "machine"
_MOST_PASSES = 8


@dataclass(kw_only=True, slots=True)
class MachineOutcome:
    """The last snapshot and plan, and what all the passes did."""

    seen: Observation
    plan: MachinePlan
    applied: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    errors: list[HotplugError] = field(default_factory=list)


class MachinePass:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._edges, self._settings = observer.edges, observer.edges.settings
        self._failures: tuple[StepFailure, ...] = ()
        self._cancelled = False
        self._io = NodeIO(cluster=self._edges.cluster, host=LocalHost(self._edges))
        self.may_be_fenced = False

    def preview(self, *, suppose: Callable[[Observation], Observation] = lambda seen: seen) -> MachineOutcome:
        """Observe and plan, and change nothing. `suppose` alters the observation, for a what-if."""
        errors: list[HotplugError] = []
        seen = self._observer.snapshot(errors, suppose=suppose)
        return MachineOutcome(seen=seen, plan=plan_machine(seen, self._settings), errors=errors)

    def run(self, *, daemon: str = "", wait: float = 30) -> MachineOutcome:
        """`daemon` is a version to announce; `wait` is how long to wait for another process's pass."""
        applied, events, result = list[Change](), list[Event](), None
        try:
            with pass_lock(self._edges.sysroot, LOCK, wait=wait):
                for _ in range(_MOST_PASSES):
                    seen, plan, result = self._reconcile(daemon, fresh=bool(result and result.conflict))
                    applied += result.applied
                    events += result.events
                    if not result.requeue or self._cancelled:
                        break
        except BusyError:
            raise
        except HotplugError:
            self._lift_if_over()
            raise
        assert result is not None
        if result.errors and not result.timed_out:
            self._lift_if_over()
        return MachineOutcome(
            seen=replace(seen, node=result.node),
            plan=replace(plan, skipped=(*plan.skipped, *result.skipped)),
            applied=applied,
            events=events,
            errors=[*result.errors, *filter(None, [result.conflict])],
        )

    def _reconcile(self, daemon: str, *, fresh: bool) -> tuple[Observation, MachinePlan, Result]:
        errors: list[HotplugError] = []
        seen = self._observer.snapshot(
            errors, fresh=fresh, suppose=lambda seen: replace(seen, daemon=daemon, failures=self._failures)
        )
        plan = plan_machine(seen, self._settings)
        self.may_be_fenced |= plan.fences

        def remember_ahead(node: Node | None, coming: NodeResources | None) -> None:
            """So that a SIGKILL and a lost annotation together lose nothing."""
            with suppress(HostError):  # a full /run must not hold the Node up; the pass's end reports it
                self._remember(seen, plan, node, coming)

        if plan.kubepods.writes:  # what was learnt from kubepods, before writing over it
            remember_ahead(seen.node, None)
        io = replace(self._io, before_patch=remember_ahead, cancelled=lambda: self._cancelled)
        result = execute(plan.steps, io, Result(node=seen.node, errors=errors))
        self._remember(seen, plan, result.node, result.unanswered)
        self._note(result)
        return seen, plan, result

    def _note(self, result: Result) -> None:
        """A step that begins or ceases to fail changes the plan, so another pass is due."""
        failing = {subject(failure.action) for failure in self._failures}
        mended = failing & {subject(action) for action in result.succeeded}
        result.requeue |= bool(mended or {subject(failure.action) for failure in result.failures} - failing)
        if not result.conflict or result.failures:
            self._failures = tuple(result.failures)
        if result.node and not result.timed_out:
            self.may_be_fenced &= result.node.fence_kind is not None

    def _remember(
        self, seen: Observation, plan: MachinePlan, node: Node | None, coming: NodeResources | None
    ) -> None:
        if node:
            stale = plan.sizes.stale
            self._observer.records.memo.save(seen.machine.boot, next_memo(seen, stale, node, coming))
            if stale and not plan.sizes.misread:
                self._edges.confirm_kubelet(seen.kubelet, seen.machine.boot)

    def cancel(self) -> None:
        """From another thread: begin no further step."""
        self._cancelled = True

    def end_fence(self, *, patience: float) -> None:
        """For a process that is ending. After `patience` seconds without proof, the raise is taken back."""
        give_up_at = time.monotonic() + patience
        while self.may_be_fenced:
            overdue = time.monotonic() >= give_up_at
            try:
                self._lift(abandon=overdue)
            except HotplugError:
                if time.monotonic() >= give_up_at + self._settings.api_timeout:
                    raise
            if self.may_be_fenced:
                time.sleep(self._settings.retry_min)

    def _lift_if_over(self) -> None:
        """No fault on the machine may keep its Node closed."""
        with suppress(HotplugError):
            self._lift(abandon=False)

    def _lift(self, *, abandon: bool) -> None:
        cluster = self._edges.last_cluster or self._edges.cluster()
        node = cluster.cached_node()
        if node is None or node.fence_kind or self.may_be_fenced:
            node = cluster.fetch_node()
        self.may_be_fenced = bool(node.fence_kind) and node.boot == boot_id(self._edges.sysroot)
        if self.may_be_fenced:
            steps = plan_lift(node, now=time.time(), uptime=time.monotonic(), abandon=abandon)
            result = execute(steps, replace(self._io, cluster=lambda: cluster), Result(node=node))
            self.may_be_fenced = bool(result.node and result.node.fence_kind)
            for error in (*result.errors, *(HotplugError(each.message) for each in result.failures)):
                raise error
            if result.conflict:
                raise result.conflict
