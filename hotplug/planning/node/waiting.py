"""From the Node alone: whether pods can use a given size, will be able to, or are blocked."""

from dataclasses import dataclass

from hotplug.model.machine import CPU, MEMORY, ResourceList
from hotplug.model.node import HEARTBEAT, PAUSED, PENDING, Node, Reason
from hotplug.model.state import State
from hotplug.planning.sizes.nominal import reaches

SILENT_AFTER = 2 * HEARTBEAT + 60
_PASSING = (Reason.WAITING_FOR_KUBELET, Reason.RESTART_SCHEDULED, Reason.FENCED, Reason.RAISE_DEFERRED)


@dataclass(frozen=True, kw_only=True, slots=True)
class Progress:
    reached: bool = False
    blocked: str | None = None
    silent: bool = False
    """Blocked only because no daemon has reported, which a starting one soon mends."""
    waiting_for: str = ""


def judge(node: Node, *, cpus: int | None, memory: int | None, now: float) -> Progress:
    state = node.current_state

    overhead = state.overhead if state else None

    def lacking(size: ResourceList) -> set[str]:
        enough = {
            CPU: cpus is None or size.get(CPU, cpus * 1000) >= cpus * 1000,
            MEMORY: memory is None or reaches(size.get(MEMORY, memory), overhead, memory),
        }
        return {name for name in enough if not enough[name]}

    missing = lacking({CPU: 0, MEMORY: 0, **node.resources.size})
    pending, ready = node.conditions.get(PENDING), node.conditions.get("Ready")
    if node.fence_kind:
        return Progress(waiting_for="The Node is fenced until the kubelet has seen its new size.")
    if pending and pending.reason in _PASSING and (missing or pending.reason == Reason.WAITING_FOR_KUBELET):
        return Progress(waiting_for=pending.message)
    if not missing:
        return Progress(reached=bool(ready and ready.active), waiting_for="The Node is not Ready.")
    if node.paused:
        return Progress(blocked=f"{node.name} is paused. Remove its {PAUSED} annotation.")
    if not state or not pending or now - pending.heartbeat > SILENT_AFTER:
        cause = f"hotplug is not reporting on {node.name}. Run `hotplug doctor` there."
        return Progress(blocked=cause, silent=True, waiting_for=cause)
    if state.cap and missing & lacking(state.cap.amounts()):
        return Progress(blocked="the cap file allows less. Raise the cap, or remove the file.")
    if state.shrink and missing & lacking(state.shrink.to.amounts()):
        return Progress(
            blocked="a shrink is prepared. Run `hotplug shrink finish` or `hotplug shrink abort`."
        )
    absent = lacking(state.size)
    if pending.active and (
        missing - absent or missing & _arrived(state) or pending.reason == Reason.NO_POLICY
    ):
        return Progress(blocked=f"{pending.reason}: {pending.message}")
    if not missing & absent:
        return Progress(waiting_for="The machine has that size, and the raise waits for its fence.")
    return Progress(waiting_for="The machine does not have that size yet.")


def _arrived(state: State) -> set[str]:
    return {name for name, ids in ((CPU, state.arrived.cpus), (MEMORY, state.arrived.blocks)) if ids}
