"""Learn what the running kubelet reports, from a Node that may be showing our figures instead."""

from enum import StrEnum

from hotplug.model.arithmetic import cpu_weight, kubepods_share
from hotplug.model.changes import same_pages
from hotplug.model.machine import CPU, MEMORY, Size
from hotplug.model.node import Node
from hotplug.model.node_resources import ESSENTIAL_FIELDS, NodeResources
from hotplug.planning.observation import Observation

_CLOCK_SKEW = 60


class Unreported(StrEnum):
    """Why it cannot be told what the kubelet measured."""

    NO_NODE = "the Node cannot be read"
    NO_KUBELET = "no kubelet is running"
    NOT_YET = "the running kubelet has not reported yet"


def learn_stale(seen: Observation) -> NodeResources | Unreported:
    node, process = seen.node, seen.kubelet.process
    if not node:
        return Unreported.NO_NODE
    if not process:
        return Unreported.NO_KUBELET
    if node.boot != seen.machine.boot or not node.figures.keys() >= set(ESSENTIAL_FIELDS):
        return Unreported.NOT_YET
    known = seen.memo.report
    if known and known.kubelet == process and _made_of(node.figures, (known.stale, *known.shown)):
        return known.stale
    owner = seen.state.kubelet if seen.state else None
    # Once a kubelet is known, a jump of the clock no longer matters.
    written = owner == process or _has_reported(seen, node)
    if node.standing_hold and (owner in (process, None) or (written and _outlived(seen))):
        return node.kubelet_figures
    return node.figures if written else Unreported.NOT_YET


def kubepods_is_witness(seen: Observation, usable: Size) -> bool:
    """Whether setting kubepods for `usable` would destroy, or forge, the sign that `_outlived` reads."""
    held = _earlier_hold(seen)
    return held is not None and (_outlived(seen) or _same_limits(usable, held[0]))


def _outlived(seen: Observation) -> bool:
    """A new kubelet of the old one's size is held too, and the Node cannot show it. Its kubepods can."""
    held = _earlier_hold(seen)
    return held is not None and _was_set_for(seen, held[0]) and not _was_set_for(seen, held[1])


def _was_set_for(seen: Observation, size: Size) -> bool:
    group, config = seen.kubepods, seen.kubelet.config
    return (
        group is not None
        and group.cpu_weight == cpu_weight(kubepods_share(CPU, size[CPU], config))
        and same_pages(group.memory_max, kubepods_share(MEMORY, size[MEMORY], config), seen.machine.page_size)
    )


def _earlier_hold(seen: Observation) -> tuple[Size, Size] | None:
    """The stale and target sizes of a hold on CPUs or memory that an earlier kubelet has left."""
    known, process = seen.memo.report, seen.kubelet.process
    if process in (None, seen.state.kubelet if seen.state else None):
        return None
    if seen.node and (hold := seen.node.hold):
        stale, target = hold.stale.size, (hold.stale | hold.target).size
    elif not seen.node and known and known.shown and known.kubelet != process:
        stale, target = known.stale.size, known.shown[-1].size
    else:
        return None
    return None if _same_limits(stale, target) else (stale, target)


def _same_limits(one: Size, other: Size) -> bool:
    return all(one.get(name) == other.get(name) for name in (CPU, MEMORY))


def _has_reported(seen: Observation, node: Node) -> bool:
    """Heartbeats are in whole seconds. One from the future was written before the clock was set back."""
    ready, started = node.conditions.get("Ready"), seen.kubelet.started_at
    return ready is not None and int(started) <= ready.heartbeat <= max(seen.now, started) + _CLOCK_SKEW


def _made_of(figures: NodeResources, sources: tuple[NodeResources, ...]) -> bool:
    """Figure by figure: the kubelet patches only what differs in its copy of the Node, so a write of its
    that crosses one of ours leaves some figures its own and some ours."""
    unexplained = [set(figures.changed_from(each)) for each in sources if each.keys() == figures.keys()]
    return bool(unexplained) and not set.intersection(*unexplained)
