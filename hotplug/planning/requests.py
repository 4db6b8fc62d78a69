"""Carry a command's request forward by one pass. It changes the state, and the rest of the plan follows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.machine import MEMORY, Parts
from hotplug.model.node import FAILURES, PAUSED, Node, Problem, Reason
from hotplug.model.request import PAST_CHOOSING, Phase, Request, Response, Verb
from hotplug.model.settings import Settings
from hotplug.model.state import State
from hotplug.planning import prepare
from hotplug.planning.observation import Observation
from hotplug.planning.shrink import still_plugged
from hotplug.planning.state import first_state
from hotplug.planning.steps import Evict, TakeOffline
from hotplug.planning.target import Assessment, assess

_MOST_CHANGES = 100
_STOPS_AN_ABORT = (
    Reason.ONLINE_FAILED,
    Reason.KUBEPODS_FAILED,
    Reason.FENCE_FAILED,
    Reason.RAISE_UNCONFIRMED,
)


@dataclass(frozen=True, slots=True)
class RequestPlan:
    seen: Observation
    """With the state and the intent that the request makes."""
    actions: tuple[Evict | TakeOffline, ...] = ()
    supposed: Observation | None = None
    """What a dry run asks to have planned."""


def take_request(seen: Observation, settings: Settings) -> RequestPlan:
    node, request, state = seen.own_node, seen.request, seen.state
    if state and state.response and not (request and request.id == state.response.id):
        # Withdrawn, or replaced by an abort: nobody is left to be told that it is safe to unplug.
        state = state.expiring_shrink() if state.response.is_preparing else state
        state = structs.replace(state, response=None)
        seen = replace(seen, state=state) if node else seen
    if not (node and request) or (state and state.response and state.response.done):
        return RequestPlan(seen)
    choosing = not (state and state.response) or state.response.phase not in PAST_CHOOSING
    if request.verb is Verb.PREPARE_SHRINK and choosing and seen.shrinking is None:
        return RequestPlan(seen)  # the next pass may be able to read its pods
    sizes = assess(seen, settings)
    state = state or first_state(seen, sizes.state.actual, sizes.stale)
    response = state.response or Response(id=request.id, since=seen.uptime, phase=Phase.DONE)
    actions: tuple[Evict | TakeOffline, ...] = ()
    try:
        if state.response is None:
            asked, response = _begin(request, response, state, seen, node, sizes)
            if request.dry_run:
                return _dry_run(request, response, state, asked, seen, sizes)
            state = asked
        elif response.is_preparing:
            state, response, actions = prepare.advance(request, response, state, seen, node, sizes)
    except HotplugError as error:
        must_go = error.must_go if isinstance(error, prepare.NoFitError) else None
        phase = Phase.SETTLING if state.response else Phase.DONE
        response = structs.replace(
            response, phase=phase, error=str(error), bad_input=isinstance(error, InputError), must_go=must_go
        )
        state = state.expiring_shrink() if state.response else state
    return RequestPlan(_answering(seen, state, request, response), actions)


def _answering(seen: Observation, state: State, request: Request, response: Response) -> Observation:
    intent = seen.intent
    if not response.done:
        intent = replace(intent, asked_at=response.since, online=intent.online or request.verb is Verb.ONLINE)
    return replace(seen, state=structs.replace(state, response=response), intent=intent)


def _begin(
    request: Request, response: Response, state: State, seen: Observation, node: Node, sizes: Assessment
) -> tuple[State, Response]:
    if seen.now > request.deadline:
        raise HotplugError(
            "the request reached the node after its deadline. Try again, and check both clocks."
        )
    settling = structs.replace(response, phase=Phase.SETTLING)
    match request.verb:
        case Verb.PREPARE_SHRINK:
            return prepare.begin(request, response, state, seen, node, sizes)
        case Verb.FINISH_SHRINK:
            _require_unplugged(sizes)
            size = structs.replace(response, cpus=len(sizes.state.actual.cpus), memory=sizes.actual[MEMORY])
            return structs.replace(state, shrink=None, accepted=sizes.state.accepted), size
        case Verb.ABORT_SHRINK if state.shrink:
            return state.expiring_shrink(), structs.replace(settling, aborted=True)
        case Verb.ABORT_SHRINK:
            return state, response
        case Verb.ACCEPT:
            lost = structs.replace(response, parts=Parts(cpus=sizes.lost.cpus), memory=sizes.lost.memory)
            return structs.replace(state, accepted=sizes.state.actual), lost
        case Verb.ONLINE:
            return state, settling
        case Verb.LEAVE_OFFLINE:
            arrived = seen.offline - sizes.state.known_parts
            left = structs.replace(state, known_parts=state.known_parts | arrived, arrived=Parts())
            return left, structs.replace(response, parts=arrived)
        case None:
            raise HotplugError("the node's hotplug is too old for this request. Upgrade it there.")


def _require_unplugged(sizes: Assessment) -> None:
    shrink = sizes.state.shrink
    if shrink is None or not shrink.ready:
        raise HotplugError("no shrink is prepared, or its deadline has passed. See `hotplug status`.")
    if left := still_plugged(sizes, shrink):
        raise HotplugError(
            f"the machine still has {' and '.join(left)} more than was prepared for. "
            "Unplug that first, or run `hotplug shrink abort`."
        )


def _dry_run(
    request: Request, response: Response, state: State, asked: State, seen: Observation, sizes: Assessment
) -> RequestPlan:
    supposed = replace(_answering(seen, asked, request, response), request=None)
    response = structs.replace(response, phase=Phase.DONE)
    if asked.shrink and request.verb is Verb.PREPARE_SHRINK:
        response = prepare.foresee(request, response, asked.shrink, seen, sizes)
        asked = structs.replace(asked, shrink=structs.replace(asked.shrink, ready=True))
        supposed = replace(supposed, holdable=True)
    supposed = replace(supposed, state=structs.replace(asked, response=None))
    return RequestPlan(_answering(seen, state, request, response), supposed=supposed)


def with_changes(seen: Observation, changes: Iterable[Change]) -> Observation:
    """The snapshot, with `changes` added to its response."""
    if not (seen.state and seen.state.response):
        return seen
    listed = (*seen.state.response.changes, *changes)[:_MOST_CHANGES]
    response = structs.replace(seen.state.response, changes=listed)
    return replace(seen, state=structs.replace(seen.state, response=response))


def conclude(seen: Observation, state: State, found: Iterable[Problem], *, settled: bool) -> State:
    """End a response that is settling. `settled` is whether this pass has nothing left to do."""
    response, request, node = state.response, seen.request, seen.own_node
    if not (response and request and node and response.phase == Phase.SETTLING):
        return state
    online = request.verb is Verb.ONLINE
    stops = (
        p.message for p in found if p.reason in ((*FAILURES, Reason.PAUSED) if online else _STOPS_AN_ABORT)
    )
    failure = next(stops, "")
    if node.paused and not online and not seen.intent.uninstalling:
        failure = f"the node is paused. The shrink ends when its {PAUSED} annotation is removed."
    if not (failure or (settled and (online or state.shrink is None))):
        return state
    if response.error:
        undone = "Everything that hotplug had changed is put back."
        stuck = f"Could not put everything back ({failure}) Run `hotplug shrink abort`."
        response = response.saying(stuck if failure else undone)
    changes = seen.applied[:_MOST_CHANGES] if online else ()
    response = structs.replace(response, phase=Phase.DONE, error=response.error or failure, changes=changes)
    return structs.replace(state, response=response)
