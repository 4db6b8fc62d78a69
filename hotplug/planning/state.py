"""Carry the stored state forward by one observation."""

from msgspec.structs import replace

from hotplug.model.machine import MEMORY, Parts
from hotplug.model.node import Reason
from hotplug.model.node_resources import NodeResources
from hotplug.model.state import VERSION, Extent, Shrink, State
from hotplug.planning.admission import refused
from hotplug.planning.observation import Observation
from hotplug.planning.sizes import Actual, next_accepted
from hotplug.planning.steps import BringOnline

_READMISSION = 60


def next_state(seen: Observation, actual: Actual, stale: NodeResources | None) -> State:
    state = seen.state or first_state(seen, actual.extent, stale)
    shrink = state.shrink
    if shrink:  # a part that has left is no longer ours to put back, should another take its number
        shrink = replace(shrink, offlined=shrink.offlined & seen.present)
    if shrink and seen.now >= shrink.deadline:
        shrink = shrink if to_restore(seen, shrink) and not seen.failed(BringOnline) else None
    accepted = next_accepted(state.accepted, actual, state.shrink)
    cap_is_bad = any(problem.reason is Reason.BAD_CAP for problem in seen.problems)
    measured = seen.nominal_memory
    return replace(
        state,
        actual=actual.extent,
        balloon=actual.balloon,
        balloon_at_start=_balloon_at_start(seen, state, actual, stale),
        accepted=accepted if shrink else next_accepted(accepted, actual, None),
        known_parts=(state.known_parts & seen.present) | (seen.present - seen.offline),
        arrived=seen.offline - state.known_parts if seen.steady.arrivals else state.arrived & seen.offline,
        overhead=state.overhead if measured is None else max(0, measured - actual.extent.memory),
        daemon=seen.intent.daemon or state.daemon,
        takes_requests=bool(seen.intent.daemon) or state.takes_requests,
        kubelet=seen.kubelet.process if stale else state.kubelet,
        cap=state.cap if cap_is_bad else seen.cap,
        cap_lifted=_lifts_cap(seen, state, stale),
        shrink=shrink,
    )


def _lifts_cap(seen: Observation, state: State, stale: NodeResources | None) -> bool:
    """A starting kubelet admits every pod again, against whatever the Node then says."""
    if not (state.cap and seen.node):
        return state.cap_lifted and bool(state.cap)
    if stale is None:
        return state.cap_lifted or bool(refused(seen.pods or (), seen.node.figures.allocatable))
    return state.cap_lifted and abs(seen.now - seen.kubelet.started_at) < _READMISSION


def _balloon_at_start(seen: Observation, state: State, actual: Actual, stale: NodeResources | None) -> int:
    if not stale or state.kubelet == seen.kubelet.process:
        return state.balloon_at_start
    plugged = actual.extent.memory
    return max(0, plugged - max(stale.size[MEMORY], seen.machine.size[MEMORY]))


def to_restore(seen: Observation, shrink: Shrink | None) -> Parts:
    """What an abandoned shrink has left offline."""
    return shrink.offlined & seen.offline if shrink and seen.now >= shrink.deadline else Parts()


def first_state(seen: Observation, actual: Extent, stale: NodeResources | None) -> State:
    accepted = actual
    if stale and seen.node:
        # Something may have been unplugged before hotplug first ran. Only kubepods recalls which CPUs.
        accepted = Extent(
            cpus=accepted.cpus | seen.kubepods.cpus if seen.kubepods else accepted.cpus,
            memory=max(accepted.memory, seen.node.figures.size[MEMORY]),
        )
        if seen.machine.ballooned is None:
            accepted = replace(accepted, memory=actual.memory)
    earlier = seen.node.state if seen.node else None
    return State(
        version=VERSION,
        boot=seen.machine.boot,
        actual=actual,
        accepted=accepted,
        known_parts=seen.present,
        # These two outlive a reboot. Our claim to a cordon does not: a drain before it left no trace.
        restart=earlier.restart if earlier else None,
        cap=earlier.cap if earlier else None,
    )
