"""`shrink prepare`, phase by phase: lower the Node, make the pods fit, tighten kubepods, take parts offline.

Each function raises HotplugError to have the shrink undone.
"""

from msgspec import structs

from hotplug.model.arithmetic import pod_request
from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.machine import CPU, MEMORY, Parts
from hotplug.model.node import PAUSED, Node, Reason
from hotplug.model.request import Phase, Request, Response, Victim
from hotplug.model.resources import describe, describe_move
from hotplug.model.state import Shrink, State
from hotplug.model.text import human_bytes, some
from hotplug.planning import problems
from hotplug.planning.shrinking.choices import Fit, check_fit, choose_parts, shrink_to, slack_for
from hotplug.planning.sizes.admission import USE
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.kubepods import plan_kubepods
from hotplug.planning.sizes.rules import under
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import Evict, SetKubepods, TakeOffline

_GRACE = 60
"""Past the timeout, after which a shrink is undone even if its response is lost."""
_LONGEST_OFFLINING = 30
"""In one pass, so that the loop stays within its watchdog and still sees an unplug."""
_ZONE_CURE = "Only memory that came online as online_movable is likely to empty."

Progress = tuple[State, Response, tuple[Evict | TakeOffline, ...]]


class NoFitError(HotplugError):
    def __init__(self, fit: Fit, snapshot: NodeSnapshot) -> None:
        amounts = (
            f"{human_bytes(count)} of {USE}" if name == USE else f"{describe(name, count)} requested"
            for name, count in fit.short.items()
        )
        if fit.victims is None:
            advice = "Its static, critical and DaemonSet pods alone do not fit. Keep more."
        else:
            names = some([pod.label for pod in fit.victims], 50)
            advice = f"These would have to go: {names}. Move them, or add --evict."
        super().__init__(f"the running pods exceed the smaller node by {', '.join(amounts)}. {advice}")
        self.must_go = _victims(fit, snapshot)


def begin(
    request: Request, response: Response, state: State, snapshot: NodeSnapshot, node: Node, sizes: Assessment
) -> tuple[State, Response]:
    """All of the shrink comes from one snapshot, since a balloon may move between two."""
    config = snapshot.kubelet.config
    if config.resizes_itself:
        raise HotplugError("this kubelet resizes the node itself, so hotplug leaves its size alone.")
    if sizes.kubelet_reported is None:
        raise HotplugError("the running kubelet has not written its Node yet. Try again once it is Ready.")
    _require_unpaused(node)
    if sizes.state.shrink:
        raise HotplugError(
            "a shrink is already prepared. Run `hotplug shrink finish` or `shrink abort` first."
        )
    if sizes.lost:
        raise HotplugError(f"the node has lost {sizes.lost}. Restore that, or run `hotplug accept`, first.")
    ceiling = shrink_to(sizes, config, cpus=request.cpus, memory=request.memory)
    if snapshot.shrinking and not snapshot.shrinking.has_policy:
        raise HotplugError(
            "with no hold policy, the kubelet would undo the lower capacity and new pods could land. "
            "Run `hotplug install --cluster` as a cluster admin."
        )
    choose_parts(snapshot, sizes, ceiling, offline=request.offline)  # refuse before any eviction
    shrink = Shrink(
        to=ceiling,
        deadline=snapshot.now + request.timeout + _GRACE,
        slack=slack_for(sizes, ceiling),
        balloon=sizes.state.balloon,
    )
    move = describe_move(sizes.target, under(sizes.target, ceiling)) or "it was low enough"
    response = structs.replace(response, phase=Phase.LOWERING, cpus=ceiling.cpus, memory=ceiling.memory)
    # The line is written with the lowering itself, so it is never read without it.
    return structs.replace(state, shrink=shrink), response.saying(f"Lowered the Node: {move}.")


def foresee(
    request: Request, response: Response, shrink: Shrink, snapshot: NodeSnapshot, sizes: Assessment
) -> Response:
    """A dry run's answer."""
    fit = check_fit(snapshot, sizes, shrink.to)
    parts, _ = choose_parts(snapshot, sizes, shrink.to, offline=request.offline)
    response = structs.replace(
        response,
        progress=(),
        parts=parts,
        protected=_protected(snapshot, shrink),
        must_go=_victims(fit, snapshot),
    )
    return (
        structs.replace(response, error=str(NoFitError(fit, snapshot)))
        if _is_stuck(fit, request)
        else response
    )


