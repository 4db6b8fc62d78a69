"""Learn what the running kubelet reports, from a Node that may be showing our figures instead."""

from hotplug.model.hold import Hold
from hotplug.model.resources import Figures, size_of
from hotplug.planning.kubepods import was_set_for
from hotplug.planning.observation import Observation

_ESSENTIAL = frozenset({"capacity/cpu", "allocatable/cpu", "capacity/memory", "allocatable/memory"})


def learn_stale(seen: Observation) -> Figures | None:
    """None until the running kubelet has written the Node."""
    node, process = seen.node, seen.kubelet.process
    if not node or not process or node.boot != seen.machine.boot or not node.figures.keys() >= _ESSENTIAL:
        return None
    owner = seen.state.kubelet if seen.state else None
    ready = node.conditions.get("Ready")
    # Heartbeats are in whole seconds. Once a kubelet is known, a jump of the clock no longer matters.
    written = owner == process or (ready is not None and ready.heartbeat >= int(seen.kubelet.started_at))

    remembered = seen.memo.hold if seen.memo.state and seen.memo.state.kubelet == process else None
    for hold in (remembered, node.hold):
        if not hold or hold.boot != node.boot or not hold.shows_in(node.figures):
            continue
        if owner in (process, None) or (written and _outlived_its_kubelet(seen, hold)):
            return {**node.figures, **hold.stale}
    return node.figures if written else None


def _outlived_its_kubelet(seen: Observation, hold: Hold) -> bool:
    """A new kubelet of the old one's size is held too, and the Node cannot show it. Its kubepods can."""
    stale, target = size_of(hold.stale), size_of(hold.stale | hold.target)
    return was_set_for(seen, stale) and not was_set_for(seen, target)
