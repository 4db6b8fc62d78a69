"""Which pods are starting. There is no counter: each answer is worked out afresh from what is running."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec


class Place(msgspec.Struct, frozen=True):
    pod: str
    """namespace/name, which is all that the kubelet says of a ticket's holder."""
    container: str


@dataclass(frozen=True, slots=True)
class Run:
    """One life of a container."""

    id: str
    place: Place
    started: float


@dataclass(frozen=True, kw_only=True, slots=True)
class PodReport:
    """What the API server says of a pod."""

    label: str
    marks: frozenset[tuple[str, str]] = frozenset()
    """(resource, container), for app containers and sidecars."""
    init_marks: frozenset[str] = frozenset()
    """Resources that a plain init container asks for."""
    ready: frozenset[str] = frozenset()
    """Container IDs, while the whole pod is Ready. Ready alone may date from before a crash or a reboot."""
    exited: tuple[Run, ...] = ()
    terminating: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Sight:
    """The node at one moment, for one slot resource."""

    now: float
    cpus: int
    tickets: Mapping[str, Place] = field(default_factory=dict)
    running: tuple[Run, ...] = ()
    """Only the containers that hold a ticket."""
    pods: Mapping[str, PodReport] | None = None
    """The unfinished ones. None while the API server has not answered."""

    def report(self, pod: str) -> PodReport:
        return (self.pods or {}).get(pod) or PodReport(label=pod)

    def lives(self, place: Place) -> list[Run]:
        return [run for run in (*self.running, *self.report(place.pod).exited) if run.place == place]


class Grant(msgspec.Struct, frozen=True):
    """Leave to start. It holds the slot for the moment until the container can be seen."""

    place: Place
    at: float
    earlier: frozenset[str]
    reported: bool = False
    """Whether the API server has shown the pod. If so, its absence means that it has ended."""


class Notes(msgspec.Struct, frozen=True):
    """The two things that cannot be seen. Losing them costs a moment's excess or a longer wait, no more."""

    grants: tuple[Grant, ...] = ()
    been_ready: frozenset[str] = frozenset()
    """A container that fails its probe later on is not starting again."""


def revise(notes: Notes, sight: Sight, *, deadline: float) -> Notes:
    listed = {place.pod for place in sight.tickets.values()}

    def pending(grant: Grant) -> bool:
        pod = grant.place.pod
        # A kubelet that has just started lists only some of its pods, and some kubelets list finished ones.
        gone = sight.pods is not None and pod not in sight.pods and (grant.reported or pod not in listed)
        used = any(
            run.id not in grant.earlier and run.started >= math.floor(grant.at)  # the API has whole seconds
            for run in sight.lives(grant.place)
        )
        return not (gone or used or _late(grant.at, sight, deadline))

    return Notes(
        grants=tuple(_noting_report(grant, sight) for grant in notes.grants if pending(grant)),
        been_ready=frozenset(
            run.id
            for run in sight.running
            if run.id in notes.been_ready or run.id in sight.report(run.place.pod).ready
        ),
    )


def starting(notes: Notes, sight: Sight, *, deadline: float) -> frozenset[str]:
    """The pods that hold a slot, given revised notes."""
    return frozenset(grant.place.pod for grant in notes.grants) | {
        run.place.pod
        for run in sight.running
        if run.id not in notes.been_ready and not _late(run.started, sight, deadline)
    }


def with_grant(notes: Notes, sight: Sight, place: Place) -> Notes:
    """Asking again does not put the deadline off."""
    if any(grant.place == place for grant in notes.grants):
        return notes
    grant = Grant(place, sight.now, frozenset(run.id for run in sight.lives(place)))
    return Notes((*notes.grants, _noting_report(grant, sight)), notes.been_ready)


def _noting_report(grant: Grant, sight: Sight) -> Grant:
    return msgspec.structs.replace(grant, reported=grant.reported or grant.place.pod in (sight.pods or {}))


def _late(since: float, sight: Sight, deadline: float) -> bool:
    return abs(sight.now - since) >= deadline  # a clock that is set back must not jam the queue
