"""What the autoscaler keeps about a node. It is on the Node, so that a new leader carries on."""

from typing import Annotated

import msgspec

from hotplug.model.hold import PREFIX
from hotplug.model.state import Count, Positive
from hotplug.model.stored import Stored, decode
from hotplug.model.text import counted, human_bytes

RECORD = f"{PREFIX}autoscaler"
VERSION = 1
HOUR = 3600
_FIRST_BENCH, _LONGEST_BENCH = 60, 1800


class Size(Stored, frozen=True):
    """A machine's, as its hypervisor counts."""

    cpus: Positive
    memory: Positive

    def __str__(self) -> str:
        return f"{counted(self.cpus, 'CPU')} and {human_bytes(self.memory)}"


class Attempt(Stored, frozen=True, kw_only=True):
    """A resize that is under way. It is stored before the hypervisor is asked."""

    start: Size
    to: Size
    since: float
    cpu: Count
    memory: Count
    """These two are what the Node offers to pods at the larger of the two sizes."""

    @property
    def grows(self) -> bool:
        return self.to.cpus > self.start.cpus or self.to.memory > self.start.memory


class Record(Stored, frozen=True, kw_only=True):
    version: int
    serial: int = 0
    """It rises with each write, which tells whether a watch has caught up."""
    first: Size | None = None
    """The size at which the autoscaler first met the node."""
    attempt: Attempt | None = None
    ended: float = 0
    """When the last attempt did."""
    recent: tuple[float, ...] = ()
    """When those of the last hour began."""
    grown_for: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    """The UIDs of pods that the node has room for, and of those that the scheduler left Pending even so."""
    failures: Annotated[int, msgspec.Meta(ge=0)] = 0
    """In a row."""
    refusals: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Shrinks in a row that the node has declined, as when its pods use more than they request."""
    shrunk: float = 0
    """When it last gave capacity back, unless it has grown since."""
    regrets: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Shrinks in a row that a growth soon reversed, as for a job that runs every quarter of an hour."""
    warned: bool = False
    """An Event has said that growth cannot be undone."""

    @property
    def benched_until(self) -> float:
        if not self.failures:
            return 0
        return self.ended + min(_FIRST_BENCH << min(self.failures - 1, 16), _LONGEST_BENCH)

    def idle_time(self, shrink_after: float) -> float:
        """How long the node must have been too large."""
        return shrink_after * (1 << min(self.refusals + self.regrets, 4))

    def growing(self, now: float, shrink_after: float) -> "Record":
        if not self.shrunk:
            return self
        regrets = self.regrets + 1 if now - self.shrunk < self.idle_time(shrink_after) else 0
        return msgspec.structs.replace(self, shrunk=0, regrets=regrets)

    def next(self, **changes: object) -> "Record":
        return msgspec.structs.replace(self, serial=self.serial + 1, **changes)

    def begun(self, attempt: Attempt, pods: tuple[str, ...] = ()) -> "Record":
        recent = (*(at for at in self.recent if at > attempt.since - HOUR), attempt.since)
        grown_for = tuple(dict.fromkeys(self.grown_for + pods))
        return self.next(
            attempt=attempt, first=self.first or attempt.start, recent=recent, grown_for=grown_for
        )

    def after(self, status: str, *, grows: bool, now: float) -> "Record":
        """Once the attempt has ended with that status of a resize."""
        if status == "unfinished":  # the attempt stays, to be picked up after the bench
            return self.next(ended=now, failures=self.failures + 1)
        if status == "failed" or (grows and status == "refused"):
            return self.next(attempt=None, ended=now, failures=self.failures + 1, grown_for=())
        refusals = self.refusals + 1 if status == "refused" else 0
        shrunk = now if status == "resized" and not grows else self.shrunk
        return self.next(attempt=None, ended=now, failures=0, refusals=refusals, shrunk=shrunk)


NO_RECORD = Record(version=VERSION)


class _Versioned(msgspec.Struct):
    version: int


def decode_record(text: str) -> Record:
    """A garbled one reads as none. Raises ValueError for that of a newer release."""
    header = decode(text, _Versioned)
    if header and header.version > VERSION:
        raise ValueError(
            f"{RECORD} is in format {header.version}, from a newer hotplug. "
            "Upgrade the autoscaler, or remove that annotation."
        )
    return decode(text, Record) or NO_RECORD
