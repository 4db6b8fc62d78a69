"""Both loops, for a command that runs them once and reports."""

from contextlib import AbstractContextManager
from dataclasses import replace

from hotplug.host.clock import Clock
from hotplug.host.store import DAEMON_LOCK, is_locked, pass_lock
from hotplug.host.sysroot import Sysroot
from hotplug.model.errors import HotplugError
from hotplug.model.machine import Machine
from hotplug.model.node import Reason
from hotplug.model.restart import RestartTrigger
from hotplug.model.settings import Settings
from hotplug.planning.sizes.nominal import WhatIf
from hotplug.planning.snapshot import Intent, NodeSnapshot, Onlining
from hotplug.planning.steps import PatchSpec
from hotplug.reconcile.connections import ClusterConnection
from hotplug.reconcile.containers.reconciler import ContainerReconciler
from hotplug.reconcile.node import NodeReconciler, NodeResult
from hotplug.reconcile.report import Report

_CONTAINER_TRIES = 3
_FROM_THE_LAST_PASS = (
    Reason.RUNTIME_UNAVAILABLE,
    Reason.CONTAINER_FAILED,
    Reason.CONTAINERS_STALE,
    Reason.CONTAINERS_UNCHECKED,
)


class OneShot:
    def __init__(
        self,
        machine: NodeReconciler,
        containers: ContainerReconciler,
        *,
        cluster: ClusterConnection,
        sysroot: Sysroot,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self.machine, self._containers, self._cluster = machine, containers, cluster
        self._sysroot, self._settings, self._clock = sysroot, settings, clock
        self._asked_at = clock.uptime()

    def daemon_runs(self) -> bool:
        return is_locked(self._sysroot, DAEMON_LOCK)

    def request_lock(self) -> AbstractContextManager[None]:
        """While a command holds it, no request of another command on this machine is live."""
        return pass_lock(self._sysroot, "request", wait=0)

    def run_node(
        self, *, online: Onlining = None, uninstalling: bool = False, answers: str | None = None
    ) -> NodeResult:
        """Passes over the machine until no fence stands or is soon due, and their events."""
        # A pod is asked to uninstall long after its process began.
        asked_at = self._clock.uptime() if uninstalling else self._asked_at
        intent = Intent(asked_at=asked_at, online=online, uninstalling=uninstalling, answers=answers)
        try:
            result = self._until_open(intent)
        finally:
            self.machine.end_fence(patience=0)
        for event in result.events:
            try:
                self._cluster().post_event(event)
            except HotplugError as error:
                result.errors.append(error)
        return result

    def _until_open(self, intent: Intent) -> NodeResult:
        result, worked_at = self.machine.run(intent), self._clock.uptime()
        patience = self._settings.fence_timeout
        last_turn = worked_at + patience
        # A fence has a deadline of its own, as long as the Node can be written.
        while (self.machine.may_be_fenced or result.plan.raise_due_at <= last_turn) and (
            self._clock.uptime() < worked_at + patience
        ):
            self._clock.sleep(self._settings.retry_min)
            last = self.machine.run(intent)
            result = replace(last, applied=result.applied + last.applied, events=result.events + last.events)
            if not (last.errors or last.snapshot.failed(PatchSpec)):
                worked_at = self._clock.uptime()
        return result

    def run_once(self, *, online: Onlining = None) -> Report:
        first = self.run_node(online=online)
        report = Report.of(first, tuple(first.applied))
        if not first.snapshot.node:
            return report
        changes, problems_changed = list(report.changes), False
        for tries_left in reversed(range(_CONTAINER_TRIES)):
            result = self._containers.run()
            changes += result.outcome.applied
            problems_changed |= result.published.changed
            if result.outcome.retry_after is None or not tries_left:
                break
            self._clock.sleep(result.outcome.retry_after)
        last = self.run_node(online=online) if problems_changed else replace(first, applied=[], errors=[])
        return replace(
            report,
            changes=(*changes, *last.applied),
            skipped=(*report.skipped, *result.plan.skipped),
            kept=tuple(result.plan.kept),
            problems=last.plan.problems,
            errors=(*report.errors, *filter(None, [result.error]), *last.errors),
        )

    def preview(
        self, *, supposed: WhatIf | None = None, trigger: RestartTrigger = "now", online: Onlining = None
    ) -> tuple[NodeResult, Report]:
        """Both plans and no change: for this machine, or for one of another size."""

        def machine(actual: Machine) -> Machine:
            return supposed.applied_to(actual) if supposed else actual

        def suppose(snapshot: NodeSnapshot) -> NodeSnapshot:
            # The snapshot of a node that was never resized has no pods.
            if supposed and snapshot.node and snapshot.pods is None:
                snapshot = replace(snapshot, pods=tuple(self._cluster(snapshot.kubelet).pods.refresh()))
            return replace(snapshot, machine=machine(snapshot.machine))

        intent = Intent(asked_at=self._asked_at, restart=trigger, online=online)
        first = self.machine.preview(intent, override=suppose)
        report = Report.of(first, first.plan.changes + first.plan.on_proof)
        report = replace(
            report, problems=tuple(p for p in report.problems if p.reason not in _FROM_THE_LAST_PASS)
        )
        if first.snapshot.node:
            result = self._containers.preview(override=machine)
            report = replace(
                report,
                changes=report.changes + result.plan.changes,
                skipped=(*report.skipped, *result.plan.skipped),
                kept=tuple(result.plan.kept),
                containers=result.snapshot.containers,
                problems=report.problems + result.plan.problems,
                errors=(*report.errors, *filter(None, [result.error])),
            )
        return first, report
