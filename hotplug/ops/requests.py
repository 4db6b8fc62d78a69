"""Requests from a command that may be on the node itself, where it makes the passes if no daemon runs."""

from contextlib import AbstractContextManager, nullcontext

from hotplug.cluster.client import Cluster
from hotplug.cluster.requests import Answer, RemoteRequests
from hotplug.host.clock import Clock
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node
from hotplug.model.request import Request, Verb
from hotplug.model.settings import Settings
from hotplug.planning.snapshot import Intent
from hotplug.reconcile.once import OneShot


class RequestClient(RemoteRequests):
    """`local` is None away from the node."""

    def __init__(self, cluster: Cluster, local: OneShot | None, settings: Settings, clock: Clock) -> None:
        super().__init__(cluster, settings, clock)
        self._local = local

    @property
    def is_remote(self) -> bool:
        return self._local is None

    @property
    def unattended(self) -> bool:
        return self._local is not None and not self._local.daemon_runs()

    def _answer_without_writing(self, request: Request) -> Answer | None:
        """A dry run or a refusal, which on the node itself needs no write."""
        if not self._local:
            return None
        outcome = self._local.machine.preview(Intent(request=request)).checked()
        node, response = outcome.snapshot.own_node, outcome.plan.sizes.state.response
        if node is None:
            raise HotplugError(
                "the running kubelet has not written its Node yet. Try again once it is Ready."
            )
        final = response and response.done and (request.dry_run or response.error)
        return Answer(node, response) if response and final else None

    def _exclusive(self, request: Request) -> AbstractContextManager[None]:
        alone = request.verb is not Verb.ABORT_SHRINK
        return self._local.request_lock() if self._local and alone else nullcontext()

    def _look(self, request: Request, *, patient: bool) -> Node | None:
        if self._local and self.unattended:
            return self._local.run_node(answers=request.id).checked().snapshot.node
        return super()._look(request, patient=patient)
