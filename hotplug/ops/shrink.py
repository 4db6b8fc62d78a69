"""A planned shrink: ask, remove, confirm. Its intent lives on the Node, so the daemon carries it on."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.host.store import pass_lock
from hotplug.model.errors import HotplugError
from hotplug.model.hold import Hold
from hotplug.model.idset import IdSet
from hotplug.model.machine import CPU, Parts
from hotplug.model.node import PAUSED, Reason
from hotplug.model.node_resources import NodeResources
from hotplug.model.pod import Pod
from hotplug.model.resources import describe_move
from hotplug.model.state import STATE, Ceiling, Shrink, State
from hotplug.ops.shrink_fit import Fit, check_fit, make_fit
from hotplug.ops.shrink_parts import choose_parts, take_offline
from hotplug.planning.changes import Change
from hotplug.planning.observation import Observation
from hotplug.planning.shrink import shrink_to, slack_for, still_plugged
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.machine import MachineOutcome, MachinePass
from hotplug.reconcile.observe import OFFLINING, Observer
from hotplug.reconcile.once import run_machine

_GRACE = 60  # past the timeout, after which the daemon undoes the work of a command that was killed
_RESTORE_TRIES = 20
_ABORT_FAILURES = (
    Reason.ONLINE_FAILED,
    Reason.KUBEPODS_FAILED,
    Reason.FENCE_FAILED,
    Reason.RAISE_UNCONFIRMED,
)


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    cpus: int | None = None
    memory: int | None = None
    """The nominal size to keep."""
    evict: bool = False
    offline: bool = False
    timeout: float = 300
    lasts: float = 1800
    """How long the prepared shrink waits for `finish`."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Prepared:
    to: Ceiling
    parts: Parts
    protected: IdSet
    evicted: tuple[Pod, ...] = ()
    deadline: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Rehearsal:
    prepared: Prepared
    changes: tuple[Change, ...]
    fit: Fit


def rehearse(edges: Edges, request: Request) -> Rehearsal:
    """All that `prepare` would do, with nothing changed."""
    outcome, asked = _ask(edges, request)
    ceiling, shrink = asked.to, structs.replace(asked, ready=True)
    choice = choose_parts(edges, outcome, ceiling, offline=request.offline)

    def suppose(seen: Observation) -> Observation:
        return replace(seen, state=structs.replace(outcome.plan.sizes.state, shrink=shrink))

    return Rehearsal(
        prepared=Prepared(to=ceiling, parts=choice.parts, protected=choice.protected),
        changes=_checked(MachinePass(Observer(edges)).preview(suppose=suppose)).plan.changes,
        fit=check_fit(edges, outcome.plan.sizes, ceiling),
    )


def prepare(edges: Edges, request: Request, *, say: Callable[[str], None] = lambda _: None) -> Prepared:
    """Returns once it is safe to unplug. On any failure all is put back."""
    with pass_lock(edges.sysroot, "shrink", wait=0):
        outcome, shrink = _ask(edges, request)
        choose_parts(edges, outcome, shrink.to, offline=request.offline)  # refuse before any eviction
        before = _checked(run_machine(edges))
        try:
            return _prepare(edges, request, shrink, before, say)
        except BaseException:
            try:
                abort(edges)
                say("Everything that hotplug had changed is put back.")
            except HotplugError as error:
                say(f"Could not put everything back ({error}) Run `hotplug shrink abort`.")
            raise


def _prepare(
    edges: Edges, request: Request, shrink: Shrink, before: MachineOutcome, say: Callable[[str], None]
) -> Prepared:
    sizes, ceiling, deadline = before.plan.sizes, shrink.to, time.monotonic() + request.timeout
    edges.cluster().update_state(lambda state: structs.replace(state, shrink=shrink))
    lowered = _applied(edges, ceiling)
    say(f"Lowered the Node: {describe_move(sizes.target, lowered.plan.sizes.target) or 'it was low enough'}.")

    evicted = make_fit(edges, sizes, ceiling, evict=request.evict, deadline=deadline, say=say)
    say("The running pods fit.")
    outcome = _amend(edges, ceiling, ready=True)
    if outcome.plan.kubepods.above_target:
        raise HotplugError("the pods' use of memory has just risen, and no longer fits. Try again.")
    say("Tightened kubepods.")

    choice = choose_parts(edges, outcome, ceiling, offline=request.offline)
    if choice.parts:
        with pass_lock(edges.sysroot, OFFLINING, wait=_GRACE):
            _amend(edges, ceiling, offlined=choice.parts, movable=choice.movable)
            take_offline(edges, choice.parts, deadline=deadline, say=say)
    until = time.time() + request.lasts
    _amend(edges, ceiling, deadline=until)
    return Prepared(
        to=ceiling, parts=choice.parts, protected=choice.protected, evicted=tuple(evicted), deadline=until
    )


