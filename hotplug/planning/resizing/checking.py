"""The first phase: find the machine, end what an earlier resize has left, and settle the target."""

from dataclasses import replace

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.resize import AUTOSCALER, RefusedError, ResizePhase, ResizeReason, Wanted
from hotplug.model.text import some
from hotplug.model.vm import VirtualMachine, VmSize
from hotplug.planning.resizing import checks, parts, shrinking
from hotplug.planning.resizing.limits import why_one_way
from hotplug.planning.resizing.ownership import can_be_resumed
from hotplug.planning.resizing.planner import PING, Planner
from hotplug.planning.resizing.target import Target, plan_target, resumed


def check(planner: Planner) -> None:
    progress = planner.progress
    planner.stop_if_cancelled()
    vm = _find(planner)
    if progress.shrink:
        if vm:
            shrinking.pick_up(planner, vm)
        return
    # A pod waits for the autoscaler's growth, and that can only add. So it goes by the Node as it is.
    needs_ping = planner.snapshot.wanted.only != "grow" or progress.within.doubted
    if needs_ping and not progress.within.answered:
        progress.within.answered = planner.ask(PING) is not None
    if not vm or (needs_ping and not progress.within.answered):
        return
    wanted = progress.resumed or planner.snapshot.wanted
    if wanted.resources and not progress.resumed:
        progress.before = vm.size
    if waits_for_host(planner, vm, wanted):
        return
    try:
        target = settle_target(planner, vm, wanted)
    except RefusedError as error:
        if needs_ping or error.reason is not ResizeReason.REFUSED:
            raise
        progress.within.doubted = True
        planner.ask(PING)
        return
    progress.target, progress.daemon_unheard = target.size, not needs_ping
    if target.shrinks and not _try_shrink(planner, vm, target.size):
        return
    for line in target.rounding:
        planner.say(line)
    _warn_if_one_way(planner, vm, target.size)
    progress.asked, progress.start = str(planner.snapshot.wanted), vm.size
    progress.resources |= wanted.resources
    if progress.before == vm.size:
        offered = planner.node.resources.allocatable
        progress.allocatable = offered.get(CPU, 0), offered.get(MEMORY, 0)
    planner.enter(ResizePhase.SUCCEEDED if planner.options.dry_run else ResizePhase.GROWING)


def _warn_if_one_way(planner: Planner, vm: VirtualMachine, target: VmSize) -> None:
    """The autoscaler says it once for each node, in an Event of its own."""
    state = planner.node.current_state
    why = why_one_way(
        vm,
        more_cpus=target.cpus > vm.size.cpus,
        more_memory=target.memory_bytes > vm.size.memory_bytes,
        movable_memory=bool(state and state.readiness and state.readiness.movable_memory),
    )
    if why and planner.options.by != AUTOSCALER:
        planner.warn(f"This growth may never be given back, as {why}")


def settle_target(
    planner: Planner, vm: VirtualMachine, wanted: Wanted, *, guest_may_lag: bool = False
) -> Target:
    """Raises RefusedError."""
    vm = replace(vm, host_free_memory=_spare_on_host(planner))
    return plan_target(planner.node, vm, wanted, now=planner.snapshot.now, guest_may_lag=guest_may_lag)


def check_host(planner: Planner, vm: VirtualMachine, more: int) -> None:
    checks.check_host(replace(vm, host_free_memory=_spare_on_host(planner)), more)


def waits_for_host(planner: Planner, vm: VirtualMachine, wanted: Wanted) -> bool:
    """Whether the host looks too short, but only until another machine's change there has ended."""
    spare, more = _spare_on_host(planner), wanted.starting_from(vm.size).memory_bytes - vm.size.memory_bytes
    is_short = spare is not None and more > max(spare, 0)
    return is_short and planner.snapshot.host_is_changing and planner.waited < planner.options.timeout


def _spare_on_host(planner: Planner) -> int | None:
    free = planner.snapshot.host_free_memory
    return None if free is None else free - planner.options.host_reserve


def _find(planner: Planner) -> VirtualMachine | None:
    progress, found = planner.progress, planner.snapshot.found
    if progress.before:
        return planner.machine()
    if isinstance(found, HotplugError):
        raise found
    if found and not planner.calling and progress.read_at is None:  # it may have moved since the last try
        progress.found = found
    vm = planner.machine()
    if vm and progress.found:
        progress.before = vm.size
        planner.say(f"Found {vm.name} on {progress.found.hypervisor}, with {vm.size}.")
        by_hand = planner.options.by != AUTOSCALER
        planner.warn(*progress.found.unasked, *vm.warnings)
        planner.warn(*checks.other_managers(planner.node, by_hand=by_hand))
        _resume(planner, vm)
    return vm


def _resume(planner: Planner, vm: VirtualMachine) -> None:
    progress, record = planner.progress, planner.progress.inherited
    if not (record and can_be_resumed(planner, record)):
        return
    progress.resumed = resumed(planner.snapshot.wanted, record, vm.size)
    if not progress.resumed:
        return
    progress.before, progress.allocatable = record.status.before, record.status.allocatable
    if record.status.phase == ResizePhase.SUCCEEDED:
        planner.say(f"The unfinished run has already resized it to {record.spec.target}.")
    else:
        planner.say(f"Picking up the unfinished resize to {record.spec.target}.")
    if record.status.phase != ResizePhase.SUCCEEDED and not planner.options.dry_run:
        progress.touched = record.status.before != vm.size


def _try_shrink(planner: Planner, vm: VirtualMachine, target: VmSize) -> bool:
    """Whether the daemon has passed the shrink as a dry run. Raises RefusedError if it has not."""
    progress, options = planner.progress, planner.options
    assert progress.found
    if progress.found.unasked:
        raise RefusedError(
            f"{' '.join(progress.found.unasked)} It may run a clone with the same UUID, so nothing is "
            "unplugged. Try again, or give --hypervisors a file that leaves it out."
        )
    request = shrinking.prepare_request(planner, vm, target)
    if request is None:
        return True
    # A real run may wait for a disruption budget, so here it asks only which pods would have to go.
    evict = options.evict and options.dry_run
    response = planner.ask(
        structs.replace(request, dry_run=True, offline=False, evict=evict, allowed_data_loss=None)
    )
    if response is None:
        return False
    victims = progress.must_go = response.must_go or ()
    if response.error and not (victims and options.evict and not options.dry_run):
        raise RefusedError(response.error)
    parts.check_parts(vm, target, response.memory_parts)
    fragile = [f"{pod.name} ({pod.loses})" for pod in victims if pod.loses]
    if fragile and not options.force:
        raise RefusedError(f"evicting would destroy {some(fragile, 20)}. Move them, or add --force.")
    if options.dry_run:
        planner.warn(*response.warnings)
    return True
