"""One resize of a node at a time: taking the record, keeping it, and letting go of it."""

from hotplug.model.errors import HotplugError, InputError
from hotplug.model.quantity import format_binary
from hotplug.model.resize import (
    VERSION,
    RefusedError,
    ResizeError,
    ResizePhase,
    ResizeReason,
    ResizeRecord,
    ResizeSpec,
    ResizeStatus,
    readable_record,
    resize_record,
)
from hotplug.planning.resizing.causes import public_cause
from hotplug.planning.resizing.eligibility import eligibility, is_ready, refusal
from hotplug.planning.resizing.planner import Planner, reason_of
from hotplug.planning.resizing.target import PICK_UP_WITHIN

_CLOCK_SKEW = 300
"""Format 1 was written by its owner's own clock."""
_LONGEST_START = 120


def claim(planner: Planner) -> None:
    """Take the node, unless it must first wait for its daemon or for its last owner."""
    snapshot, progress = planner.snapshot, planner.progress
    planner.stop_if_cancelled()
    if snapshot.node is None:
        raise InputError(f'the cluster has no Node "{snapshot.name}". `kubectl get nodes` lists them.')
    if obstacle := eligibility(planner.node).obstacle_at(snapshot.now):
        if planner.elapsed >= _patience(planner, obstacle):
            raise refusal(snapshot.name, obstacle)
        if not progress.within.announced:
            progress.within.announced = True
            planner.say(f"Waiting for the daemon on {snapshot.name}.")
        return
    record = resize_record(planner.node)
    if record and not _is_free(planner, record):
        return
    progress.claimed, progress.boot = True, planner.node.boot
    if record and (record.status.shrink or can_be_resumed(planner, record)):
        progress.inherited = record
        progress.shrink, progress.unplug = record.status.shrink, record.status.unplug
    planner.enter(ResizePhase.CHECKING)


def can_be_resumed(planner: Planner, record: ResizeRecord) -> bool:
    batch = planner.options.batch
    unfinished = record.status.phase != ResizePhase.SUCCEEDED or (bool(batch) and record.spec.batch == batch)
    recent = planner.snapshot.now - record.status.renewed < PICK_UP_WITHIN
    return unfinished and recent


def _patience(planner: Planner, obstacle: ResizeReason) -> float:
    if obstacle is ResizeReason.DAEMON_STARTING:
        return min(planner.options.timeout, _LONGEST_START)
    # A daemon that has just been started has written nothing yet.
    may_start = obstacle in (ResizeReason.NO_DAEMON, ResizeReason.DAEMON_SILENT) and is_ready(planner.node)
    return planner.options.settle if may_start else 0


def _is_free(planner: Planner, record: ResizeRecord) -> bool:
    """Only watching tells a live owner from a dead one, since the two clocks may differ."""
    now, options, progress = planner.snapshot.now, planner.options, planner.progress
    if not record.is_held(now, options.lease if options.dry_run else options.lease + _CLOCK_SKEW):
        return True
    if options.dry_run or (progress.rival and progress.rival[0] != record):
        message = f"{record.spec.by} is resizing {planner.node.name}. Try again when that has ended."
        raise RefusedError(message, ResizeReason.BUSY)
    if progress.rival is None:
        progress.rival = record, planner.elapsed
        planner.say(f"Waiting to see whether the resize by {record.spec.by} is still at work.")
    return planner.elapsed - progress.rival[1] >= options.lease


def loss_of_record(planner: Planner) -> ResizeError | None:
    """Why a resize that has stored its record is no longer the owner."""
    node, name, progress = planner.snapshot.node, planner.snapshot.name, planner.progress
    stored = readable_record(node) if node else None
    if node and stored == progress.record:
        return None
    if stored:
        message = f"another resize has taken {name} over. See `hotplug status`."
    else:
        message = f"the Node {name} was deleted during the resize, or has lost the record of it."
    return ResizeError(message, ResizeReason.RECORD_LOST)


def let_go(planner: Planner) -> None:
    """With no record left to pick up, a relative size would be added again. So give the absolute one."""
    progress = planner.progress
    if planner.calling:
        return
    reason = reason_of(progress.errors[0])
    try:
        vm = planner.machine(fresh=True) if progress.touched else progress.vm
    except HotplugError as error:
        planner.note_error(error)
    else:
        if progress.touched and not vm:
            return
        if vm and progress.target:
            planner.note_error(ResizeError(f"{vm.name} has {vm.size}.", reason))
            if vm.next_start != vm.size:
                planner.warn(f"A power cycle would give {vm.name} {vm.next_start}.")
    if progress.target:
        size = f"--cpus {progress.target.cpus} --memory {format_binary(progress.target.memory_bytes)}"
        planner.note_error(ResizeError(f"To go on, give the absolute size: {size}.", reason))
    if progress.shrink:
        planner.warn("The Node may stay lowered until the shrink is picked up, or runs out.")
    planner.enter(ResizePhase.FAILED)


def record_of(planner: Planner, *, renewed: float) -> ResizeRecord:
    """The record that the progress so far comes to. A hypervisor's own words stay out of it."""
    progress, options = planner.progress, planner.options
    asked, target, before, allocatable = (
        progress.asked,
        progress.target,
        progress.before,
        progress.allocatable,
    )
    batch, inherited = options.batch, progress.inherited
    if not asked and inherited and can_be_resumed(planner, inherited):
        asked, target, batch = inherited.spec.asked, inherited.spec.target, inherited.spec.batch
        before, allocatable = inherited.status.before, inherited.status.allocatable
    ended = progress.phase.has_ended
    if (
        ended
        and progress.errors
        and progress.asked
        and not (progress.touched or progress.resumed or progress.shrink)
    ):
        asked = ""  # nothing is left to pick up
    spec = ResizeSpec(
        holder="" if ended else planner.snapshot.holder,
        by=options.by,
        asked=asked,
        target=target,
        batch=batch,
    )
    last = progress.record.status.request if progress.record else ""
    status = ResizeStatus(
        phase=progress.phase,
        reason=reason_of(progress.errors[0]) if progress.errors else "",
        cause=public_cause(progress.errors[0]) if progress.errors else "",
        renewed=renewed,
        before=before,
        after=progress.after if ended else None,
        allocatable=allocatable,
        request=planner.to_send.id if planner.to_send else last,
        shrink=progress.shrink,
        unplug=progress.unplug if progress.shrink else None,
    )
    return ResizeRecord(version=VERSION, spec=spec, status=status)
