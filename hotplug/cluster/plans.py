"""Ask a node's daemon for a plan, through its Node, and leave nothing behind."""

from contextlib import suppress
from functools import partial

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.host.clock import Clock
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node, NodePatch
from hotplug.model.plan_request import PLAN, PLAN_REQUEST, PlanAnswer, PlanRequest, id_of
from hotplug.model.preview import Preview
from hotplug.model.stored import decode, encode

_PATIENCE = 60
_TIME_TO_READ = 3
"""Another command's answer is left for so long. After that, the command is taken for dead."""


def ask_for_plan(cluster: Cluster, request: PlanRequest, clock: Clock) -> Preview:
    text = encode(request)
    try:
        return _await_answer(cluster, request.id, text, clock).preview()
    finally:
        with suppress(HotplugError):  # the daemon removes what is left
            cluster.update(partial(replacing, text, None))


def replacing(old: str | None, new: str | None, node: Node) -> NodePatch:
    """Put one question, or none, in the place of another and of its answer, if that one still stands."""
    if node.annotations.get(PLAN_REQUEST) != old:
        return NodePatch()
    wanted = {PLAN_REQUEST: new, PLAN: None}
    return NodePatch(annotations={k: v for k, v in wanted.items() if node.annotations.get(k) != v})


def _await_answer(cluster: Cluster, request_id: str, text: str, clock: Clock) -> PlanAnswer:
    began, trouble = clock.uptime(), ""
    answered_at: dict[str, float] = {}
    while (waited := clock.uptime() - began) < _PATIENCE:
        try:
            annotations = cluster.fetch_node().annotations
            answer, standing = decode(annotations.get(PLAN, ""), PlanAnswer), annotations.get(PLAN_REQUEST)
            if answer and answer.id == request_id:
                return answer
            standing_id = id_of(standing or "")
            if answer and answer.id == standing_id:
                answered_at.setdefault(answer.id, waited)
            if standing_id is None or waited - answered_at.get(standing_id, waited) > _TIME_TO_READ:
                cluster.update(partial(replacing, standing, text))
            trouble = ""
        except ApiError as error:
            if error.status == 403:
                cure = "To ask its daemon, you need the right to list nodes and to patch nodes/status."
                raise ApiError(f"{error} {cure}", status=403) from None
            if error.status in (400, 401, 404, 422):
                raise
            trouble = str(error)
        clock.sleep(min(0.05 + waited / 10, 1))
    name = cluster.node_name
    raise HotplugError(trouble or f"hotplug on {name} does not answer. See `hotplug doctor {name}`.")
