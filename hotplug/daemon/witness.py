"""The thread that pokes the witness, and what the daemon says about its proof."""

from collections.abc import Callable

import structlog
from msgspec import structs

from hotplug.cluster.worker import Worker
from hotplug.daemon.metrics import Metrics
from hotplug.daemon.readiness import Work
from hotplug.model.state import ResizeCapabilities
from hotplug.model.witness import Proof
from hotplug.reconcile.witness import Witness

log = structlog.get_logger()


class WitnessLoop:
    def __init__(
        self,
        witness: Witness,
        guarded: Callable[[str, Work], float | None],
        changed: Callable[[], None],
        metrics: Metrics,
        *,
        dry_run: bool,
    ) -> None:
        self._witness, self._metrics = witness, metrics
        self._shown: Proof | None = None
        self.worker = Worker("witness", lambda: None if dry_run else guarded("witness", self._check))
        witness.on_question, witness.on_news = self.worker.wake, changed

    def with_proof(self, readiness: ResizeCapabilities | None) -> ResizeCapabilities | None:
        return readiness and structs.replace(readiness, proof=self._witness.proof)

    def _check(self) -> float | None:
        again = self._witness.reconcile()
        if (proof := self._witness.proof) and proof != self._shown:
            self._shown = proof
            self._metrics.show_proof(proof)
            log.info("proof", by=proof.by, reason=str(proof.reason), message=proof.message)
        return again
