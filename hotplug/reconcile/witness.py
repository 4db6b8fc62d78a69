"""The witness's loop: read the volume, plan, and poke the pod until the volume agrees with the Node.

The node's loop says which Node it has seen or written, and asks whether the witness agrees with that. The
pokes run in a thread of their own, so no pass waits for one. Nothing is stored: a new daemon asks anew.
"""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from hotplug.host.clock import Clock
from hotplug.host.sysroot import HostError
from hotplug.host.witness import read_volume
from hotplug.model.errors import HotplugError
from hotplug.model.kubelet import Kubelet, ProcessId
from hotplug.model.node import Node
from hotplug.model.settings import Settings
from hotplug.model.text import without_noise
from hotplug.model.witness import NO_WITNESS, POKE, Proof, Volume, witnessed
from hotplug.planning.node.pokes import Question, plan_poke, unreadable
from hotplug.reconcile.connections import ClusterConnection


class Witness:
    """It never agrees without a volume, or in a command, which makes no pokes."""

    def __init__(self, cluster: ClusterConnection, settings: Settings, clock: Clock) -> None:
        self._cluster, self._settings, self._clock = cluster, settings, clock
        self._folder = settings.witness if settings.fence else None
        self._lock = threading.Lock()
        self._kubelet: ProcessId | None = None
        self._question: Question | None = None
        self._confirmed = ""
        self.proof: Proof | None = NO_WITNESS if settings.fence and not settings.witness else None
        """None until it is known, and with the fence off."""
        self.on_question: Callable[[], None] = lambda: None
        """Called when `reconcile` is due."""
        self.on_news: Callable[[], None] = lambda: None
        """Called when the witness has come to agree, or `proof` has changed."""

    def notice(self, kubelet: Kubelet, node: Node | None) -> None:
        """Every Node that a pass reads or writes must come here, or an old answer could pass as new."""
        if not (self._folder and node):
            return
        allocatable = witnessed(node.resources).allocatable
        with self._lock:
            question = self._question
            if question and (self._kubelet, question.allocatable) == (kubelet.process, allocatable):
                return
            self._kubelet = kubelet.process
            self._question = Question(
                id=secrets.token_hex(8), allocatable=allocatable, asked_at=self._clock.uptime()
            )
        self.on_question()

    def agrees(self, kubelet: Kubelet, node: Node | None) -> bool:
        """Whether this kubelet has shown this Node's CPU and memory since the Node came to have them."""
        self.notice(kubelet, node)
        if self._folder and node and kubelet.process and self._question:
            with suppress(HostError):  # `reconcile` reports it
                return self._question.is_confirmed_by(read_volume(self._folder))
        return False

    def reconcile(self) -> float | None:
        """Gives the seconds until it is due again, or None to wait for a new question."""
        if not (self._folder and (question := self._question)):
            return None
        try:
            volume = read_volume(self._folder)
        except HostError as error:
            self._report(unreadable(str(error)))
            return self._settings.retry_max
        plan = plan_poke(question, volume, self._clock.uptime(), self._settings)
        if plan.poke:
            self._poke(question, volume)
        if plan.proof:
            self._report(plan.proof)
        if question.is_confirmed_by(volume) and self._confirmed != question.id:
            self._confirmed = question.id
            self.on_news()
        return plan.requeue_after

    def _poke(self, question: Question, volume: Volume) -> None:
        poked = replace(question, pokes=question.pokes + 1, poked_at=self._clock.uptime(), poke_error="")
        try:
            self._cluster().annotate_pod(volume.namespace, volume.name, {POKE: poked.last_poke})
        except HotplugError as error:
            poked = replace(poked, poke_error=str(error))
        with self._lock:
            if self._question is question:
                self._question = poked

    def _report(self, proof: Proof) -> None:
        if without_noise(repr(proof)) != without_noise(repr(self.proof)):
            self.proof = proof
            self.on_news()
