"""The shrinking half of a resize: prepare, unplug, and end at the size that the machine really has."""

import time

from msgspec import structs

from hotplug.cluster.budgets import shared_budgets
from hotplug.cluster.requests import new_id
from hotplug.model.errors import HotplugError
from hotplug.model.memory import MemoryParts
from hotplug.model.node import Node
from hotplug.model.request import Request, Verb
from hotplug.model.resize import RefusedError, Wanted
from hotplug.model.state import Shrink
from hotplug.model.text import some
from hotplug.model.vm import HypervisorError, UnfinishedError, VmSize
from hotplug.planning.resizing import parts
from hotplug.planning.resizing.limits import guest_size
from hotplug.resize.session import Session, state_of


def check_shrink(session: Session, node: Node, target: VmSize) -> None:
    """Try it as a dry run. Raises RefusedError."""
    options, request = session.options, _request(session, node, target)
    if request is None:
        return
    # A real run may wait for a disruption budget, so here it asks only which pods would have to go.
    probe = structs.replace(request, dry_run=True, offline=False, evict=options.evict and options.dry_run)
    response = session.ask(structs.replace(probe, may_lose=None), cancellable=True).response
    victims = session.result.must_go = response.must_go or ()
    if response.error and not (victims and options.evict and not options.dry_run):
        raise RefusedError(response.error)
    parts.check_parts(session.vm, target, response.memory_parts)
    if (fragile := [f"{pod.name} ({pod.loses})" for pod in victims if pod.loses]) and not options.force:
        raise RefusedError(f"evicting would destroy {some(fragile, 20)}. Move them, or add --force.")
    if options.dry_run:
        session.result.warnings += response.warnings


def shrink(session: Session, node: Node, target: VmSize) -> None:
    request = _request(session, node, target)
    if request is None:  # the guest has given the CPUs up already, and only the hypervisor is behind
        session.lease.note()
        failure = session.change(parts.unplug_change(session.vm, target, MemoryParts()))
        if error := session.save(target) or failure:
            raise error
        return
    session.lease.note(shrink=(request_id := new_id()), unplug=None)
    try:
        response = session.ask(structs.replace(request, id=request_id), cancellable=True).response
    except HotplugError:
        _undo(session)
        raise
    session.result.evicted, session.result.must_go = response.evicted, response.must_go or ()
    session.result.warnings += response.warnings
    session.touched |= bool(response.evicted)
    if response.error:
        session.lease.note(shrink="")
        raise RefusedError(response.error)
    _complete(session, target)


def pick_up(session: Session, *, same: bool) -> None:
    """End the shrink of a resize that was interrupted. `same` is whether this one asks for what that did."""
    record, node = session.lease.record, session.cluster.fetch_node()
    if not record.shrink:
        return
    target = record.unplug or (record.target if same else None)
    if target and _prepared(session, node, begun=record.unplug is not None):
        # An unplug may be under way, and then the Node must not be raised.
        session.say(f"Picking up the interrupted shrink to {target}.")
        _complete(session, target)
        return
    if _abort(session):
        session.say("Undid what an interrupted shrink had prepared.")
    session.lease.note(shrink="", unplug=None)


def _request(session: Session, node: Node, target: VmSize) -> Request | None:
    state, options, cluster = state_of(node), session.options, session.cluster
    request = parts.shrink_request(state, session.vm, target)
    return request and structs.replace(
        request,
        evict=options.evict,
        may_lose=None if options.force else (),
        despite_doubts=options.ignore_warnings,
        budgets=shared_budgets(cluster.api, cluster.pods.refresh()) if options.evict else None,
        offline=parts.goes_offline_first(state, session.vm, target),
        timeout=float(options.timeout),
        lasts=2 * options.timeout + options.margin,
    )


def _prepared(session: Session, node: Node, *, begun: bool) -> Shrink | None:
    """Our shrink, if it is ready and will outlast the hypervisor's work, or if that has begun."""
    state, options = state_of(node), session.options
    shrink, response = state.shrink, state.response
    if not (shrink and shrink.request == session.lease.record.shrink and shrink.ready):
        return None
    if response and response.id == shrink.request and not response.done:
        return None
    return shrink if begun or _time_left(session, shrink) > options.timeout else None


def _time_left(session: Session, shrink: Shrink) -> float:
    return shrink.deadline - time.time() - session.options.margin / 5


