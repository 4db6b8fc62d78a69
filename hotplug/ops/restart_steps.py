"""What the transient unit does: check once more, stop, repair, patch the Node, start, verify."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from hotplug.host.store import pass_lock
from hotplug.host.systemd import NoAnswerError, call
from hotplug.kubelet.process import find_running
from hotplug.model.errors import HotplugError
from hotplug.model.hold import hold_patch
from hotplug.model.kubelet import Kubelet, KubeletConfig
from hotplug.model.machine import CPU, MEMORY, Machine
from hotplug.model.node import Event, NodePatch
from hotplug.model.node_resources import NodeResources
from hotplug.model.resources import describe_move
from hotplug.model.state import STATE, Restart, State
from hotplug.model.stored import encode
from hotplug.ops.repair import repair_state
from hotplug.planning.conditions import events_between
from hotplug.planning.observation import Observation
from hotplug.planning.restart import DRIFT
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.machine import LOCK, MachinePass
from hotplug.reconcile.observe import Observer

POLL = 0.2
_STOP_SECONDS, _READY_SECONDS = 120, 180
_LONGEST_MESSAGE = 400

Say = Callable[[str], None]


def carry_out(edges: Edges, *, size: str | None, say: Say) -> None:
    """`size` is the one that had settled; None when a person asked."""
    # The lock keeps the daemon from writing to the Node between the check and the start.
    with pass_lock(edges.sysroot, LOCK, wait=60):
        observer = Observer(edges, wish="now" if size else "asked")
        outcome = MachinePass(observer).preview(suppose=_without_this_restart)
        if outcome.errors:
            raise outcome.errors[0]
        seen, state, plan = outcome.seen, outcome.plan.sizes.state, outcome.plan.restart
        if not (plan.start and seen.prospect) or size not in (None, plan.start.size):
            record(edges, state, None)
            say("The node has changed since the restart was planned. The kubelet was left alone.")
            return
        start, config = plan.start, seen.prospect.config
        record(edges, state, start)
        failure = _attempt(lambda: _restart(edges, seen.kubelet, config, plan.figures, say))
    failure = failure or _attempt(lambda: _verify(edges, seen.kubelet, config, seen.machine, say))
    ended = structs.replace(
        start, outcome="failed" if failure else "done", message=failure[:_LONGEST_MESSAGE]
    )
    _keep_trying(lambda: record(edges, state, ended), 2 * edges.settings.api_timeout)
    if failure:
        raise HotplugError(failure)
    say(f"The Node is Ready with {start.size}.")


def record(edges: Edges, state: State, restart: Restart | None) -> None:
    """`state` is for a Node that has none of this boot."""

    def current(stored: State | None) -> State:
        return structs.replace(stored if stored and stored.boot == state.boot else state, restart=restart)

    edges.cluster().update(lambda node: NodePatch(annotations={STATE: encode(current(node.state))}))


def _without_this_restart(seen: Observation) -> Observation:
    """Whoever launched this unit has already minded the interval, and has recorded the restart."""
    return replace(
        seen,
        state=seen.state and structs.replace(seen.state, restart=None),
        prospect=seen.prospect and replace(seen.prospect, under_way=False),
    )


def _restart(edges: Edges, old: Kubelet, config: KubeletConfig, figures: NodeResources, say: Say) -> None:
    def stopped() -> None:
        if find_running(edges.sysroot):
            raise HotplugError(f"{old.unit} did not stop. See `systemctl status {old.unit}`.")

    say(f"Stopping {old.unit}.")
    try:
        _order(edges, "StopUnit", old)
        _keep_trying(stopped, _STOP_SECONDS)
        _repair(edges, config, say)
        if not old.hosts_control_plane:
            try:
                _keep_trying(lambda: _advertise(edges, figures), edges.settings.api_timeout)
            except HotplugError as error:  # a node without a kubelet would be worse
                say(f"The Node keeps its old figures for now: {error}")
    finally:
        say(f"Starting {old.unit}.")
        _order(edges, "StartUnit", old)


def _order(edges: Edges, method: str, kubelet: Kubelet) -> None:
    # A busy systemd obeys late. Giving up now would have it stop the kubelet, and start it unrepaired.
    with suppress(NoAnswerError):
        call(edges.sysroot, method, "ss", (kubelet.unit, "replace"), timeout=edges.settings.api_timeout)


def _repair(edges: Edges, config: KubeletConfig, say: Say) -> None:
    repair = repair_state(edges.sysroot, config)
    for migration in repair.migrations:
        say(f"{migration.file}: {migration.summary}")
    if repair.obstacles:
        raise HotplugError(repair.obstacles[0])


def _advertise(edges: Edges, figures: NodeResources) -> None:
    """The new kubelet admits every pod again before it reports, against whatever the Node then says."""
    cluster = edges.cluster()
    before = cluster.fetch_node()
    after = cluster.patch(before, NodePatch(figures=figures, annotations=hold_patch(None)))
    with suppress(HotplugError):
        for event in events_between(before, after):
            cluster.post_event(Event(event.reason, f"{event.message} The kubelet is restarted for it."))


def _verify(edges: Edges, old: Kubelet, config: KubeletConfig, planned: Machine, say: Say) -> None:
    repaired_for = planned
    see = f"See `journalctl -u {old.unit}`."

    def ready() -> None:
        nonlocal repaired_for
        kubelet = edges.kubelet()
        machine = edges.machine(kubelet)
        if kubelet.process is None and machine != repaired_for:  # it moved again before the kubelet looked
            _repair(edges, config, say)
            repaired_for = machine
        if kubelet.process in (None, old.process):
            raise HotplugError(f"no kubelet is running. {see}")
        node = edges.cluster().fetch_node()
        condition = node.conditions.get("Ready")
        if not (condition and condition.active and condition.heartbeat >= int(kubelet.started_at)):
            raise HotplugError(f"the new kubelet has not reported Ready. {see}")
        size = node.kubelet_figures.size
        wrong = size[CPU] != machine.size[CPU] or abs(size[MEMORY] - machine.size[MEMORY]) > DRIFT
        if wrong and machine == planned:
            raise HotplugError(f"the new kubelet reports another size ({describe_move(machine.size, size)}).")

    _keep_trying(ready, _READY_SECONDS)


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
