"""The growing half of a resize: plug, save, and wait for the Node. A mixed change grows first.

Every resize passes through here. One with nothing to plug still saves and waits, since an interrupted
resize may have got no further.
"""

from hotplug.model.machine import CPU, MEMORY
from hotplug.model.request import ANSWER_SECONDS, Request, Verb
from hotplug.model.resize import RefusedError, ResizeError, ResizePhase, Wanted
from hotplug.model.vm import SizeChangedError, UnfinishedError, VirtualMachine, VmChange, VmSize
from hotplug.planning.node.waiting import judge
from hotplug.planning.resizing import saving
from hotplug.planning.resizing.checking import check_host, settle_target, waits_for_host
from hotplug.planning.resizing.eligibility import RETRIED, parts_of
from hotplug.planning.resizing.limits import TOLERANCE
from hotplug.planning.resizing.planner import Planner


def grow(planner: Planner) -> None:
    progress = planner.progress
    vm = planner.machine(fresh=True)
    if not vm:
        return
    assert progress.target
    assert progress.start
    size, made = _grown(vm.size, progress.start, progress.target), progress.within.made
    if made and isinstance(made.error, SizeChangedError) and planner.waited < planner.options.timeout:
        progress.within.made = made = None  # nothing was done, so it is planned again from the new size
    if size != vm.size and not made:
        _plug(planner, vm, size)
        return
    if size != vm.size and made:
        unfinished = UnfinishedError(f"the hypervisor reported success, but did not reach {size}.")
        planner.note_error(made.error or unfinished)
    progress.awaited = Wanted.exactly(
        cpus=vm.size.cpus if CPU in progress.resources and not _shrinks(planner, CPU) else None,
        memory=vm.size.memory_bytes
        if MEMORY in progress.resources and not _shrinks(planner, MEMORY)
        else None,
        only="grow",
    )
    if vm.size != progress.start:
        planner.say("Waiting for the Node to offer it.")
        _bring_online(planner)  # the daemon can be at work while the size is saved
    elif progress.errors and vm.size == progress.before:
        progress.awaited = Wanted(only="grow")
    planner.enter(ResizePhase.SAVING)


def _grown(present: VmSize, start: VmSize, target: VmSize) -> VmSize:
    """A growth only adds, whatever has happened to the machine since it was planned."""
    cpus = target.cpus if target.cpus > start.cpus else 0
    memory = target.memory_bytes if target.memory_bytes > start.memory_bytes else 0
    return VmSize(cpus=max(present.cpus, cpus), memory_bytes=max(present.memory_bytes, memory))


def _shrinks(planner: Planner, resource: str) -> bool:
    start, target = planner.progress.start, planner.progress.target
    assert start
    assert target
    return target.cpus < start.cpus if resource == CPU else target.memory_bytes < start.memory_bytes


def _plug(planner: Planner, vm: VirtualMachine, size: VmSize) -> None:
    progress = planner.progress
    planner.stop_if_cancelled()
    if waits_for_host(planner, vm, Wanted.exactly(memory=size.memory_bytes)):
        return
    try:
        check_host(planner, vm, size.memory_bytes - vm.size.memory_bytes)
    except RefusedError as error:
        if vm.size == progress.start:
            raise
        planner.warn(f"It has stopped at {vm.size}: {error}")  # what has been plugged must still be offered
        progress.target = vm.size
        planner.enter(ResizePhase.GROWING)
        return
    if not progress.within.announced:
        progress.within.announced = True
        planner.say(f"Plugging in, up to {size}.")
    planner.change(vm, VmChange(expected=vm.size, size=size), timeout=planner.options.timeout)


def save(planner: Planner) -> None:
    vm = planner.machine(fresh=True)
    if vm and saving.save(planner, vm, vm.size):
        planner.enter(ResizePhase.WAITING)


