"""One pass of a resize: from a snapshot to the next steps, and to when it should look again.

A resize moves through the phases of its record. Each phase is a function that either enters another, or
plans what it lacks and returns. Nothing waits here, and picking up after a crash is only a first pass
that finds a record. The hypervisor is changed only straight after a write of the record has succeeded.

    Checking > Growing > Saving > Waiting > Succeeded
                                     v
                Undoing < Preparing > Unplugging > Confirming > Saving > Finishing > Waiting > Succeeded
"""

from collections.abc import Callable
from dataclasses import dataclass

from hotplug.model.errors import HotplugError, InputError
from hotplug.model.node import Event
from hotplug.model.resize import RefusedError, ResizeError, ResizePhase, ResizeReason
from hotplug.planning.resizing import checking, growing, ownership, shrinking
from hotplug.planning.resizing.causes import public_cause
from hotplug.planning.resizing.options import Options, Result, Status
from hotplug.planning.resizing.planner import Planner, reason_of
from hotplug.planning.resizing.snapshot import Progress, ResizeSnapshot
from hotplug.planning.resizing.steps import Change, PostEvent, Save, Step, WriteNode

_RENEWALS = 5
"""In each period of the lease."""
_AFTER_THE_CALL = (ResizePhase.UNPLUGGING, ResizePhase.CONFIRMING, ResizePhase.SAVING)


@dataclass(frozen=True, kw_only=True, slots=True)
class ResizePlan:
    steps: tuple[Step, ...] = ()
    progress: Progress
    """For the next pass, if the steps succeed."""
    requeue_after: float = 0
    result: Result | None = None
    """With a result the resize is over, once the steps have succeeded."""


def _save(planner: Planner) -> None:
    (shrinking.save if planner.progress.unplug else growing.save)(planner)


_PHASES: dict[ResizePhase, Callable[[Planner], None]] = {
    ResizePhase.CHECKING: checking.check,
    ResizePhase.GROWING: growing.grow,
    ResizePhase.PREPARING: shrinking.prepare,
    ResizePhase.UNPLUGGING: shrinking.unplug,
    ResizePhase.CONFIRMING: shrinking.confirm,
    ResizePhase.SAVING: _save,
    ResizePhase.FINISHING: shrinking.finish,
    ResizePhase.UNDOING: shrinking.undo,
    ResizePhase.WAITING: growing.wait,
}


def plan_resize(snapshot: ResizeSnapshot, options: Options) -> ResizePlan:
    planner = Planner(snapshot, options)
    progress = planner.progress
    if progress.phase.has_ended:
        return _conclude(planner)
    if not progress.lost and (loss := _loss(planner)):
        progress.lost, progress.errors = True, (loss, *progress.errors)
    if progress.lost:
        ownership.let_go(planner)
    elif snapshot.node is None and snapshot.api_failure:
        return ResizePlan(progress=snapshot.progress)
    else:
        _advance(planner)
    if progress.phase.has_ended:
        return ResizePlan(steps=tuple(planner.steps), progress=progress)
    # Most answers come soon, so it looks often at first.
    delay = options.poll / 5 + (snapshot.elapsed - progress.active_at) / 10
    return ResizePlan(
        steps=(*_write(planner), *planner.steps),
        progress=progress,
        requeue_after=min(delay, 10 * options.poll, options.lease / _RENEWALS),
    )


def _loss(planner: Planner) -> HotplugError | None:
    """Why this process can no longer act on the Node."""
    snapshot, options = planner.snapshot, planner.options
    if failure := snapshot.api_failure:
        # It outlasts an outage only once there is something to finish, and unless it has been told to stop.
        patient = planner.progress.record is not None and not snapshot.cancelled
        if failure.outlasts(options.timeout if patient else options.settle):
            return ResizeError(str(failure.error), ResizeReason.API_FAILED)
        if snapshot.node is None:
            return None
    if planner.progress.record or (planner.progress.claimed and snapshot.node is None):
        return ownership.loss_of_record(planner)
    return None


def _advance(planner: Planner) -> None:
    """Go through as many phases as the snapshot allows."""
    progress = planner.progress
    while not progress.phase.has_ended:
        within = progress.within
        try:
            (_PHASES[progress.phase] if progress.claimed else ownership.claim)(planner)
        except HotplugError as error:
            _fail(planner, error)
        if progress.within is within:
            return


