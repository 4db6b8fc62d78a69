"""Ask again and again whether a hot-add would reach the scheduler. No event says that a policy has gone."""

import random
from collections.abc import Callable

from msgspec import structs

from hotplug.cluster.worker import Worker
from hotplug.daemon.metrics import Metrics
from hotplug.model.settings import Settings
from hotplug.model.state import ResizeCapabilities
from hotplug.model.text import without_noise
from hotplug.planning.snapshot import NodeSnapshot

Examination = tuple[ResizeCapabilities, bool]
"""What `doctor`'s checks found, and whether they could read the Node."""
Work = Callable[[], float | None]


def _gist(readiness: ResizeCapabilities) -> ResizeCapabilities:
    """Its messages may quote an error, and a new time in that is no reason to write the Node."""
    verdict = readiness.verdict
    quiet = structs.replace(verdict, message=without_noise(verdict.message), cure=without_noise(verdict.cure))
    proof = readiness.proof and structs.replace(
        readiness.proof, message=without_noise(readiness.proof.message)
    )
    return structs.replace(readiness, verdict=quiet, proof=proof)


class ReadinessLoop:
    def __init__(
        self,
        examine: Callable[[], Examination],
        guarded: Callable[[str, Work], float | None],
        changed: Callable[[], None],
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._examine, self._changed, self._metrics, self._settings = examine, changed, metrics, settings
        self._inputs: object = None
        self.worker = Worker("readiness", lambda: guarded("readiness", self._check))
        self.last: ResizeCapabilities | None = None
        """For the Node."""

    def notice(self, snapshot: NodeSnapshot) -> None:
        """Look again early, when a pass has seen something that the verdict depends on."""
        node = snapshot.own_node
        inputs: tuple[object, ...] = (
            snapshot.kubelet.process,
            snapshot.cap,
            node and (node.paused, node.pending_reason),
        )
        inputs += (state.actual, state.known_parts, state.offline) if (state := snapshot.state) else ()
        if inputs != self._inputs:
            self._inputs = inputs
            self.worker.wake(self._settings.tick)

    def _check(self) -> float:
        readiness, saw_node = self._examine()
        self._metrics.show_readiness(readiness)
        # That the API server was away would be untrue by the time that it could be written there.
        if saw_node and (self.last is None or _gist(readiness) != _gist(self.last)):
            self.last = readiness
            self._changed()
        return self._settings.verdict_interval * random.uniform(0.8, 1)
