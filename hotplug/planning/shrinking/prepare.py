"""`shrink prepare`, phase by phase: check, lower the Node, make the pods fit, tighten, take parts offline.

Evictions come as late as they can: after the budgets are checked, and what the pods do not use is offline.
Each function raises HotplugError to have the shrink undone.
"""

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.machine import MEMORY, Parts
from hotplug.model.memory import MemoryParts
from hotplug.model.node import PAUSED, Event, Node, Reason
from hotplug.model.pod import Pod
from hotplug.model.request import Phase, Request, Response
from hotplug.model.resources import describe_move
from hotplug.model.settings import Settings
from hotplug.model.state import Shrink, State
from hotplug.planning import problems
from hotplug.planning.shrinking import evictions
from hotplug.planning.shrinking.choices import (
    cache_warnings,
    check_fit,
    shrink_to,
    slack_for,
)
from hotplug.planning.shrinking.memory import choose_memory
from hotplug.planning.shrinking.offlining import (
    parts_to_take,
    reasons_to_doubt,
    recording,
    shrink_facts,
    take_early,
    take_offline,
)
from hotplug.planning.sizes.assessment import Assessment, assess
from hotplug.planning.sizes.kubepods import plan_kubepods
from hotplug.planning.sizes.rules import under
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import Evict, SetKubepods, TakeOffline

_GRACE = 60
"""Past the timeout, after which a shrink is undone even if its response is lost."""

Progress = tuple[State, Response, tuple[Evict | TakeOffline, ...]]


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
    facts = shrink_facts(snapshot)
    ceiling = shrink_to(sizes, config, request, facts)
    if not facts.has_policy:
        raise HotplugError(
            "with no hold policy, the kubelet would undo the lower capacity and new pods could land. "
            "Run `hotplug install --cluster` as a cluster admin."
        )
    parts = MemoryParts()
    if ceiling.memory:
        amount = sizes.actual[MEMORY] - ceiling.memory
        parts = choose_memory(facts.layout, amount=amount, slots=request.slots, offline=request.offline)
    shrink = Shrink(
        to=ceiling,
        deadline=snapshot.now + request.timeout + _GRACE,
        slack=slack_for(sizes, ceiling),
        balloon=sizes.state.balloon,
        memory_parts=parts,
        named_cpus=request.cpu_ids,
        request=request.id,
    )
    parts_to_take(request, snapshot, shrink)  # it refuses CPUs that cannot go
    # A kubelet that restarts under a lowered Node fails the pods that exceed it, so any wait comes first.
    fit = check_fit(snapshot, sizes, ceiling)
    if not request.dry_run and (cause := evictions.check(fit, request, shrink, snapshot, sizes)):
        return state, structs.replace(_waiting(request, response, snapshot, cause), phase=Phase.CHECKING)
    move = describe_move(sizes.target, under(sizes.target, ceiling)) or "it was low enough"
    response = structs.replace(
        response, phase=Phase.LOWERING, cpus=ceiling.cpus, memory=ceiling.memory, memory_parts=parts
    )
    for warning in cache_warnings(snapshot, ceiling):
        response = structs.replace(response, warnings=(*response.warnings, warning)).saying(warning)
    # The line is written with the lowering itself, so it is never read without it.
    return structs.replace(state, shrink=shrink), response.saying(f"Lowered the Node: {move}.")


def foresee(
    request: Request, response: Response, shrink: Shrink, snapshot: NodeSnapshot, sizes: Assessment
) -> Response:
    """A dry run's answer."""
    fit = check_fit(snapshot, sizes, shrink.to)
    doubts = reasons_to_doubt(snapshot, shrink)
    response = structs.replace(
        response,
        progress=(),
        parts=parts_to_take(request, snapshot, shrink) | Parts(cpus=shrink.named_cpus),
        protected=_protected(snapshot, shrink),
        must_go=evictions.describe_victims(fit, snapshot),
        warnings=response.warnings + doubts + evictions.warnings(fit.victims or (), request, snapshot),
    )
    try:
        if cause := evictions.check(fit, request, shrink, snapshot, sizes):
            raise HotplugError(f"{cause}. A real run would wait for that until --timeout, and evict none.")
    except HotplugError as error:
        return structs.replace(response, error=str(error))
    return response


def evictions_to_try(snapshot: NodeSnapshot, settings: Settings) -> list[Pod]:
    """Those that the snapshot must try on the API server, as dry runs."""
    request, facts = snapshot.request, snapshot.shrinking
    if not (request and request.evict and facts):
        return []
    sizes = assess(snapshot, settings)
    try:
        shrink = sizes.state.shrink
        ceiling = shrink.to if shrink else shrink_to(sizes, snapshot.kubelet.config, request, facts)
    except HotplugError:  # the plan reports it
        return []
    return check_fit(snapshot, sizes, ceiling).victims or []


