"""Learn what the running kubelet reports, from a Node that may be showing our figures instead."""

from enum import StrEnum

from hotplug.model.arithmetic import cpu_weight, kubepods_share
from hotplug.model.changes import same_pages
from hotplug.model.machine import CPU, MEMORY, ResourceList
from hotplug.model.node import Node
from hotplug.model.node_resources import NodeResources
from hotplug.planning.snapshot import NodeSnapshot

_CLOCK_SKEW = 60


class Unreported(StrEnum):
    """Why it cannot be told what the kubelet measured."""

    NO_NODE = "the Node cannot be read"
    NO_KUBELET = "no kubelet is running"
    NOT_YET = "the running kubelet has not reported yet"


def learn_kubelet_report(snapshot: NodeSnapshot) -> NodeResources | Unreported:
    node, process = snapshot.node, snapshot.kubelet.process
    if not node:
        return Unreported.NO_NODE
    if not process:
        return Unreported.NO_KUBELET
    if node.boot != snapshot.machine.boot or not node.resources.is_complete:
        return Unreported.NOT_YET
    known = snapshot.checkpoint.report
    if known and known.kubelet == process:
        held = [known.kubelet_reported | node.hold.target] if node.hold else []
        if _made_of(node.resources, (known.kubelet_reported, *known.shown, *held)):
            return known.kubelet_reported
    owner = snapshot.state.kubelet if snapshot.state else None
    # Once a kubelet is known, a jump of the clock no longer matters.
    written = owner == process or _has_reported(snapshot, node)
    if node.standing_hold and (owner in (process, None) or (written and _outlived(snapshot))):
        return node.kubelet_resources
    return node.resources if written else Unreported.NOT_YET


def kubepods_is_witness(snapshot: NodeSnapshot, usable: ResourceList) -> bool:
    """Whether setting kubepods for `usable` would destroy, or forge, the sign that `_outlived` reads."""
    held = _earlier_hold(snapshot)
    return held is not None and (_outlived(snapshot) or _same_limits(usable, held[0]))


def _outlived(snapshot: NodeSnapshot) -> bool:
    """A new kubelet of the old one's size is held too, and the Node cannot show it. Its kubepods can."""
    held = _earlier_hold(snapshot)
    # One resource is enough: a write of ours that was under way as it started may have moved the other.
    return held is not None and bool(_set_for(snapshot, held[0]) - _set_for(snapshot, held[1]))


def _set_for(snapshot: NodeSnapshot, size: ResourceList) -> set[str]:
    """The resources whose limit in kubepods is the one that a kubelet of this size sets."""
    group, config = snapshot.kubepods, snapshot.kubelet.config
    if group is None:
        return set()
    memory = kubepods_share(MEMORY, size[MEMORY], config)
    matches = {
        CPU: group.cpu_weight == cpu_weight(kubepods_share(CPU, size[CPU], config)),
        MEMORY: same_pages(group.memory_max, memory, snapshot.machine.page_size),
    }
    return {name for name, same in matches.items() if same}


def _earlier_hold(snapshot: NodeSnapshot) -> tuple[ResourceList, ResourceList] | None:
    """The stale and target sizes of a hold on CPUs or memory that an earlier kubelet has left."""
    known, process = snapshot.checkpoint.report, snapshot.kubelet.process
    if process in (None, snapshot.state.kubelet if snapshot.state else None):
        return None
    if snapshot.node and (hold := snapshot.node.hold):
        kubelet_reported, target = hold.kubelet_reported.size, (hold.kubelet_reported | hold.target).size
    elif not snapshot.node and known and known.shown and known.kubelet != process:
        kubelet_reported, target = known.kubelet_reported.size, known.shown[-1].size
    else:
        return None
    return None if _same_limits(kubelet_reported, target) else (kubelet_reported, target)


def _same_limits(one: ResourceList, other: ResourceList) -> bool:
    return all(one.get(name) == other.get(name) for name in (CPU, MEMORY))


def _has_reported(snapshot: NodeSnapshot, node: Node) -> bool:
    """Heartbeats are in whole seconds. One from the future was written before the clock was set back."""
    ready, started = node.conditions.get("Ready"), snapshot.kubelet.started_at
    return ready is not None and int(started) <= ready.heartbeat <= max(snapshot.now, started) + _CLOCK_SKEW


def _made_of(resources: NodeResources, sources: tuple[NodeResources, ...]) -> bool:
    """Figure by figure: the kubelet patches only what differs in its copy of the Node, so a write of its
    that crosses one of ours leaves some figures its own and some ours."""
    unexplained = [set(resources.changed_from(each)) for each in sources if each.keys() == resources.keys()]
    return bool(unexplained) and not set.intersection(*unexplained)
