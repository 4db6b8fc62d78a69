"""Carry a command's request forward by one pass. It changes the state, and the rest of the plan follows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.idset import NONE
from hotplug.model.machine import MEMORY, Parts
from hotplug.model.node import FAILURES, PAUSED, Node, Problem, Reason
from hotplug.model.request import PAST_CHOOSING, Phase, Request, Response, Verb
from hotplug.model.resize import begun_unplug
from hotplug.model.settings import Settings
from hotplug.model.state import State
from hotplug.planning import problems
from hotplug.planning.node.unplug import would_be_refused
from hotplug.planning.shrinking import prepare
from hotplug.planning.shrinking.evictions import NoFitError
from hotplug.planning.shrinking.finish import check_unplugged
from hotplug.planning.sizes.assessment import Assessment, assess
from hotplug.planning.sizes.state import first_state
from hotplug.planning.snapshot import NodeSnapshot, Onlining
from hotplug.planning.steps import Evict, TakeOffline

_MOST_CHANGES = 100
_ONLINING: dict[Verb | None, Onlining] = {Verb.ONLINE: "arrivals", Verb.ONLINE_ALL: "all"}
_STOPS_AN_ABORT = (
    Reason.ONLINE_FAILED,
    Reason.KUBEPODS_FAILED,
    Reason.FENCE_FAILED,
    Reason.RAISE_UNCONFIRMED,
)


@dataclass(frozen=True, slots=True)
class RequestPlan:
    snapshot: NodeSnapshot
    """With the state and the intent that the request makes."""
    actions: tuple[Evict | TakeOffline, ...] = ()
    what_if: NodeSnapshot | None = None
    """What a dry run asks to have planned."""


def take_request(snapshot: NodeSnapshot, settings: Settings) -> RequestPlan:
    node, request, state = snapshot.own_node, snapshot.request, snapshot.state
    if state and state.response and not (request and request.id == state.response.id):
        # Withdrawn, or replaced by an abort: nobody is left to be told that it is safe to unplug.
        withdrawn = not (node and node.has_request(state.response.id))
        state = state.expiring_shrink() if withdrawn and state.response.is_preparing else state
        state = structs.replace(state, response=None)
        snapshot = replace(snapshot, state=state) if node else snapshot
    if not (node and request and snapshot.answers_request) or (
        state and state.response and state.response.done
    ):
        return RequestPlan(snapshot)
    choosing = not (state and state.response) or state.response.phase not in PAST_CHOOSING
    if request.verb is Verb.PREPARE_SHRINK and choosing and snapshot.shrinking is None:
        return RequestPlan(snapshot)  # the next pass may be able to read its pods
    sizes = assess(snapshot, settings)
    state = state or first_state(snapshot, sizes.state.actual, sizes.kubelet_reported)
    response = state.response or Response(id=request.id, since=snapshot.uptime, phase=Phase.DONE)
    actions: tuple[Evict | TakeOffline, ...] = ()
    try:
        if state.response is None:
            asked, response = _begin(request, response, state, snapshot, node, sizes)
            if request.dry_run:
                return _dry_run(request, response, state, asked, snapshot, sizes)
            state = asked
        elif response.is_preparing:
            state, response, actions = prepare.advance(request, response, state, snapshot, node, sizes)
    except HotplugError as error:
        must_go = error.must_go if isinstance(error, NoFitError) else None
        begun = state.response is not None and state.response.phase != Phase.CHECKING
        phase = Phase.SETTLING if begun else Phase.DONE
        response = structs.replace(
            response, phase=phase, error=str(error), bad_input=isinstance(error, InputError), must_go=must_go
        )
        state = state.expiring_shrink() if begun else state
    return RequestPlan(_answering(snapshot, state, request, response), actions)


def _answering(snapshot: NodeSnapshot, state: State, request: Request, response: Response) -> NodeSnapshot:
    intent = snapshot.intent
    if not response.done:
        online = intent.online if request.resource else _ONLINING.get(request.verb, intent.online)
        intent = replace(intent, asked_at=response.since, online=online)
    return replace(snapshot, state=structs.replace(state, response=response), intent=intent)


def _begin(
    request: Request, response: Response, state: State, snapshot: NodeSnapshot, node: Node, sizes: Assessment
) -> tuple[State, Response]:
    if snapshot.now > request.deadline:
        raise HotplugError(
            "the request reached the node after its deadline. Try again, and check both clocks."
        )
    settling = structs.replace(response, phase=Phase.SETTLING)
    match request.verb:
        case Verb.PREPARE_SHRINK:
            return prepare.begin(request, response, state, snapshot, node, sizes)
        case Verb.FINISH_SHRINK:
            cpus, warnings = len(sizes.state.actual.cpus), check_unplugged(snapshot, sizes)
            size = structs.replace(
                response, cpus=cpus, memory=sizes.actual[MEMORY], finished=True, warnings=warnings
            )
            return structs.replace(state, shrink=None, accepted=sizes.state.accepted), size
        case Verb.ABORT_SHRINK if state.shrink:
            _require_no_unplug(request, node)
            return state.expiring_shrink(), structs.replace(settling, aborted=True)
        case Verb.ABORT_SHRINK:
            return state, response
        case Verb.ACCEPT:
            lost = structs.replace(response, parts=Parts(cpus=sizes.lost.cpus), memory=sizes.lost.memory)
            if (failing := would_be_refused(snapshot, sizes)) and failing.pods:
                problem = problems.pods_do_not_fit(failing.pods, may_differ=failing.may_differ)
                lost = structs.replace(lost, warnings=(problem.message,))
            return structs.replace(state, accepted=sizes.state.actual), lost
        case Verb.ONLINE | Verb.ONLINE_ALL:
            return state, settling
        case Verb.LEAVE_OFFLINE:
            arrived = (snapshot.offline - sizes.state.known_parts) | Parts(blocks=state.offline_at_start)
            left = structs.replace(
                state, known_parts=state.known_parts | arrived, arrived=Parts(), offline_at_start=NONE
            )
            return left, structs.replace(response, parts=arrived)
        case None:
            raise HotplugError("the node's hotplug is too old for this request. Upgrade it there.")


def _require_no_unplug(request: Request, node: Node) -> None:
    """Only its owner knows when an unplug can no longer land, and so when the Node may be raised."""
    resize = begun_unplug(node)
    if resize and request.id != resize.status.request and not request.force:
        raise HotplugError(
            f"{resize.spec.by} has begun to unplug, so pods could land on parts that are about to leave. "
            "Wait for that resize, or run it again if it has stopped. If you know that the hypervisor will "
            "take nothing more, run `hotplug shrink abort --force`."
        )


def _dry_run(
    request: Request,
    response: Response,
    state: State,
    asked: State,
    snapshot: NodeSnapshot,
    sizes: Assessment,
) -> RequestPlan:
    what_if = replace(_answering(snapshot, asked, request, response), request=None)
    response = structs.replace(response, phase=Phase.DONE)
    if asked.shrink and request.verb is Verb.PREPARE_SHRINK:
        response = prepare.foresee(request, response, asked.shrink, snapshot, sizes)
        asked = structs.replace(asked, shrink=structs.replace(asked.shrink, ready=True))
        what_if = replace(what_if, holdable=True)
    what_if = replace(what_if, state=structs.replace(asked, response=None))
    return RequestPlan(_answering(snapshot, state, request, response), what_if=what_if)


def with_changes(snapshot: NodeSnapshot, changes: Iterable[Change]) -> NodeSnapshot:
    """The snapshot, with `changes` added to its response."""
    if not (snapshot.state and snapshot.state.response):
        return snapshot
    listed = (*snapshot.state.response.changes, *changes)[:_MOST_CHANGES]
    response = structs.replace(snapshot.state.response, changes=listed)
    return replace(snapshot, state=structs.replace(snapshot.state, response=response))


def conclude(snapshot: NodeSnapshot, state: State, found: Iterable[Problem], *, settled: bool) -> State:
    """End a response that is settling. `settled` is whether this pass has nothing left to do."""
    response, request, node = state.response, snapshot.request, snapshot.own_node
    if not (response and request and node and snapshot.answers_request and response.phase == Phase.SETTLING):
        return state
    online = request.verb in _ONLINING
    stops = (
        p.message for p in found if p.reason in ((*FAILURES, Reason.PAUSED) if online else _STOPS_AN_ABORT)
    )
    failure = next(stops, "")
    if node.paused and not online and not snapshot.intent.uninstalling:
        failure = f"the node is paused. The shrink ends when its {PAUSED} annotation is removed."
    if not (failure or (settled and (online or state.shrink is None))):
        return state
    if response.error:
        undone = "Everything that hotplug had changed is put back."
        stuck = f"Could not put everything back ({failure}) Run `hotplug shrink abort`."
        response = response.saying(stuck if failure else undone)
    changes = snapshot.applied[:_MOST_CHANGES] if online else ()
    response = structs.replace(response, phase=Phase.DONE, error=response.error or failure, changes=changes)
    return structs.replace(state, response=response)
