"""The shrinking half of a resize: prepare, unplug, and end at the size that the machine really has.

One rule shapes it. Once the record says that the unplug has begun, the Node is raised again only when the
hypervisor has been seen to stop. Until then the shrink stands, for whoever picks it up or until its deadline.
"""

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.memory import MemoryParts
from hotplug.model.request import ANSWER_SECONDS, Request, Response, Verb
from hotplug.model.resize import RefusedError, ResizeError, ResizePhase, ResizeReason, Wanted
from hotplug.model.state import Shrink
from hotplug.model.vm import MachineError, UnfinishedError, VirtualMachine, VmSize
from hotplug.planning.resizing import parts, saving
from hotplug.planning.resizing.limits import guest_size
from hotplug.planning.resizing.planner import PING, Planner

_ABORT, _FINISH = Request(verb=Verb.ABORT_SHRINK), Request(verb=Verb.FINISH_SHRINK)
_UNDOING_SECONDS = 180
"""How long past its timeout the daemon may take to put a failed shrink back."""


def prepare_request(planner: Planner, vm: VirtualMachine, target: VmSize) -> Request | None:
    """None if the guest has nothing to give up."""
    state, options = planner.state, planner.options
    request = parts.shrink_request(state, vm, target)
    return request and structs.replace(
        request,
        evict=options.evict,
        allowed_data_loss=None if options.force else (),
        ignore_warnings=options.ignore_warnings,
        offline=parts.goes_offline_first(state, vm, target),
        timeout=float(options.timeout),
        ttl_seconds=2 * options.timeout + options.margin,
    )


def pick_up(planner: Planner, vm: VirtualMachine) -> None:
    """Go on with the shrink of an interrupted resize, or undo it."""
    progress, prepared = planner.progress, _prepared(planner)
    assert progress.inherited
    if planner.options.dry_run:
        if _standing(planner):
            name = planner.node.name
            raise RefusedError(f"a shrink of {name} was interrupted. Without --dry-run, this picks it up.")
        progress.shrink, progress.unplug = "", None
        return
    progress.picking_up = True
    if prepared and progress.unplug:  # the earlier process's call may still be on its way
        planner.say(f"Picking up the interrupted shrink to {progress.unplug}.")
        progress.may_land_late = True
        planner.enter(ResizePhase.UNPLUGGING)
    elif prepared and progress.resumed and _time_left(planner, prepared) > planner.options.timeout:
        planner.say(f"Picking up the interrupted shrink to {progress.inherited.spec.target}.")
        progress.start, progress.target = vm.size, progress.inherited.spec.target
        planner.enter(ResizePhase.PREPARING)
    else:
        planner.enter(ResizePhase.UNDOING)


def prepare(planner: Planner) -> None:
    progress = planner.progress
    assert progress.vm
    assert progress.target
    response = _follow_preparation(planner)
    planner.stop_if_cancelled()
    if not progress.shrink:
        request = prepare_request(planner, progress.vm, progress.target)
        if request is None:  # the guest has given the CPUs up already, and only the hypervisor is behind
            progress.unplug = progress.target
            planner.enter(ResizePhase.UNPLUGGING)
        elif sent := planner.send(request):
            progress.shrink = sent.id
    elif response and not response.done:
        planner.require_answer_within(ANSWER_SECONDS + planner.options.timeout + _UNDOING_SECONDS)
    elif response and response.error:
        progress.shrink, progress.request = "", None
        raise RefusedError(response.error)
    elif not (response or _standing(planner)) and planner.node.has_request(progress.shrink):
        planner.require_answer_within(ANSWER_SECONDS)
    else:
        _begin_unplug(planner, progress.target)


def _follow_preparation(planner: Planner) -> Response | None:
    progress, response = planner.progress, planner.state.response
    if not (response and response.id == progress.shrink):
        return None
    for line in response.progress[progress.within.lines_said :]:
        planner.say(line)
        progress.active_at = planner.elapsed
    progress.within.lines_said = len(response.progress)
    progress.evicted, progress.must_go = response.evicted, response.must_go or ()
    progress.touched |= bool(response.evicted)
    planner.warn(*response.warnings)
    return response


