"""Both loops, for a command that runs them once and reports."""

from dataclasses import replace

from hotplug.host.clock import Clock
from hotplug.host.nominal import nominal_memory
from hotplug.host.parts import Inventory
from hotplug.host.store import DAEMON_LOCK, is_locked
from hotplug.host.sysroot import Sysroot
from hotplug.model.errors import HotplugError
from hotplug.model.machine import Machine
from hotplug.model.node import Reason
from hotplug.model.restart import Wish
from hotplug.model.settings import Settings
from hotplug.planning.nominal import resized
from hotplug.planning.observation import Intent
from hotplug.planning.steps import PatchSpec
from hotplug.reconcile.connections import ClusterConnection
from hotplug.reconcile.containers import ContainerPass
from hotplug.reconcile.machine import MachineOutcome, MachinePass
from hotplug.reconcile.report import Report

_CONTAINER_TRIES = 3
_FROM_THE_LAST_PASS = (Reason.RUNTIME_UNAVAILABLE, Reason.CONTAINER_FAILED)


class Passes:
    def __init__(
        self,
        machine: MachinePass,
        containers: ContainerPass,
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

    def run_machine(self, *, online: bool = False, uninstalling: bool = False) -> MachineOutcome:
        """Passes over the machine until no fence stands, and their events."""
        intent = Intent(asked_at=self._asked_at, online=online, uninstalling=uninstalling)
        try:
            outcome = self._until_open(intent)
        finally:
            self.machine.end_fence(patience=0)
        for event in outcome.events:
            try:
                self._cluster().post_event(event)
            except HotplugError as error:
                outcome.errors.append(error)
        return outcome

    def _until_open(self, intent: Intent) -> MachineOutcome:
        outcome, worked_at = self.machine.run(intent), self._clock.uptime()
        # A fence has a deadline of its own, as long as the Node can be written.
        while self.machine.may_be_fenced and self._clock.uptime() < worked_at + self._settings.fence_timeout:
            self._clock.sleep(self._settings.retry_min)
            last = self.machine.run(intent)
            outcome = replace(
                last, applied=outcome.applied + last.applied, events=outcome.events + last.events
            )
            if not (last.errors or last.seen.failed(PatchSpec)):
                worked_at = self._clock.uptime()
        return outcome

    def run_once(self, *, online: bool = False) -> Report:
        first = self.run_machine(online=online)
        report = Report.of(first, tuple(first.applied))
        if not first.seen.node:
            return report
        changes, trouble_changed = list(report.changes), False
        for tries_left in reversed(range(_CONTAINER_TRIES)):
            outcome = self._containers.run()
            changes += outcome.applied
            trouble_changed |= outcome.trouble_changed
            if outcome.retry_in is None or not tries_left:
                break
            self._clock.sleep(outcome.retry_in)
        last = self.run_machine(online=online) if trouble_changed else replace(first, applied=[], errors=[])
        return replace(
            report,
            changes=(*changes, *last.applied),
            skipped=report.skipped + outcome.plan.skipped,
            problems=last.plan.problems,
            errors=(*report.errors, *filter(None, [outcome.error]), *last.errors),
        )

    def preview(
        self, *, cpus: int | None = None, memory: int | None = None, wish: Wish = "now", online: bool = False
    ) -> tuple[MachineOutcome, Report]:
        """Both plans and no change: for this machine, or for one of another size."""
        nominal = nominal_memory(self._sysroot, Inventory(self._sysroot).present().blocks) if memory else None

        def machine(actual: Machine) -> Machine:
            return resized(actual, cpus=cpus, memory=memory, nominal=nominal)

        intent = Intent(asked_at=self._asked_at, restart=wish, online=online)
        first = self.machine.preview(
            intent, suppose=lambda seen: replace(seen, machine=machine(seen.machine))
        )
        report = Report.of(first, first.plan.changes + first.plan.on_proof)
        report = replace(
            report, problems=tuple(p for p in report.problems if p.reason not in _FROM_THE_LAST_PASS)
        )
        if first.seen.node:
            outcome = self._containers.preview(suppose=machine)
            report = replace(
                report,
                changes=report.changes + outcome.plan.changes,
                skipped=report.skipped + outcome.plan.skipped,
                errors=(*report.errors, *filter(None, [outcome.error])),
            )
        return first, report