def advance(
    request: Request, response: Response, state: State, snapshot: NodeSnapshot, node: Node, sizes: Assessment
) -> Progress:
    if response.phase == Phase.CHECKING:
        return *begin(request, response, state, snapshot, node, sizes), ()
    shrink = sizes.state.shrink
    if shrink is None or shrink.deadline <= snapshot.now:
        raise HotplugError("the shrink was aborted while it was being prepared.")
    if sizes.state.cap_lifted and not shrink.ready:
        raise HotplugError("the kubelet is starting, and would fail the pods that do not fit yet. Try again.")
    _require_unpaused(node)
    _require_lowered(snapshot, node, shrink)
    if response.phase in (Phase.LOWERING, Phase.FITTING):
        return _make_fit(request, response, state, snapshot, sizes, shrink)
    if response.phase == Phase.TIGHTENING:
        if not _is_tightened(snapshot, sizes):
            return state, response, ()
        parts = parts_to_take(request, snapshot, shrink)
        response = structs.replace(
            response,
            parts=parts | Parts(cpus=shrink.named_cpus),
            protected=_protected(snapshot, shrink),
            warnings=response.warnings + reasons_to_doubt(snapshot, shrink, offline=parts.blocks),
        )
        response = response.saying("Tightened kubepods.")
        if parts:
            response = structs.replace(response, phase=Phase.OFFLINING)
            response = (
                response.saying(f"Taking {left} offline.") if (left := parts - snapshot.offline) else response
            )
            return structs.replace(state, shrink=recording(shrink, parts)), response, ()
    elif shrink.offlined - snapshot.offline:
        return state, response, take_offline(request, response, snapshot, shrink)
    shrink = structs.replace(shrink, deadline=snapshot.now + request.ttl_seconds)
    response = structs.replace(response, phase=Phase.DONE, deadline=shrink.deadline)
    return structs.replace(state, shrink=shrink), response, ()


def _is_tightened(snapshot: NodeSnapshot, sizes: Assessment) -> bool:
    kubepods = plan_kubepods(snapshot, sizes)
    if kubepods.above_target:
        raise HotplugError("the pods' use of memory has just risen, and no longer fits. Try again.")
    return not any(write.tightens for write in kubepods.writes)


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
) -> Progress:
    response, fit = structs.replace(response, phase=Phase.FITTING), check_fit(snapshot, sizes, shrink.to)
    for name in snapshot.evicted:
        if name not in response.evicted:
            response = structs.replace(response, evicted=(*response.evicted, name)).saying(f"Evicted {name}.")
    for failure in snapshot.failures:
        if isinstance(failure.action, Evict):
            raise HotplugError(failure.message)
    if not fit.short:
        response = structs.replace(response, phase=Phase.TIGHTENING).saying("The running pods fit.")
        return structs.replace(state, shrink=structs.replace(shrink, ready=True)), response, ()
    cause = evictions.check(fit, request, shrink, snapshot, sizes)
    if cause or not fit.victims:
        return state, _waiting(request, response, snapshot, cause or "pods are still terminating"), ()
    if request.offline and shrink.early is None:
        shrink = take_early(request, snapshot, sizes, shrink)
        if shrink.offlined:
            response = response.saying(f"Taking {shrink.offlined} offline, before any eviction.")
        return structs.replace(state, shrink=shrink), response, ()
    if shrink.offlined - snapshot.offline:
        tightened = _is_tightened(snapshot, sizes)
        return state, response, take_offline(request, response, snapshot, shrink) if tightened else ()
    if response.evicting:
        _require_time(request, response, snapshot, "more pods would have to go")
    else:
        for warning in evictions.warnings(fit.victims, request, snapshot):
            response = structs.replace(response, warnings=(*response.warnings, warning)).saying(warning)
    victim = fit.victims[0]  # one at a time: should the shrink fail after all, the more important are spared
    message = f"Evicted {victim.label} to shrink the node.{victim.loss_note}"
    event = Event("EvictedForShrink", message, warning=True, always=True)
    return state, structs.replace(response, evicting=victim.label), (Evict(victim, event),)


def _waiting(request: Request, response: Response, snapshot: NodeSnapshot, cause: str) -> Response:
    _require_time(request, response, snapshot, cause)
    return response.saying(f"Waiting: {cause}.")


def _require_time(request: Request, response: Response, snapshot: NodeSnapshot, cause: str) -> None:
    if snapshot.uptime >= response.since + request.timeout:
        raise HotplugError(f"timed out: {cause}. Raise --timeout, or move the pods yourself.")


def _protected(snapshot: NodeSnapshot, shrink: Shrink) -> IdSet:
    return snapshot.shrinking.protected if snapshot.shrinking and shrink.to.cpus else NONE