def advance(
    request: Request, response: Response, state: State, snapshot: NodeSnapshot, node: Node, sizes: Assessment
) -> Progress:
    shrink = sizes.state.shrink
    if shrink is None or shrink.deadline <= snapshot.now:
        raise HotplugError("the shrink was aborted while it was being prepared.")
    _require_unpaused(node)
    _require_lowered(snapshot, node, shrink)
    overdue = snapshot.uptime >= response.since + request.timeout
    if response.phase in (Phase.LOWERING, Phase.FITTING):
        return _make_fit(request, response, state, snapshot, sizes, shrink, overdue=overdue)
    if response.phase == Phase.TIGHTENING:
        kubepods = plan_kubepods(snapshot, sizes)
        if kubepods.above_target:
            raise HotplugError("the pods' use of memory has just risen, and no longer fits. Try again.")
        if any(write.tightens for write in kubepods.writes):
            return state, response, ()
        parts, movable = choose_parts(snapshot, sizes, shrink.to, offline=request.offline)
        response = structs.replace(response, parts=parts, protected=_protected(snapshot, shrink))
        response = response.saying("Tightened kubepods.")
        if parts:  # recorded a pass before any goes offline, so that whatever happens they can be put back
            shrink = structs.replace(shrink, offlined=parts, movable=movable)
            response = structs.replace(response, phase=Phase.OFFLINING).saying(f"Taking {parts} offline.")
            return structs.replace(state, shrink=shrink), response, ()
    elif left := shrink.offlined - snapshot.offline:
        return state, response, _take_offline(request, response, snapshot, left, overdue=overdue)
    shrink = structs.replace(shrink, deadline=snapshot.now + request.lasts)
    response = structs.replace(response, phase=Phase.DONE, deadline=shrink.deadline)
    return structs.replace(state, shrink=shrink), response, ()


def _require_unpaused(node: Node) -> None:
    if node.paused:
        raise HotplugError(f"the node is paused. Remove its {PAUSED} annotation first.")


def _require_lowered(snapshot: NodeSnapshot, node: Node, shrink: Shrink) -> None:
    failed = [
        problems.step_failed(each) for each in snapshot.failures if isinstance(each.action, SetKubepods)
    ]
    failed += [problem for problem in snapshot.problems if problem.reason is Reason.KUBEPODS_FAILED]
    if failed or under(node.resources.size, shrink.to) != node.resources.size:
        cause = " ".join(problem.message for problem in failed) or "See `hotplug status`."
        raise HotplugError(f"the node could not be lowered. {cause}")


def _make_fit(
    request: Request,
    response: Response,
    state: State,
    snapshot: NodeSnapshot,
    sizes: Assessment,
    shrink: Shrink,
    *,
    overdue: bool,
) -> Progress:
    response, fit = structs.replace(response, phase=Phase.FITTING), check_fit(snapshot, sizes, shrink.to)
    for name in snapshot.evicted:
        if name not in response.evicted:
            response = structs.replace(response, evicted=(*response.evicted, name)).saying(f"Evicted {name}.")
    for failure in snapshot.failures:
        if isinstance(failure.action, Evict):
            raise HotplugError(failure.message)
    next_victim = fit.victims[0].label if fit.victims else ""
    refused = next_victim if next_victim == response.evicting else ""
    if not fit.short:
        response = structs.replace(response, phase=Phase.TIGHTENING).saying("The running pods fit.")
        return structs.replace(state, shrink=structs.replace(shrink, ready=True)), response, ()
    if _is_stuck(fit, request):
        raise NoFitError(fit, snapshot)
    waiting = f"a disruption budget forbids evicting {refused}" if refused else "pods are still terminating"
    if overdue and (response.evicting or not fit.victims):
        waiting = waiting if refused or not fit.victims else "more pods would have to go"
        raise HotplugError(f"timed out: {waiting}. Raise --timeout, or move the pods yourself.")
    if refused or not fit.victims:
        response = response.saying(f"Waiting: {waiting}.")
    if not fit.victims:
        return state, response, ()
    # One at a time: a refusal means that the shrink may fail, so the more important pods are spared.
    return state, structs.replace(response, evicting=next_victim), (Evict(fit.victims[0]),)


def _take_offline(
    request: Request, response: Response, snapshot: NodeSnapshot, left: Parts, *, overdue: bool
) -> tuple[TakeOffline, ...]:
    cure = f" {_ZONE_CURE}" * bool(left.blocks)
    for failure in snapshot.failures:
        if isinstance(failure.action, TakeOffline):
            raise HotplugError(f"{failure.message.rstrip('.')}.{cure}")
    if overdue:
        what = f"memory block {max(left.blocks)}" if left.blocks else f"CPU {max(left.cpus)}"
        raise HotplugError(f"{what} did not go offline in time.{cure}")
    remembered = snapshot.checkpoint.state.shrink if snapshot.checkpoint.state else None
    if not remembered or left - remembered.offlined:  # a lost annotation must not strand them
        return ()
    return (TakeOffline(left, min(response.since + request.timeout - snapshot.uptime, _LONGEST_OFFLINING)),)


def _is_stuck(fit: Fit, request: Request) -> bool:
    return fit.victims is None or bool(fit.victims and not request.evict)


def _protected(snapshot: NodeSnapshot, shrink: Shrink) -> IdSet:
    return snapshot.shrinking.protected if snapshot.shrinking and shrink.to.cpus else NONE


def _victims(fit: Fit, snapshot: NodeSnapshot) -> tuple[Victim, ...]:
    return tuple(
        Victim(
            name=pod.label,
            priority=pod.priority,
            cpu=pod_request(pod, CPU),
            memory=pod_request(pod, MEMORY),
            memory_in_use=snapshot.usage.get(pod.uid, 0),
        )
        for pod in fit.victims or ()
    )
