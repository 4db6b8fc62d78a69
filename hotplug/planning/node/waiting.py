"""From the Node alone: whether pods can use a given size, will be able to, or are blocked."""

from dataclasses import dataclass
from typing import Literal

from hotplug.model.machine import CPU, MEMORY, ResourceList
from hotplug.model.node import HEARTBEAT, PAUSED, PENDING, Node, Reason
from hotplug.model.resize import resize_under_way
from hotplug.model.resources import describe_parts
from hotplug.model.state import State
from hotplug.planning.sizes.nominal import reaches

DaemonState = Literal["running", "stopped", "silent", "none"]
SILENT_AFTER = HEARTBEAT + 60
_PASSING = (
    Reason.WAITING_FOR_KUBELET,
    Reason.RESTART_SCHEDULED,
    Reason.FENCED,
    Reason.RAISE_DEFERRED,
    Reason.UNFINISHED,
    Reason.SETTLING,
)
_ASIDE = (
    Reason.RUNTIME_UNAVAILABLE,
    Reason.CONTAINER_FAILED,
    Reason.ONLINE_FAILED,
    Reason.OFFLINE_ARRIVALS,
    Reason.BAD_CAP,
    Reason.CONTAINERS_STALE,
    Reason.CONTAINERS_UNCHECKED,
    Reason.PODS_DO_NOT_FIT,
    Reason.OFFLINE_AT_START,
    Reason.POD_RESIZE_INFEASIBLE,
    Reason.RUN_UNWRITABLE,
)
"""These keep no raise from the Node."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Progress:
    reached: bool = False
    blocked: str | None = None
    silent: bool = False
    """Blocked only because no daemon has reported, which a starting one soon mends."""
    waiting_for: str = ""


def daemon_state(node: Node, now: float) -> DaemonState:
    state, pending = node.current_state, node.conditions.get(PENDING)
    if not pending:
        return "none"
    if state and state.stopped:
        return "stopped"
    if not state or now - pending.heartbeat > SILENT_AFTER:
        return "silent"
    return "running" if state.daemon else "none"


def judge(node: Node, *, cpus: int | None, memory: int | None, now: float, machine: ResourceList) -> Progress:
    """`machine` is what it has now, if that can be read from here."""
    state = node.current_state
    overhead = state.overhead if state else None

    def lacking(size: ResourceList) -> set[str]:
        enough = {
            CPU: cpus is None or size.get(CPU, cpus * 1000) >= cpus * 1000,
            MEMORY: memory is None or reaches(size.get(MEMORY, memory), overhead, memory),
        }
        return {name for name in enough if not enough[name]}

    absent = lacking(state.size if state else {}) | lacking(machine)
    missing = lacking({CPU: 0, MEMORY: 0, **node.resources.size}) | absent
    pending, ready = node.conditions.get(PENDING), node.conditions.get("Ready")
    if node.fence_kind:
        return Progress(waiting_for="The Node is fenced until the kubelet has seen its new size.")
    if pending and pending.reason in _PASSING and (missing or pending.reason == Reason.WAITING_FOR_KUBELET):
        return Progress(waiting_for=pending.message)
    if not missing:
        return Progress(reached=bool(ready and ready.active), waiting_for="The Node is not Ready.")
    if node.paused:
        return Progress(blocked=f"{node.name} is paused. Remove its {PAUSED} annotation.")
    if not state or not pending or daemon_state(node, now) in ("stopped", "silent"):
        cause = f"hotplug is not reporting on {node.name}. Run `hotplug doctor` there."
        return Progress(blocked=cause, silent=True, waiting_for=cause)
    if state.cap and missing & lacking(state.cap.amounts()):
        return Progress(blocked="the cap file allows less. Raise the cap, or remove the file.")
    if state.shrink and missing & lacking(state.shrink.to.amounts()):
        if resize := resize_under_way(node, now):
            return Progress(blocked=f"{resize.spec.by} is shrinking {node.name}. Wait for that to end.")
        return Progress(
            blocked="a shrink is prepared. Run `hotplug shrink finish` or `hotplug shrink abort`."
        )
    stuck = pending.reason in (Reason.NO_POLICY, Reason.UNREADABLE) or missing & _arrived(state)
    if pending.active and (stuck or (missing - absent and pending.reason not in _ASIDE)):
        return Progress(blocked=f"{pending.reason}: {pending.message}")
    if pending.active and (missing - absent) & _withheld(state):  # behind a reason that ranks higher
        return Progress(blocked=pending.message)
    if not missing & absent:
        why = pending.message if pending.active else "The raise waits for its fence."
        return Progress(waiting_for=f"The machine has that size, and the Node does not yet. {why}")
    parts = describe_parts(state.offline, state.block_size)
    offline = f" Plugged in but offline: {parts}. `hotplug online --all` brings that up." if parts else ""
    return Progress(waiting_for=f"The machine does not have that size yet.{offline}")


def _withheld(state: State) -> set[str]:
    """The resources that a missing policy or a static manager keeps from growing, by the daemon's checks."""
    readiness = state.readiness
    if (
        not readiness
        or readiness.resizable is None
        or not (readiness.resizable or readiness.policy == "none")
    ):
        return set()
    return {CPU, MEMORY} - set(readiness.resizable)


def _arrived(state: State) -> set[str]:
    return {
        name
        for name, ids in ((CPU, state.arrived.cpus), (MEMORY, state.arrived.blocks | state.offline_at_start))
        if ids
    }