def wait(planner: Planner) -> None:
    """Until the Node offers what is awaited, with no fence. It serves after a shrink too."""
    progress, options, state = planner.progress, planner.options, planner.state
    growing = progress.awaited.only == "grow"
    if state.response and state.response.id.startswith(planner.snapshot.holder):
        progress.daemon_unheard = False
    if growing and _take_larger_target(planner):
        return
    cpus, memory = progress.awaited.cpus, progress.awaited.memory
    verdict = judge(
        planner.node,
        cpus=cpus.value if cpus else None,
        memory=memory.value - state.balloon - TOLERANCE if memory else None,
        now=planner.snapshot.now,
        machine={},
    )
    if verdict.reached:
        _go_on(planner, growing=growing)
        return
    planner.stop_if_cancelled()
    if progress.daemon_unheard and progress.request:
        planner.require_answer_within(ANSWER_SECONDS)
    within, why = progress.within, verdict.blocked or verdict.waiting_for
    is_answered = _is_answered(planner)
    if not verdict.blocked or planner.node.pending_reason in RETRIED:
        within.blocked_since = None
    elif within.blocked_since is None:
        within.blocked_since = planner.waited
    elif is_answered and planner.waited - within.blocked_since > options.settle:
        raise ResizeError(f"{planner.node.name} does not offer the new size. {why}")
    if planner.waited >= options.timeout:
        raise ResizeError(f"timed out: {planner.node.name} does not offer the new size. {why}")
    if growing and is_answered:
        arrivals = any(
            parts_of(state.offline - state.known_parts, each) for each in progress.awaited.resources
        )
        # Parts that come up behind a standing fence share it, which spares a period of the kubelet.
        due = planner.waited >= within.next_request and not planner.node.fence_kind
        if due or (arrivals and not verdict.blocked):
            within.next_request = 2 * planner.waited + 10 * options.poll
            _bring_online(planner)


def _is_answered(planner: Planner) -> bool:
    """Whether no request is open. The Node says what is wrong, so a slow answer or an error fails nothing."""
    request, response = planner.progress.request, planner.state.response
    if not (request and planner.node.has_request(request.id)):
        return planner.to_send is None
    if response and response.id == request.id and response.done:
        planner.progress.request = None
        if response.error:
            planner.warn(response.error)
    return False


def _bring_online(planner: Planner) -> None:
    """Have the new parts brought online whatever the daemon's settings, and the raise made undamped."""
    resources = planner.progress.awaited.resources
    if resources == {CPU, MEMORY}:
        planner.send(Request(verb=Verb.ONLINE))
    elif resources:
        planner.send(Request(verb=Verb.ONLINE, resource="cpu" if CPU in resources else "memory"))


def _take_larger_target(planner: Planner) -> bool:
    """A running growth takes a larger target without waiting for the Node, so that both share one fence."""
    progress, wanted = planner.progress, planner.snapshot.wanted
    if (
        wanted.only != "grow"
        or str(wanted) == progress.asked
        or progress.errors
        or planner.snapshot.cancelled
    ):
        return False
    assert progress.vm
    if waits_for_host(planner, progress.vm, wanted):
        return False
    progress.asked = str(wanted)
    try:
        larger = settle_target(planner, progress.vm, wanted, guest_may_lag=True)
    except RefusedError as error:
        planner.warn(f"It has stopped at {progress.vm.size}: {error}")
        return False
    progress.target, progress.resources = larger.size, progress.resources | wanted.resources
    planner.enter(ResizePhase.GROWING)
    return True


def _go_on(planner: Planner, *, growing: bool) -> None:
    progress = planner.progress
    progress.request = None
    if progress.errors:
        raise ResizeError(f"The Node is at the size that the machine really has: {progress.after}.")
    if growing and (_shrinks(planner, CPU) or _shrinks(planner, MEMORY)):
        planner.enter(ResizePhase.PREPARING)
    elif progress.picking_up:
        progress.picking_up = False
        planner.enter(ResizePhase.CHECKING)
    else:
        planner.enter(ResizePhase.SUCCEEDED)
