"""When to poke the witness, when to read it again, and whether it can be trusted. Times are in seconds."""

from dataclasses import dataclass

from hotplug.model.machine import ResourceList
from hotplug.model.resources import describe
from hotplug.model.settings import Settings
from hotplug.model.witness import Proof, ProofReason, Volume

_PROMPT_POKES = 3
"""The pod and the Node reach the kubelet by two watches, so the first answers may be a moment too early."""
_SHORTEST_LOOK_IN_TICKS, _ANSWER_IN_TICKS = 0.01, 2
_LONGEST_LOOK, _LONGEST_PAUSE = 10, 300
_TRUSTED = Proof(
    by="witness", reason=ProofReason.AGREES, message="The pod's volume shows the kubelet's copy of the Node."
)


@dataclass(frozen=True, kw_only=True, slots=True)
class Question:
    """Does the kubelet's copy have these figures? It is asked anew when they or the kubelet change."""

    id: str
    allocatable: ResourceList
    asked_at: float
    pokes: int = 0
    poked_at: float = 0
    poke_error: str = ""

    @property
    def last_poke(self) -> str:
        return f"{self.id}-{self.pokes}"

    def is_answered_by(self, volume: Volume) -> bool:
        """Whether the kubelet has written the volume since the question was asked."""
        return volume.poke.startswith(f"{self.id}-")

    def is_confirmed_by(self, volume: Volume) -> bool:
        return self.is_answered_by(volume) and volume.allocatable == self.allocatable


@dataclass(frozen=True, kw_only=True, slots=True)
class PokePlan:
    poke: bool = False
    proof: Proof | None = None
    """None while it is too early to tell, so that an ordinary raise changes no report."""
    requeue_after: float | None = None


def plan_poke(question: Question, volume: Volume, now: float, settings: Settings) -> PokePlan:
    if question.is_confirmed_by(volume):
        return PokePlan(proof=_TRUSTED)
    age, waited = now - question.asked_at, now - question.poked_at
    # Each poke is a write to etcd, so a witness that never agrees is poked less and less often.
    pause = 0 if question.pokes < _PROMPT_POKES else min(age / 4, _LONGEST_PAUSE)
    if volume.poke != question.last_poke:
        pause = max(pause, _ANSWER_IN_TICKS * settings.tick)
    poke = not question.pokes or waited >= pause
    look = max(_SHORTEST_LOOK_IN_TICKS * settings.tick, 0 if poke else min(waited / 10, _LONGEST_LOOK))
    proof = _distrust(question, volume) if age >= settings.pending_after else None
    return PokePlan(poke=poke, proof=proof, requeue_after=look)


def unreadable(cause: str) -> Proof:
    return Proof(by="marker", reason=ProofReason.UNREADABLE, message=f"The witness cannot be read: {cause}")


def _distrust(question: Question, volume: Volume) -> Proof:
    if question.poke_error:
        reason, message = ProofReason.POKE_FAILED, f"The pod cannot annotate itself: {question.poke_error}"
    elif not question.is_answered_by(volume):
        reason = ProofReason.NOT_REFRESHED
        message = "The kubelet does not rewrite the pod's volume. Check that it and the runtime are running."
    else:
        reason = ProofReason.DISAGREES
        differences = (
            f"{describe(name, volume.allocatable[name])} where the Node has {describe(name, count)}"
            for name, count in question.allocatable.items()
            if volume.allocatable[name] != count
        )
        message = (
            f"The pod's volume shows {', and '.join(differences)}. Either the kubelet's watch is late, or "
            "something has given the pod's init container a limit."
        )
    return Proof(by="marker", reason=reason, message=message)
