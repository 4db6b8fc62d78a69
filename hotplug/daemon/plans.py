"""Answer `hotplug plan` from afar: with the chart, nobody is on the node to run it.

This has a worker of its own, so a slow plan holds up neither loop, and the loops never see the question. Its
only write is the answer. A command removes both annotations as it ends; those of a killed one go here.
"""

from collections.abc import Callable
from functools import partial

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.cluster.plans import replacing
from hotplug.host.clock import Clock
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node, NodePatch
from hotplug.model.plan_request import PLAN, PLAN_REQUEST, PlanAnswer, PlanRequest, decode_plan_request, id_of
from hotplug.model.preview import Preview
from hotplug.model.stored import encode
from hotplug.reconcile.connections import ClusterConnection

_KEPT_FOR = 60
Planner = Callable[[PlanRequest], Preview]


class PlanResponder:
    def __init__(self, cluster: ClusterConnection, planner: Planner, clock: Clock) -> None:
        self._cluster, self._planner, self._clock = cluster, planner, clock
        self._answered: str | None = None
        self._expires_at = 0.0

    def respond(self) -> float | None:
        """The seconds until it must look again, if a change of the Node does not come first."""
        watched = self._cluster.last
        node = watched.cached_node() if watched else None
        if not (watched and node and node.annotations.keys() & {PLAN_REQUEST, PLAN}):
            return None
        # A read through the loops' own copy could overtake their watch, which would then not wake them.
        cluster, question = Cluster(watched.api, watched.node_name), node.annotations.get(PLAN_REQUEST)
        if question is not None and question != self._answered:
            if (request_id := id_of(question)) is not None:
                self._answer(cluster, question, request_id)
            self._answered, self._expires_at = question, self._clock.uptime() + _KEPT_FOR
        if question is not None and (left := self._expires_at - self._clock.uptime()) > 0:
            return left
        cluster.update(partial(replacing, question, None))
        return None

    def _answer(self, cluster: Cluster, question: str, request_id: str) -> None:
        try:
            answer = PlanAnswer.of(request_id, self._planner(decode_plan_request(question)))
        except HotplugError as error:
            answer = PlanAnswer.of_error(request_id, error)
        try:
            cluster.update(partial(_answering, question, answer))
        except ApiError as error:
            if error.status != 422:
                raise
            full = HotplugError(
                "the Node's annotations have no room for the plan. Run it on the node itself."
            )
            cluster.update(partial(_answering, question, PlanAnswer.of_error(request_id, full)))


def _answering(question: str, answer: PlanAnswer, node: Node) -> NodePatch:
    still_asked = node.annotations.get(PLAN_REQUEST) == question
    return NodePatch(annotations={PLAN: encode(answer)} if still_asked else {})
