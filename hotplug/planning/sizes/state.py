"""Carry the stored state forward by one observation."""

from msgspec.structs import replace

from hotplug.model.idset import NONE
from hotplug.model.machine import MEMORY, Parts
from hotplug.model.node import Reason
from hotplug.model.node_resources import NodeResources
from hotplug.model.reading import Actual, Reading
from hotplug.model.state import VERSION, Extent, Shrink, State
from hotplug.planning.sizes.admission import refused
from hotplug.planning.sizes.history import next_history
from hotplug.planning.sizes.rules import next_accepted, padded
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import BringOnline

_READMISSION = 60


def next_state(snapshot: NodeSnapshot, reading: Reading, kubelet_reported: NodeResources | None) -> State:
    actual, present, offline = reading.actual, reading.present, reading.offline
    state = snapshot.state or first_state(snapshot, actual.extent, kubelet_reported)
    shrink = state.shrink
    if shrink:  # a part that has left is no longer ours to put back, should another take its number
        shrink = replace(shrink, offlined=shrink.offlined & snapshot.present)
    if shrink and snapshot.now >= shrink.deadline:
        shrink = shrink if to_restore(snapshot, shrink) and not snapshot.failed(BringOnline) else None
    accepted = next_accepted(state.accepted, actual, state.shrink)
    return replace(
        state,
        actual=actual.extent,
        balloon=actual.balloon,
        balloon_at_start=_balloon_at_start(snapshot, state, actual, kubelet_reported),
        accepted=accepted if shrink else next_accepted(accepted, actual, None),
        known_parts=(state.known_parts & present) | (present - offline),
        arrived=offline - state.known_parts if snapshot.steady.arrivals else state.arrived & offline,
        offline=offline,
        offline_at_start=state.offline_at_start & offline.blocks,
        was_movable=(state.was_movable | (shrink.movable if shrink else NONE)) & offline.blocks,
        block_size=snapshot.block_size or state.block_size,
        overhead=state.overhead if snapshot.overhead is None else snapshot.overhead,
        history=next_history(
            state, snapshot.own_node, kubelet_reported.size if kubelet_reported else None, actual.size
        ),
        daemon=snapshot.intent.daemon or state.daemon,
        pod=snapshot.intent.pod if snapshot.intent.daemon else state.pod,
        stopped=state.stopped and not snapshot.intent.daemon,
        readiness=snapshot.intent.readiness or state.readiness,
        takes_requests=bool(snapshot.intent.daemon) or state.takes_requests,
        kubelet=snapshot.kubelet.process if kubelet_reported else state.kubelet,
        cap=state.cap if any(each.reason is Reason.BAD_CAP for each in snapshot.problems) else snapshot.cap,
        cap_lifted=_lifts_cap(snapshot, state, kubelet_reported),
        shrink=shrink,
    )


def _lifts_cap(snapshot: NodeSnapshot, state: State, kubelet_reported: NodeResources | None) -> bool:
    """A starting kubelet admits every pod again, against whatever the Node then says."""
    lowered = bool(state.cap or (state.shrink and not state.shrink.ready))
    if not snapshot.node:
        return state.cap_lifted and lowered
    if kubelet_reported is None:
        exceeded = lowered and bool(refused(snapshot.pods or (), snapshot.node.resources.allocatable))
        return state.cap_lifted or exceeded
    return state.cap_lifted and lowered and abs(snapshot.now - snapshot.kubelet.started_at) < _READMISSION


def _balloon_at_start(
    snapshot: NodeSnapshot, state: State, actual: Actual, kubelet_reported: NodeResources | None
) -> int:
    if not kubelet_reported or state.kubelet == snapshot.kubelet.process:
        return state.balloon_at_start
    plugged = actual.extent.memory
    return max(0, plugged - max(kubelet_reported.size[MEMORY], snapshot.machine.size[MEMORY]))


def to_restore(snapshot: NodeSnapshot, shrink: Shrink | None) -> Parts:
    """What an abandoned shrink has left offline."""
    return shrink.offlined & snapshot.offline if shrink and snapshot.now >= shrink.deadline else Parts()


def first_state(snapshot: NodeSnapshot, actual: Extent, kubelet_reported: NodeResources | None) -> State:
    accepted = actual
    if kubelet_reported and snapshot.node:
        # Something may have been unplugged before hotplug first ran. Only kubepods recalls which CPUs.
        accepted = Extent(
            cpus=padded(accepted.cpus, snapshot.kubepods.cpus) if snapshot.kubepods else accepted.cpus,
            memory=max(accepted.memory, snapshot.node.resources.size[MEMORY]),
        )
        if snapshot.machine.ballooned is None:
            accepted = replace(accepted, memory=actual.memory)
    earlier = snapshot.node.state if snapshot.node else None
    return State(
        version=VERSION,
        boot=snapshot.machine.boot,
        actual=actual,
        accepted=accepted,
        known_parts=snapshot.present,
        offline_at_start=snapshot.offline.blocks,
        # These three outlive a reboot. Our claim to a cordon does not: a drain before it left no trace.
        pod=earlier.pod if earlier else "",
        restart=earlier.restart if earlier else None,
        cap=earlier.cap if earlier else None,
    )