def _begin_unplug(planner: Planner, target: VmSize) -> None:
    """The last checks, after which the record says that the unplug has begun."""
    progress, prepared = planner.progress, _prepared(planner)
    if not prepared:
        raise ResizeError("the shrink was aborted before the unplug.", ResizeReason.BUSY)
    if _time_left(planner, prepared) <= planner.options.timeout:
        raise ResizeError(
            "the prepared shrink would end before the unplug. Check both clocks, and try again."
        )
    if not progress.within.answered:  # making room may have taken minutes
        progress.within.answered, progress.read_at, progress.asking_since = True, None, None
        progress.start = progress.after
    vm = planner.machine(fresh=True)
    if not vm:
        return
    if vm.size != progress.start:
        raise ResizeError(f"something else has resized {vm.name} meanwhile. Try again.", ResizeReason.BUSY)
    parts.check_parts(vm, target, prepared.memory_parts)
    other, response = planner.other_request(), planner.state.response
    if other and not (response and response.id == other.id and response.done):  # it may be an abort
        planner.require_answer_within(ANSWER_SECONDS)
        return
    progress.unplug, progress.request = target, None
    planner.enter(ResizePhase.UNPLUGGING)


def unplug(planner: Planner) -> None:
    progress = planner.progress
    assert progress.unplug
    vm = planner.machine(fresh=True)
    if not vm:
        return
    if made := progress.within.made:
        progress.unplug_error = made.error
        if not made.error and vm.size != progress.unplug:
            message = f"the hypervisor reported success, but did not reach {progress.unplug}."
            progress.unplug_error = UnfinishedError(message)
        progress.may_land_late |= isinstance(progress.unplug_error, UnfinishedError)
        planner.enter(ResizePhase.CONFIRMING)
        return
    memory_parts, timeout = MemoryParts(), planner.options.timeout
    if progress.shrink:
        prepared = _prepared(planner)
        if not prepared:
            progress.shrink = ""
            raise ResizeError("the shrink was aborted before the unplug.", ResizeReason.BUSY)
        memory_parts, timeout = prepared.memory_parts, min(timeout, _time_left(planner, prepared))
        progress.unplug = parts.within_prepared(planner.state, vm, prepared, progress.unplug)
        progress.awaited = Wanted.exactly(cpus=prepared.to.cpus, memory=prepared.to.memory)
        progress.resources |= progress.awaited.resources
    if vm.size == progress.unplug:
        progress.touched = True
        planner.enter(ResizePhase.CONFIRMING)
    elif timeout <= 0:
        raise MachineError("the shrink is too near its deadline to ask the hypervisor again.")
    else:
        if not progress.within.announced:
            progress.within.announced = True
            planner.say(f"Unplugging, down to {progress.unplug}.")
        planner.change(vm, parts.unplug_change(vm, progress.unplug, memory_parts), timeout=timeout)


def confirm(planner: Planner) -> None:
    """Learn from the guest what has left. After a timeout it is the one to believe."""
    progress, within = planner.progress, planner.progress.within
    assert progress.unplug
    vm = planner.machine()
    if not vm:
        return
    if vm.pending and not within.made:  # first stop it, or the size could move after it has been read
        planner.save(vm, saving.size_to_save(planner, vm, vm.size))
        return
    if planner.waited < within.next_request or not planner.ask(PING):
        return
    progress.has_left = parts.has_left(planner.state, vm, progress.unplug)
    # Even after a failure: an unplug that the hypervisor has given up can end a moment later.
    if not progress.has_left and planner.waited <= planner.options.settle:
        within.next_request = planner.waited + 10 * planner.options.poll
        return
    progress.guest_size = guest_size(planner.state, vm)
    planner.enter(ResizePhase.SAVING)


