"""A guarded kubelet restart, for a command that waits for the outcome."""

from dataclasses import dataclass, replace

from hotplug.host.clock import Clock
from hotplug.host.store import pass_lock
from hotplug.host.sysroot import Sysroot
from hotplug.model.changes import Change
from hotplug.model.errors import HotplugError
from hotplug.model.node import Reason
from hotplug.model.restart import RESTART_UNIT, RestartTrigger
from hotplug.model.settings import Settings
from hotplug.planning.snapshot import Intent
from hotplug.reconcile.node import LOCK, NodeResult
from hotplug.reconcile.once import OneShot
from hotplug.reconcile.report import Report
from hotplug.reconcile.restart import LONGEST_RESTART, RestartUnit, under_way

POLL = 0.2


@dataclass(frozen=True, slots=True)
class Restarter:
    sysroot: Sysroot
    settings: Settings
    one_shot: OneShot
    unit: RestartUnit
    clock: Clock

    def restart_now(self, trigger: RestartTrigger = "asked") -> tuple[Change, ...]:
        """Restart the kubelet if it measured another size than the machine has, and wait until it is Ready.

        That also ends any hold. Raises HotplugError if the restart fails, or was asked for and is not safe.
        """
        self._await_end()
        with pass_lock(self.sysroot, LOCK, wait=30):
            outcome = self._preview(trigger)
            start, unit = outcome.plan.restart.start, outcome.snapshot.kubelet.unit
            if not (start and unit):
                return ()
            self.unit.launch(unit, start, asked=trigger == "asked")
        self._await_end()
        last = self.unit.last()
        if self.unit.record.failure:  # the unit could leave no word either, so go by what it has achieved
            last = self._preview("later").plan.restart.last
        if last is None:
            self._preview(trigger)
            raise HotplugError("the kubelet was not restarted: the node changed meanwhile. Try again.")
        if last.outcome != "done":
            cause = last.message or f"it did not finish. See `journalctl -u {RESTART_UNIT}`."
            raise HotplugError(f"the kubelet restart failed: {cause}")
        return outcome.plan.restart.changes

    def would_restart(self) -> bool:
        """Whether `restart_now` would. Raises its refusal."""
        return self._preview("asked").plan.restart.start is not None

    def run_once(self, *, asked: bool) -> Report:
        """`run --once`, then the restart that was asked for or is allowed, then the containers again."""
        first = self.one_shot.run_once()
        if first.errors or not (asked or self.settings.restart_kubelet):
            return first
        try:
            restarted = self.restart_now("asked" if asked else "now")
        except HotplugError as error:
            after = self.one_shot.run_node()  # for the condition and the event
            return replace(first, problems=after.plan.problems, errors=(error,))
        if not restarted:
            return first
        last = self.one_shot.run_once()
        return replace(
            last, kubelet_size=first.kubelet_size, changes=first.changes + restarted + last.changes
        )

    def _preview(self, trigger: RestartTrigger) -> NodeResult:
        outcome = self.one_shot.machine.preview(Intent(restart=trigger)).checked()
        plan = outcome.plan
        if trigger == "asked" and not plan.restart.start:
            waits = (Reason.RESTART_BLOCKED, Reason.RESTART_SCHEDULED)
            reasons = [problem.message for problem in plan.problems if problem.reason in waits]
            if plan.node_left_alone:
                reasons.append(f"The Node is left alone: {plan.node_left_alone}.")
            if reasons:
                raise HotplugError(f"the kubelet was not restarted. {reasons[0]}")
        return outcome

    def _await_end(self) -> None:
        deadline = self.clock.uptime() + LONGEST_RESTART + 120
        while under_way(self.sysroot):
            if self.clock.uptime() > deadline:
                raise HotplugError(f"{RESTART_UNIT} has not ended. See `systemctl status {RESTART_UNIT}`.")
            self.clock.sleep(POLL)
