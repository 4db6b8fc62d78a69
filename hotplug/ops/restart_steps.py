"""What the transient unit does: check once more, stop, repair, patch the Node, start, verify."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.host.probes import MachineReader
from hotplug.host.store import pass_lock
from hotplug.host.sysroot import Sysroot
from hotplug.host.systemd import NoAnswerError, Systemd
from hotplug.kubelet.process import KubeletFinder, find_running
from hotplug.model.errors import HotplugError
from hotplug.model.hold import hold_patch
from hotplug.model.kubelet import Kubelet, KubeletConfig
from hotplug.model.machine import CPU, MEMORY, Machine
from hotplug.model.node import Event, NodePatch
from hotplug.model.node_resources import NodeResources
from hotplug.model.resources import describe_move
from hotplug.model.settings import Settings
from hotplug.ops.repair import repair_state
from hotplug.ops.restart import POLL
from hotplug.planning.node.conditions import events_between
from hotplug.planning.restarts.plan import DRIFT
from hotplug.planning.snapshot import Intent, NodeSnapshot
from hotplug.reconcile.connections import ClusterConnection
from hotplug.reconcile.node import LOCK, NodeReconciler
from hotplug.reconcile.restart import RestartUnit

_STOP_SECONDS, _READY_SECONDS = 120, 180
_LONGEST_MESSAGE = 400


@dataclass(frozen=True, kw_only=True, slots=True)
class RestartSteps:
    sysroot: Sysroot
    settings: Settings
    systemd: Systemd
    kubelets: KubeletFinder
    machines: MachineReader
    cluster: ClusterConnection
    machine: NodeReconciler
    unit: RestartUnit
    say: Callable[[str], None]

    def carry_out(self, *, size: str | None) -> None:
        """`size` is the one that had settled; None when a person asked."""
        # The lock keeps the daemon from writing to the Node between the check and the start.
        with pass_lock(self.sysroot, LOCK, wait=60):
            intent = Intent(restart="now" if size else "asked")
            outcome = self.machine.preview(intent, override=_without_this_restart).checked()
            snapshot, plan = outcome.snapshot, outcome.plan.restart
            if not (plan.start and snapshot.preflight) or size not in (None, plan.start.size):
                self.unit.note(None)
                self.say("The node has changed since the restart was planned. The kubelet was left alone.")
                return
            start, config = plan.start, snapshot.preflight.config
            self.unit.note(start)
            failure = _attempt(lambda: self._restart(snapshot.kubelet, config, plan.resources))
        failure = failure or _attempt(lambda: self._verify(snapshot.kubelet, config, snapshot.machine))
        ended = structs.replace(
            start, outcome="failed" if failure else "done", message=failure[:_LONGEST_MESSAGE]
        )
        self.unit.note(ended)
        said = f"Restarted the kubelet for {start.size}."
        if failure:
            said += f" That failed: {ended.message}"
        with suppress(HotplugError):
            self.cluster().post_event(Event("KubeletRestarted", said, warning=bool(failure)))
        if failure:
            raise HotplugError(failure)
        self.say(f"The Node is Ready with {start.size}.")

    def _restart(self, old: Kubelet, config: KubeletConfig, resources: NodeResources) -> None:
        def stopped() -> None:
            if find_running(self.sysroot):
                raise HotplugError(f"{old.unit} did not stop. See `systemctl status {old.unit}`.")

        self.say(f"Stopping {old.unit}.")
        try:
            self._order("StopUnit", old)
            _keep_trying(stopped, _STOP_SECONDS)
            self._repair(config)
            if not old.hosts_control_plane:
                try:
                    _keep_trying(lambda: self._advertise(resources), self.settings.api_timeout)
                except HotplugError as error:  # a node without a kubelet would be worse
                    self.say(f"The Node keeps its old figures for now: {error}")
        finally:
            self.say(f"Starting {old.unit}.")
            self._order("StartUnit", old)

    def _order(self, method: str, kubelet: Kubelet) -> None:
        # A busy systemd obeys late. Giving up now would have it stop the kubelet, and start it unrepaired.
        with suppress(NoAnswerError):
            self.systemd.call(method, "ss", (kubelet.unit, "replace"), timeout=self.settings.api_timeout)

    def _repair(self, config: KubeletConfig) -> None:
        repair = repair_state(self.sysroot, config)
        for migration in repair.migrations:
            self.say(f"{migration.file}: {migration.summary}")
        if repair.obstacles:
            raise HotplugError(repair.obstacles[0])

    def _advertise(self, resources: NodeResources) -> None:
        """The new kubelet admits every pod again before it reports, against whatever the Node then says."""
        cluster = self.cluster()
        before = cluster.fetch_node()
        after = cluster.patch(before, NodePatch(resources=resources, annotations=hold_patch(None)))
        with suppress(HotplugError):
            for event in events_between(before, after):
                cluster.post_event(Event(event.reason, f"{event.message} The kubelet is restarted for it."))

    def _verify(self, old: Kubelet, config: KubeletConfig, planned: Machine) -> None:
        repaired_for = planned
        see = f"See `journalctl -u {old.unit}`."

        def ready() -> None:
            nonlocal repaired_for
            kubelet = self.kubelets.current()
            machine = self.machines.read(kubelet.config)
            if (
                kubelet.process is None and machine != repaired_for
            ):  # it moved again before the kubelet looked
                self._repair(config)
                repaired_for = machine
            if kubelet.process in (None, old.process):
                raise HotplugError(f"no kubelet is running. {see}")
            node = self.cluster().fetch_node()
            condition = node.conditions.get("Ready")
            if not (condition and condition.active and condition.heartbeat >= int(kubelet.started_at)):
                raise HotplugError(f"the new kubelet has not reported Ready. {see}")
            size = node.kubelet_resources.size
            wrong = size[CPU] != machine.size[CPU] or abs(size[MEMORY] - machine.size[MEMORY]) > DRIFT
            if wrong and machine == planned:
                raise HotplugError(
                    f"the new kubelet reports another size ({describe_move(machine.size, size)})."
                )

        _keep_trying(ready, _READY_SECONDS)


def _without_this_restart(snapshot: NodeSnapshot) -> NodeSnapshot:
    """Whoever launched this unit has already minded the interval, and has recorded the restart."""
    return replace(
        snapshot,
        state=snapshot.state and structs.replace(snapshot.state, restart=None),
        preflight=snapshot.preflight and replace(snapshot.preflight, under_way=False),
    )


def _keep_trying(step: Callable[[], None], seconds: float) -> None:
    deadline, pause = time.monotonic() + seconds, POLL / 4
    while True:
        try:
            return step()
        except HotplugError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause := min(pause * 1.5, 1))


def _attempt(step: Callable[[], None]) -> str:
    """Why it failed; empty if it did not."""
    try:
        step()
    except HotplugError as error:
        return str(error)
    return ""
