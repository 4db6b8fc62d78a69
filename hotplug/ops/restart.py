"""A guarded kubelet restart, for a command that waits for the outcome."""

import time
from dataclasses import replace

from hotplug.host.store import pass_lock
from hotplug.model.errors import HotplugError
from hotplug.model.node import Reason
from hotplug.model.restart import RESTART_UNIT, Wish
from hotplug.ops.restart_steps import POLL, record
from hotplug.planning.changes import Change
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.machine import LOCK, MachineOutcome, MachinePass
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import Report, run_machine, run_once
from hotplug.reconcile.restart import LONGEST_RESTART, launch, under_way


def restart_now(edges: Edges, *, wish: Wish = "asked") -> tuple[Change, ...]:
    """Restart the kubelet if it measured another size than the machine has, and wait until it is Ready.

    That also ends any hold. Raises HotplugError if the restart fails, or was asked for and is not safe.
    """
    _await_end(edges)
    with pass_lock(edges.sysroot, LOCK, wait=30):
        outcome = _preview(edges, wish)
        start, unit = outcome.plan.restart.start, outcome.seen.kubelet.unit
        if not (start and unit):
            return ()
        launch(edges, unit, start, asked=wish == "asked")
        record(edges, outcome.plan.sizes.state, start)
    _await_end(edges)
    state = edges.cluster().fetch_node().state
    last = state.restart if state else None
    if last is None:
        _preview(edges, wish)
        raise HotplugError("the kubelet was not restarted: the node changed meanwhile. Try again.")
    if last.outcome != "done":
        cause = last.message or f"it did not finish. See `journalctl -u {RESTART_UNIT}`."
        raise HotplugError(f"the kubelet restart failed: {cause}")
    return outcome.plan.restart.changes


def run_once_restarting(edges: Edges, *, asked: bool) -> Report:
    """`run --once`, then the restart that was asked for or is allowed, then the containers again."""
    first = run_once(edges)
    if first.errors or not (asked or edges.settings.restart_kubelet):
        return first
    try:
        restarted = restart_now(edges, wish="asked" if asked else "now")
    except HotplugError as error:
        after = run_machine(edges)  # for the condition and the event
        return replace(first, problems=after.plan.problems, errors=(error,))
    if not restarted:
        return first
    last = run_once(edges)
    return replace(last, machine=first.machine, changes=first.changes + restarted + last.changes)


def _preview(edges: Edges, wish: Wish) -> MachineOutcome:
    outcome = MachinePass(Observer(edges, wish=wish)).preview()
    if outcome.errors:
        raise outcome.errors[0]
    if wish == "asked" and not outcome.plan.restart.start:
        plan = outcome.plan
        reasons = [
            p.message for p in plan.problems if p.reason in (Reason.RESTART_BLOCKED, Reason.RESTART_SCHEDULED)
        ]
        reasons += [f"The Node is left alone: {plan.node_left_alone}."] * bool(plan.node_left_alone)
        if reasons:
            raise HotplugError(f"the kubelet was not restarted. {reasons[0]}")
    return outcome


def _await_end(edges: Edges) -> None:
    deadline = time.monotonic() + LONGEST_RESTART + 120
    while under_way(edges.sysroot):
        if time.monotonic() > deadline:
            raise HotplugError(f"{RESTART_UNIT} has not ended. See `systemctl status {RESTART_UNIT}`.")
        time.sleep(POLL)