def save(planner: Planner) -> None:
    progress = planner.progress
    assert progress.guest_size
    vm = planner.machine()
    if not (vm and saving.save(planner, vm, progress.guest_size)):
        return
    progress.after = true = progress.guest_size
    if not progress.has_left and (progress.may_land_late or vm.pending):
        raise progress.unplug_error or MachineError("the hypervisor is still at work.")
    if not progress.has_left:
        held = MachineError("the guest has not let go of all that the hypervisor took.")
        progress.errors = (progress.unplug_error or held, *progress.errors)
    elif progress.shrink and not _standing(planner):
        planner.note_error(ResizeError("the shrink ended before its unplug did. See `hotplug status`."))
    elif progress.unplug_error and not progress.shrink:
        planner.note_error(progress.unplug_error)
    elif vm.size != progress.unplug:
        planner.warn(
            f"The guest is down to {true}, but the hypervisor still counts {vm.size}. "
            "Run the same command again later."
        )
    awaited = progress.awaited if progress.shrink else Wanted()
    progress.awaited = Wanted.exactly(
        cpus=true.cpus if awaited.cpus else None, memory=true.memory_bytes if awaited.memory else None
    )
    planner.enter(ResizePhase.FINISHING)


def finish(planner: Planner) -> None:
    progress = planner.progress
    if progress.has_left and not progress.within.answered and (progress.request or _standing(planner)):
        response = planner.ask(_FINISH)
        if not response:
            return
        progress.within.answered = True
        planner.warn(*filter(None, (response.error, *response.warnings)))
    # If all has left and the finish has failed even so, an abort accepts just the same.
    if _abort(planner):
        planner.enter(ResizePhase.WAITING)


def undo(planner: Planner) -> None:
    """Put back a shrink whose unplug has not begun."""
    progress = planner.progress
    if not _abort(planner):
        return
    if progress.errors:
        if progress.within.aborted:
            planner.say("Nothing was unplugged, and the Node is put back.")
        planner.enter(ResizePhase.FAILED)
        return
    if progress.within.aborted:
        planner.say("Undid what an interrupted shrink had prepared.")
    progress.picking_up = False
    planner.enter(ResizePhase.CHECKING)


def _abort(planner: Planner) -> bool:
    """Whether no shrink of this resize's is left. What the hypervisor has taken counts as accepted."""
    progress = planner.progress
    requested = planner.node.has_request(progress.shrink) and not planner.state.shrink
    aborting = progress.request is not None and progress.request.verb is Verb.ABORT_SHRINK
    if _standing(planner) or requested or (aborting and not planner.other_request()):
        progress.within.aborted = True
        response = planner.ask(_ABORT)
        if not response:
            return False
        if response.error:
            raise ResizeError(response.error)
    progress.shrink, progress.unplug, progress.request = "", None, None
    progress.may_land_late, progress.unplug_error = False, None
    return True


def left_lowered(planner: Planner) -> HotplugError | None:
    """What to add to an error that ends the resize in the middle of its unplug."""
    state = planner.node.current_state
    if not (state and state.shrink and state.shrink.request == planner.progress.shrink):
        return None
    minutes = max(1, round((state.shrink.deadline - planner.snapshot.now) / 60))
    return ResizeError(
        f"The unplug may yet happen, so the Node stays at the smaller size, for {minutes} min at most. "
        "Run the same command again to pick it up."
    )


def _standing(planner: Planner) -> Shrink | None:
    """This resize's shrink, in whatever stage."""
    shrink = planner.state.shrink
    return (
        shrink if shrink and planner.progress.shrink and shrink.request == planner.progress.shrink else None
    )


def _prepared(planner: Planner) -> Shrink | None:
    """This resize's shrink, if the daemon has made it ready and is not undoing it."""
    shrink, response = _standing(planner), planner.state.response
    if not (shrink and shrink.ready and shrink.deadline):
        return None
    return None if response and response.id == shrink.request and not response.done else shrink


def _time_left(planner: Planner, shrink: Shrink) -> float:
    return shrink.deadline - planner.snapshot.now - planner.options.margin / 5