def _complete(session: Session, target: VmSize) -> None:
    begun, before = session.lease.record.unplug is not None, session.vm.size
    try:
        if not begun:
            session.reread()  # making room may have taken minutes
            session.check_cancelled()
        prepared = _prepared(session, node := session.lease.note(unplug=target), begun=begun)
        if not prepared:
            raise HotplugError(
                "the prepared shrink has ended before the unplug. Check both clocks, and try again."
            )
        if not begun:
            _require_unchanged(session, before)
            parts.check_parts(session.vm, target, prepared.memory_parts)
    except (HotplugError, KeyboardInterrupt):
        if not begun:
            _undo(session)
        raise
    _unplug(session, prepared, parts.within_prepared(state_of(node), session.vm, prepared, target))


def _unplug(session: Session, prepared: Shrink, target: VmSize) -> None:
    session.say(f"Unplugging, down to {target}.")
    session.picked_up = Wanted.exactly(cpus=prepared.to.cpus, memory=prepared.to.memory)
    try:
        if (left_over := _time_left(session, prepared)) <= 0:
            raise HypervisorError("the shrink is too near its deadline to ask the hypervisor again.")
        failure = session.change(
            parts.unplug_change(session.vm, target, prepared.memory_parts), within=left_over
        )
        if session.vm.pending:  # first stop it, or the size could move after it has been read
            session.save(session.vm.size)
        true, left = _true_size(session, target)
        unsaved = session.save(true)
        if not left and (isinstance(failure, UnfinishedError) or session.vm.pending):
            raise failure or unsaved or HypervisorError("the hypervisor is still at work.")
    except HypervisorError as error:
        session.result.unplug_unfinished = True
        minutes = max(1, round((prepared.deadline - time.time()) / 60))
        raise HypervisorError(
            f"{error} The unplug may yet happen, so the Node stays at the smaller size, "
            f"for {minutes} min at most. Run the same command again to pick it up."
        ) from None
    session.result.after = true
    if left:
        _finish(session)
    else:
        _abort(session)
    session.lease.note(shrink="", unplug=None)
    session.wait_offered(
        cpus=true.cpus if prepared.to.cpus else None,
        memory=true.memory_bytes if prepared.to.memory else None,
        growing=False,
    )
    if not left:
        cause = failure or "the guest has not let go of all that the hypervisor took."
        raise session.ending_at(true, cause, unsaved)
    if unsaved:
        raise session.ending_at(true, unsaved)
    if session.vm.size != target:
        session.result.warnings.append(
            f"The guest is down to {true}, but the hypervisor still counts {session.vm.size}. "
            "Run the same command again later."
        )


def _require_unchanged(session: Session, before: VmSize) -> None:
    if session.vm.size != before:
        raise HotplugError(f"something else has resized {session.vm.name} meanwhile. Try again.")


def _true_size(session: Session, target: VmSize) -> tuple[VmSize, bool]:
    """The machine's size, and whether all that was to go has left."""
    deadline = time.monotonic() + session.options.settle
    while True:
        state = state_of(session.fresh_node())
        # Even after a failure: an unplug that the hypervisor has given up can end a moment later.
        if (left := parts.has_left(state, session.vm, target)) or time.monotonic() > deadline:
            return guest_size(state, session.vm), left
        time.sleep(10 * session.options.poll)


def _finish(session: Session) -> None:
    answer = session.ask(Request(verb=Verb.FINISH_SHRINK))
    if answer.response.error:  # all has left, so an abort accepts just the same
        session.result.warnings.append(answer.response.error)
        _abort(session)
    session.result.warnings += answer.response.warnings


def _abort(session: Session) -> bool:
    """Whether a shrink of ours was there to undo. What the hypervisor has taken counts as accepted."""
    node, ours = session.lease.note(), session.lease.record.shrink
    standing = state_of(node).shrink
    if not (node.has_request(ours) or (standing and standing.request == ours)):
        return False
    session.ask(Request(verb=Verb.ABORT_SHRINK)).raise_failure()
    return True


def _undo(session: Session) -> None:
    try:
        if _abort(session):
            session.say("Nothing was unplugged, and the Node is put back.")
        session.lease.note(shrink="", unplug=None)
    except HotplugError as error:
        session.result.warnings.append(f"The Node may stay lowered until the shrink runs out: {error}")
