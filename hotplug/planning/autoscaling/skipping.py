"""Why a node cannot be resized now. Each reason completes the words "1 node"."""

from collections.abc import Collection

from hotplug.model.machine import MEMORY
from hotplug.model.resize import ResizeReason
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.snapshot import Snapshot

BEING_RESIZED, BEING_FOUND = "being resized", "not yet found on a hypervisor"
SETTLING, IN_BACKOFF = "at the end of a resize", "in backoff after a failed resize"
PREEMPTING, DONATING = "in the middle of a preemption", "giving capacity up for another node"
PASSING = (BEING_RESIZED, BEING_FOUND, SETTLING, PREEMPTING, DONATING)
"""These end by themselves within seconds."""
_UNUSABLE = "unable to use a hot-add"
_OBSTACLES = {
    ResizeReason.NO_DAEMON: "with no hotplug daemon",
    ResizeReason.DAEMON_STARTING: "with a daemon that is starting",
    ResizeReason.DAEMON_SILENT: "with no hotplug daemon that reports",
    ResizeReason.PAUSED: "paused",
    ResizeReason.NOT_READY: "not Ready",
}


def obstacle(info: NodeInfo, now: float) -> str:
    """Why the node is left alone, even in the middle of one of the autoscaler's own resizes."""
    if cause := _obstacle_to_all(info, now):
        return cause
    if info.scaling.cordoned:
        return "cordoned"
    return "" if info.most_cpus or info.most_memory else _UNUSABLE


def _obstacle_to_all(info: NodeInfo, now: float) -> str:
    if info.policy.obstacle:
        return info.policy.obstacle
    reason = info.scaling.eligibility.obstacle_at(now)
    return _OBSTACLES[reason] if reason else info.scaling.obstacle


def skip_reason(info: NodeInfo, snapshot: Snapshot, hypervisors_in_backoff: Collection[str]) -> str:
    scaling, attempt, now = info.scaling, info.attempt, snapshot.now
    if cause := obstacle(info, now):
        return cause
    if attempt and attempt.slow:
        return "slow to answer"
    if attempt and attempt.ended and info.history.backoff_until <= now:
        return SETTLING
    if attempt and info.counted_on and info.machine and not attempt.ended:
        return ""  # a growth takes a larger target, and a shrink can be cancelled
    if (info.history.backoff_until if attempt else info.history.growth_backoff_until) > now:
        return IN_BACKOFF
    if attempt or scaling.moving or (scaling.resize and scaling.resize.is_held(now)):
        return BEING_RESIZED
    if cause := _machine_reason(info, snapshot):
        return cause
    assert info.machine
    return "on a hypervisor in backoff" if info.machine.hypervisor in hypervisors_in_backoff else ""


def urgent_skip_reason(info: NodeInfo, snapshot: Snapshot) -> str:
    """The same for memory that running pods need. They wait for no fence, and do not mind a cordon."""
    scaling, now, running = info.scaling, snapshot.now, snapshot.running.get(info.name)
    if cause := _obstacle_to_all(info, now):
        return cause
    if not scaling.can_widen_kubepods:
        return _UNUSABLE
    if running:
        return SETTLING if running.ended else "" if info.machine else BEING_FOUND
    if info.history.urgent_backoff_until > now:
        return IN_BACKOFF
    if not info.attempt and (scaling.is_shrinking or (scaling.resize and scaling.resize.is_held(now))):
        return BEING_RESIZED
    if MEMORY in scaling.offline and not info.attempt:
        return info.offline_reason(memory=True)
    return _machine_reason(info, snapshot)


def _machine_reason(info: NodeInfo, snapshot: Snapshot) -> str:
    inventory = snapshot.inventory
    if not info.machine:
        return "not found on any hypervisor" if info.name in inventory.problems else BEING_FOUND
    is_down = info.machine.hypervisor in inventory.unreachable_hypervisors
    return "on a hypervisor that cannot be reached" if is_down else ""


def lasting_reason(info: NodeInfo) -> str:
    return "" if info.skip_reason in PASSING else info.skip_reason


def is_left_alone(info: NodeInfo) -> bool:
    return lasting_reason(info) not in ("", IN_BACKOFF)
