"""What a command asks of the daemon, and the daemon's answer, which is part of its state."""

from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from hotplug.model.changes import Change
from hotplug.model.hold import PREFIX
from hotplug.model.idset import NONE, IdSet
from hotplug.model.machine import Parts
from hotplug.model.memory import MemoryParts
from hotplug.model.stored import Stored, decode

REQUEST = f"{PREFIX}request"
VERSION = 1
ANSWER_SECONDS = 45
"""For the daemon to take a request up. One pass can last 30 while it takes parts offline."""
_CLOCK_SKEW = 300
_Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)]
_Seconds = Annotated[float, msgspec.Meta(gt=0, lt=1e9)]


class Verb(StrEnum):
    PREPARE_SHRINK = "prepare-shrink"
    FINISH_SHRINK = "finish-shrink"
    ABORT_SHRINK = "abort-shrink"
    ACCEPT = "accept"
    ONLINE = "online"
    ONLINE_ALL = "online-all"
    LEAVE_OFFLINE = "leave-offline"


class Phase(StrEnum):
    CHECKING = "checking"
    """It waits for disruption budgets, with nothing changed yet."""
    LOWERING = "lowering"
    FITTING = "fitting"
    TIGHTENING = "tightening"
    OFFLINING = "offlining"
    SETTLING = "settling"
    """Until a pass finds nothing left to do."""
    DONE = "done"


PAST_CHOOSING = (Phase.OFFLINING, Phase.SETTLING, Phase.DONE)
"""From here on, a shrink needs neither the pods nor the parts' facts."""


class Budget(Stored, frozen=True, kw_only=True):
    """A PodDisruptionBudget, and the pods of this node that it covers."""

    name: str
    allowed: int
    pods: tuple[str, ...]


class Request(Stored, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = 0
    id: str = ""
    boot: str = ""
    deadline: float = 0
    """It is not begun after this."""
    verb: Verb | None
    """None if this version cannot read the request. Carrying out half of one could do harm."""
    dry_run: bool = False
    cpus: _Positive | None = None
    memory: _Positive | None = None
    """The nominal size to keep."""
    cpu_ids: IdSet = NONE
    slots: IdSet = NONE
    """These two name the CPUs and DIMMs that must be the ones to go."""
    evict: bool = False
    ignore_warnings: bool = msgspec.field(default=False, name="despite_doubts")
    allowed_data_loss: tuple[str, ...] | None = msgspec.field(default=None, name="may_lose")
    """The only pods to evict that would not come back whole. None allows any."""
    budgets: tuple[Budget, ...] | None = None
    """As the command saw them, for a daemon whose credentials may not."""
    offline: bool = False
    timeout: _Seconds = 300
    ttl_seconds: _Seconds = msgspec.field(default=1800, name="lasts")
    """How long the prepared shrink waits for its end."""
    resource: Literal["cpu", "memory"] | None = None
    """The only one of which `online` brings parts up."""
    force: bool = False
    """Abort even a shrink whose resize has begun its unplug."""

    def addressed(self, *, boot: str, now: float) -> "Request":
        deadline = now + ANSWER_SECONDS + _CLOCK_SKEW
        return msgspec.structs.replace(self, version=VERSION, boot=boot, deadline=deadline)

    @property
    def sent_at(self) -> float:
        return self.deadline - ANSWER_SECONDS - _CLOCK_SKEW

    @property
    def prepares_shrink(self) -> bool:
        return self.verb is Verb.PREPARE_SHRINK and not self.dry_run


class Victim(Stored, frozen=True, kw_only=True):
    """A pod that a smaller node has no room for."""

    name: str
    priority: int
    cpu: int
    memory: int
    memory_in_use: int
    loses: str = ""
    """What evicting it would destroy."""


class Response(Stored, frozen=True, kw_only=True):
    id: str
    since: float
    """The uptime at which the request was taken up."""
    phase: str
    """A Phase. It is stored as text, so that a later one does not garble the state for this version."""
    progress: tuple[str, ...] = ()
    error: str = ""
    bad_input: bool = False
    changes: tuple[Change, ...] = ()
    cpus: int | None = None
    memory: int | None = None
    """With `cpus`, the size that was prepared for or reached. After an accept, the bytes that were lost."""
    parts: Parts = Parts()
    """Those to unplug, those left offline, or the CPUs that were lost."""
    protected: IdSet = NONE
    """Reserved and pinned CPUs, which must stay."""
    deadline: float | None = None
    must_go: tuple[Victim, ...] | None = None
    evicting: str = ""
    evicted: tuple[str, ...] = ()
    aborted: bool = False
    finished: bool = False
    memory_parts: MemoryParts = MemoryParts()
    warnings: tuple[str, ...] = ()

    @property
    def done(self) -> bool:
        return self.phase == Phase.DONE

    @property
    def is_preparing(self) -> bool:
        return self.phase not in (Phase.SETTLING, Phase.DONE)

    def saying(self, line: str) -> "Response":
        said = self.progress[-1:] == (line,)
        return self if said else msgspec.structs.replace(self, progress=(*self.progress, line))


class _Header(msgspec.Struct):
    id: str
    boot: str
    deadline: float


def decode_request(text: str) -> Request | None:
    request, header = decode(text, Request), decode(text, _Header)
    if header and not (request and request.version == VERSION):
        return Request(id=header.id, boot=header.boot, deadline=header.deadline, verb=None)
    return request if header else None