def _fail(planner: Planner, error: HotplugError) -> None:
    progress, phase = planner.progress, planner.progress.phase
    if phase is ResizePhase.UNDOING and progress.errors:
        planner.warn(f"The Node may stay lowered until the shrink runs out: {error}")
    else:
        planner.note_error(error)
    if progress.unplug and phase in _AFTER_THE_CALL and (lowered := shrinking.left_lowered(planner)):
        planner.note_error(lowered)
    undoes = phase is ResizePhase.PREPARING and progress.shrink
    planner.enter(ResizePhase.UNDOING if undoes else ResizePhase.FAILED)


def _write(planner: Planner) -> tuple[WriteNode, ...]:
    progress, snapshot, options = planner.progress, planner.snapshot, planner.options
    if progress.lost or not progress.claimed:
        return ()
    if options.dry_run:
        return (WriteNode(request=planner.to_send),) if planner.to_send else ()
    last = progress.record
    due = (
        last is None
        or ownership.record_of(planner, renewed=last.status.renewed) != last
        or abs(snapshot.now - last.status.renewed) >= options.lease / _RENEWALS
        or any(isinstance(step, Change | Save) for step in planner.steps)
        or snapshot.api_failure is not None  # a write that seemed to fail must not land later
    )
    if not due:
        return ()
    progress.record = ownership.record_of(planner, renewed=snapshot.now)
    withdraw = progress.request is None and _has_own_request(planner)
    return (WriteNode(record=progress.record, request=planner.to_send, withdraw_request=withdraw),)


def _has_own_request(planner: Planner) -> bool:
    return planner.node.request is not None and planner.other_request() is None


def _conclude(planner: Planner) -> ResizePlan:
    """Post the Event, and then let go of the record. Neither can change the result any more."""
    progress, snapshot, failure = planner.progress, planner.snapshot, planner.snapshot.api_failure
    gives_up = failure is not None and failure.outlasts(planner.options.settle)
    if progress.touched and not (progress.announced or planner.options.dry_run):
        progress.announced = True
        if not gives_up:
            return ResizePlan(steps=(PostEvent(_event(planner)),), progress=progress)
        planner.warn("The resize left no Event. Check that these credentials may create events.")
        return ResizePlan(progress=progress)
    result = _result(planner)
    if gives_up or progress.lost or not progress.claimed:
        return ResizePlan(progress=progress, result=result)
    if snapshot.node is None:
        return ResizePlan(progress=progress, result=None if failure else result)
    # An unanswered request shows everybody that the daemon is dead, for as long as it is.
    is_harmless = progress.request and (progress.request.dry_run or progress.daemon_unheard)
    withdraw = _has_own_request(planner) and not (result.reason is ResizeReason.DAEMON_SILENT and is_harmless)
    record = None
    if progress.record and not ownership.loss_of_record(planner):
        progress.record = record = ownership.record_of(planner, renewed=snapshot.now)
    steps = (WriteNode(record=record, withdraw_request=withdraw),) if record or withdraw else ()
    return ResizePlan(steps=steps, progress=progress, result=result)


def _result(planner: Planner) -> Result:
    progress = planner.progress
    first = progress.errors[0] if progress.errors else None
    error = first
    if first and (progress.touched or progress.errors[1:]):
        error = HotplugError(" ".join(map(str, progress.errors)))
    return Result(
        node=planner.snapshot.name,
        status=_status(planner, error),
        reason=reason_of(first) if first else None,
        cause=public_cause(first) if first else "",
        hypervisor=progress.found.hypervisor if progress.found else "",
        machine=progress.found.machine.name if progress.found else "",
        before=progress.before,
        target=progress.target,
        after=progress.after,
        must_go=progress.must_go,
        evicted=progress.evicted,
        unplug_unfinished=bool(progress.shrink and progress.unplug),
        warnings=progress.warnings,
        error=error,
    )


def _status(planner: Planner, error: HotplugError | None) -> Status:
    progress = planner.progress
    if error is None:
        if planner.options.dry_run:
            return "planned"
        return "resized" if progress.touched else "unchanged"
    if reason_of(progress.errors[0]) in (ResizeReason.CANCELLED, ResizeReason.INTERRUPTED):
        return "cancelled"
    return "refused" if isinstance(error, RefusedError | InputError) else "failed"


def _event(planner: Planner) -> Event:
    result, by = _result(planner), planner.options.by
    if not result.error:
        return Event(
            "MachineResized", f"{by} resized {result.machine} from {result.before} to {result.after}."
        )
    target = result.target or planner.progress.unplug
    outcome = f"It has {result.after}." if result.after else "Its size is not known."
    message = f"{by} did not get {result.machine} from {result.before} to {target}: {result.cause} {outcome}"
    return Event("MachineResizeFailed", message, warning=True)
