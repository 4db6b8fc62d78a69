"""Resize one node. This prints nothing, and may run in a thread for each node."""

import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.client import Cluster
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.node import Event, Node
from hotplug.model.resize import RefusedError, Wanted, resize_record
from hotplug.model.vm import VirtualMachine, VmChange
from hotplug.planning.resizing.checks import check_daemon, other_managers
from hotplug.planning.resizing.limits import Limits, limits_of
from hotplug.planning.resizing.plan import ResizePlan, plan_resize, resumed
from hotplug.resize.hypervisors import Hypervisor, find_machine
from hotplug.resize.lease import Lease, recent
from hotplug.resize.options import AUTOSCALER, Options, Result
from hotplug.resize.session import CancelledError, Say, Session
from hotplug.resize.shrink import check_shrink, pick_up, shrink


@dataclass(frozen=True, kw_only=True, slots=True)
class Survey:
    hypervisor: str
    vm: VirtualMachine
    """It has the size, the host and the host's free memory."""
    limits: Limits
    warnings: tuple[str, ...]


def survey(node: Node, hypervisors: list[Hypervisor]) -> Survey:
    """Find a node's machine, and change nothing. Raises HotplugError."""
    found = find_machine(node, hypervisors)
    found.driver.close()
    warnings = found.warnings + other_managers(node, by_hand=False)
    return Survey(
        hypervisor=found.hypervisor, vm=found.vm, limits=limits_of(node, found.vm), warnings=warnings
    )


def fetch_node(cluster: Cluster) -> Node:
    if found := cluster.nodes.refresh():
        return found[0]
    raise InputError(f'the cluster has no Node "{cluster.node_name}". `kubectl get nodes` lists them.')


def resize_node(
    api: Api,
    hypervisors: list[Hypervisor],
    name: str,
    wanted: Wanted,
    options: Options,
    *,
    say: Say = lambda _: None,
    cancel: threading.Event | None = None,
) -> Result:
    """It raises no HotplugError: the result has it.

    `cancel` undoes a shrink whose unplug has not begun, and ends a wait. It never interrupts the hypervisor.
    """
    result, cluster, cancel = Result(node=name), Cluster(api, name), cancel or threading.Event()
    lease, session = Lease(cluster, by=options.by, duration=options.lease), None

    def pause() -> None:
        if cancel.wait(2 * options.poll):
            raise CancelledError("the resize was cancelled.")

    with ExitStack() as stack:
        try:
            node = fetch_node(cluster)
            check_daemon(node, time.time())
            if not options.dry_run:
                lease.acquire(pause=pause, say=say)
                stack.callback(lease.release)
            found = find_machine(node, hypervisors)
            stack.enter_context(closing(found.driver))
            result.hypervisor, result.machine = found.hypervisor, found.vm.name
            result.before = result.after = found.vm.size
            result.warnings += found.warnings + other_managers(node, by_hand=options.by != AUTOSCALER)
            say(f"Found {found.vm.name} on {found.hypervisor}, with {found.vm.size}.")
            session = Session(
                cluster=cluster,
                found=found,
                lease=lease,
                wanted=wanted,
                options=options,
                result=result,
                say=say,
                cancel=cancel,
            )
            (_foresee if options.dry_run else _resize)(session)
        except HotplugError as error:
            result.error = error
            if isinstance(error, CancelledError):
                result.status = "cancelled"
            elif session and session.touched:
                result.error = HotplugError(str(error))
            elif isinstance(error, RefusedError | InputError):
                result.status = "refused"
        if session and session.touched:
            _announce(cluster, result, options)
    return result


def _foresee(session: Session) -> None:
    node = session.cluster.fetch_node()
    record = resize_record(node)
    if record and record.is_held(time.time(), session.options.lease):
        raise RefusedError(f"{record.by} is resizing {node.name}. Try again when that has ended.")
    if record and record.shrink and node.current_state and node.current_state.shrink:
        raise RefusedError(f"a shrink of {node.name} was interrupted. Without --dry-run, this picks it up.")
    _plan(session, (record and resumed(session.wanted, recent(record), session.vm.size)) or session.wanted)
    session.result.status = "planned"


def _resize(session: Session) -> None:
    result, lease = session.result, session.lease
    again = resumed(session.wanted, lease.record, session.vm.size)
    if again:
        session.say(f"Picking up the unfinished resize to {lease.record.target}.")
        session.touched = lease.record.before != result.before
        result.before, result.target = lease.record.before, lease.record.target
    pick_up(session, same=again is not None)
    if not again:
        result.before = session.vm.size
    node, plan = _plan(session, again or session.wanted)
    session.check_cancelled()
    lease.note(asked=str(session.wanted), before=result.before, target=plan.target)
    try:
        _grow(session, plan)
        if plan.shrinks:
            shrink(session, session.fresh_node() if plan.grows else node, plan.target)
    except (RefusedError, CancelledError):
        if not (session.touched or lease.record.shrink):
            lease.forget()
        raise
    lease.forget()
    result.status = "resized" if session.touched else "unchanged"


def _plan(session: Session, wanted: Wanted) -> tuple[Node, ResizePlan]:
    try:
        node, vm = session.fresh_node(), session.vm
    except ApiError:
        raise
    except HotplugError as error:
        raise RefusedError(str(error)) from None
    if vm.host_free_memory is not None:
        vm = replace(vm, host_free_memory=vm.host_free_memory - session.options.host_reserve)
    plan = plan_resize(node, vm, wanted, now=time.time())
    session.result.target = plan.target
    for line in plan.rounding:
        session.say(line)
    if plan.shrinks and session.unasked:
        raise RefusedError(
            f"{' '.join(session.unasked)} It may run a clone with the same UUID, so nothing is unplugged. "
            "Try again, or give --hypervisors a file that leaves it out."
        )
    if plan.shrinks:
        check_shrink(session, node, plan.target)
    return node, plan


def _grow(session: Session, plan: ResizePlan) -> None:
    """With nothing to plug, it still saves and waits: an interrupted resize may have got no further."""
    failure = None
    if plan.grows:
        session.say(f"Plugging in, up to {plan.grown}.")
        failure = session.change(VmChange(expected=session.vm.size, size=plan.grown))
    size, wanted = session.vm.size, session.wanted
    unsaved, session.result.after = session.save(size), size
    if size != plan.before:
        session.say("Waiting for the Node to offer it.")
    if size != plan.before or not failure:
        session.wait_offered(
            cpus=size.cpus if wanted.cpus and plan.target.cpus >= size.cpus else None,
            memory=size.memory_bytes
            if wanted.memory and plan.target.memory_bytes >= size.memory_bytes
            else None,
            growing=True,
        )
    if size != plan.grown or unsaved:
        raise session.ending_at(size, failure, unsaved)


def _announce(cluster: Cluster, result: Result, options: Options) -> None:
    """The hypervisor's own words stay out of the cluster, as nobody knows what they hold."""
    if result.error:
        outcome = f"It has {result.after}." if result.after else "Its size is not known."
        message = (
            f"{options.by} did not get {result.machine} from {result.before} to {result.target}. {outcome}"
        )
        event = Event("MachineResizeFailed", message, warning=True)
    else:
        event = Event(
            "MachineResized", f"{options.by} resized {result.machine} from {result.before} to {result.after}."
        )
    with suppress(ApiError):
        cluster.post_event(event)
        return
    result.warnings.append("The resize left no Event. Check that these credentials may create events.")