def finish(edges: Edges) -> MachineOutcome:
    outcome = _checked(run_machine(edges))
    shrink = outcome.plan.sizes.state.shrink
    if shrink is None or not shrink.ready:
        raise HotplugError("no shrink is prepared, or its deadline has passed. See `hotplug status`.")
    if left := still_plugged(outcome.plan.sizes, shrink):
        raise HotplugError(
            f"the machine still has {' and '.join(left)} more than was prepared for. "
            "Unplug that first, or run `hotplug shrink abort`."
        )
    edges.cluster().update_state(lambda state: structs.replace(state, shrink=None))
    return _checked(run_machine(edges))


def abort(edges: Edges) -> bool:
    """Whether there was a shrink. Aborting is only a deadline brought forward."""
    if _checked(run_machine(edges)).plan.sizes.state.shrink is None:
        return False

    def expire(state: State) -> State:
        return structs.replace(state, shrink=state.shrink and structs.replace(state.shrink, deadline=0))

    if edges.cluster().update_state(expire).paused:
        raise HotplugError(f"the node is paused. The shrink ends when its {PAUSED} annotation is removed.")
    with pass_lock(edges.sysroot, OFFLINING, wait=_GRACE):
        pass  # a `prepare` that is taking parts offline finishes that first
    for _ in range(_RESTORE_TRIES):
        plan = _checked(run_machine(edges)).plan
        for problem in plan.problems:
            if problem.reason in _ABORT_FAILURES:
                raise HotplugError(problem.message)
        if plan.sizes.state.shrink is None:
            return True
    raise HotplugError("some of what was taken offline has not come back. See `hotplug status`.")


def _checked(outcome: MachineOutcome) -> MachineOutcome:
    if outcome.errors:
        raise outcome.errors[0]
    return outcome


def _ask(edges: Edges, request: Request) -> tuple[MachineOutcome, Shrink]:
    """All of the shrink comes from one observation, since a balloon may move between two."""
    outcome = _checked(MachinePass(Observer(edges)).preview())
    node, sizes, config = outcome.seen.node, outcome.plan.sizes, outcome.seen.kubelet.config
    if config.resizes_itself:
        raise HotplugError("this kubelet resizes the node itself, so hotplug leaves its size alone.")
    if node is None or sizes.stale is None:
        raise HotplugError("the running kubelet has not written its Node yet. Try again once it is Ready.")
    if node.paused:
        raise HotplugError(f"the node is paused. Remove its {PAUSED} annotation first.")
    if sizes.state.shrink:
        raise HotplugError(
            "a shrink is already prepared. Run `hotplug shrink finish` or `shrink abort` first."
        )
    if sizes.lost:
        raise HotplugError(f"the node has lost {sizes.lost}. Restore that, or run `hotplug accept`, first.")
    ceiling = shrink_to(sizes, config, cpus=request.cpus, memory=request.memory)
    # Any hold will do to find out, even where this shrink would end at the kubelet's own size.
    other = sizes.stale | NodeResources.of(capacity={CPU: sizes.stale_size[CPU] + 1000}, allocatable={})
    probe = Hold.between(boot=node.boot, stale=sizes.stale, target=other)
    if not (probe and edges.cluster().holdable(probe)):
        raise HotplugError(
            "with no hold policy, the kubelet would undo the lower capacity and new pods could land. "
            "Run `hotplug install --cluster` as a cluster admin."
        )
    deadline = time.time() + request.timeout + _GRACE
    return outcome, Shrink(
        to=ceiling, deadline=deadline, slack=slack_for(sizes, ceiling), balloon=sizes.state.balloon
    )


def _amend(edges: Edges, ceiling: Ceiling, **fields: object) -> MachineOutcome:
    """Record a step and make a pass, after which the machine's own copy of the state has it too."""

    def change(state: State) -> State:
        if state.shrink is None or state.shrink.deadline <= time.time():
            raise HotplugError("the shrink was aborted while it was being prepared.")
        return structs.replace(state, shrink=structs.replace(state.shrink, **fields))

    edges.cluster().update_state(change)
    outcome = _applied(edges, ceiling)
    shrink = outcome.plan.sizes.state.shrink
    if shrink is None or shrink != structs.replace(shrink, **fields):
        raise HotplugError(f"the shrink was aborted, or the Node's {STATE} annotation was lost. Try again.")
    return outcome


def _applied(edges: Edges, ceiling: Ceiling) -> MachineOutcome:
    """Make a pass, and insist that the Node is then no larger than `ceiling`."""
    outcome = _checked(run_machine(edges))
    node, problems = outcome.seen.node, outcome.plan.problems
    shown = node.figures.size if node else {}
    failed = [problem for problem in problems if problem.reason is Reason.KUBEPODS_FAILED]
    if failed or any(shown.get(name, bound + 1) > bound for name, bound in ceiling.amounts().items()):
        cause = " ".join(problem.message for problem in failed or problems) or "See `hotplug status`."
        raise HotplugError(f"the node could not be lowered. {cause}")
    return outcome
