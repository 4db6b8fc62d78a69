"""What the autoscaler remembers of a node. It is on the Node, so that a new leader knows it too.

No decision rests on the assignment or the desired size that are stored here: they are for `status`.
A resize has its own record.
"""

from typing import Annotated

import msgspec

from hotplug.model.resize import ResizeReason
from hotplug.model.state import Count, Positive
from hotplug.model.stored import Seconds, Stored, decode
from hotplug.model.text import counted, human_bytes
from hotplug.model.usage import HISTORY, UsageWatch
from hotplug.model.vm import VmSize
from hotplug.planning.resizing.options import Result

VERSION = 1
HOUR = 3600
_FIRST_BACKOFF, _LONGEST_BACKOFF = 60, 1800
_PAUSE, _LONGEST_URGENT_BACKOFF = 5, 60
_PASSING = (
    ResizeReason.NO_DAEMON,
    ResizeReason.DAEMON_STARTING,
    ResizeReason.DAEMON_SILENT,
    ResizeReason.PAUSED,
    ResizeReason.NOT_READY,
    ResizeReason.BUSY,
    ResizeReason.HOST_FULL,
    ResizeReason.RECORD_LOST,
    ResizeReason.API_FAILED,
)
"""After one of these the node waits only for a moment, as the next snapshot shows whether it still holds."""


class Size(Stored, frozen=True):
    """A machine's, as its hypervisor counts."""

    cpus: Positive
    memory: Positive

    def __str__(self) -> str:
        return f"{counted(self.cpus, 'CPU')} and {human_bytes(self.memory)}"

    @classmethod
    def of(cls, size: VmSize) -> "Size":
        return cls(size.cpus, size.memory_bytes)


class Goal(Stored, frozen=True):
    """The desired amount of one resource, as the hypervisor counts."""

    amount: Count
    demand: str
    """The name of the demand that has decided it."""
    shrink_at: Seconds | None = None
    """When the machine will fall to it, if nothing changes."""

    def is_due(self, now: float) -> bool:
        return self.shrink_at is not None and self.shrink_at <= now


class Desired(Stored, frozen=True, kw_only=True):
    cpus: Goal
    memory: Goal
    blocked: str = ""
    """Why the machine does not get that size. It completes the words "The node is"."""


class Assignment(Stored, frozen=True, kw_only=True):
    """What is asked of the node, for `status`. A schedule that is in force has raised the minimums."""

    pools: tuple[str, ...] = ()
    min_cpus: Count | None = None
    max_cpus: Count | None = None
    min_memory: Count | None = None
    max_memory: Count | None = None
    spare_cpu: Count = 0
    spare_memory: Count = 0
    left_alone: str = ""
    """Why it has no desired size, or does not get that."""


class Pace(Stored, frozen=True, kw_only=True):
    """How the last shrinks of one resource have fared."""

    asked: bool = False
    """One is under way."""
    refusals: Count = 0
    """Those in a row that the node has declined."""
    shrunk: Seconds = 0
    """When the last was made, unless the resource has grown since."""
    reverted_shrinks: Count = 0
    """Those in a row that a growth soon reversed, as for a job that runs every quarter of an hour."""

    def idle_time(self, shrink_after: float) -> float:
        """How long the node must have had too much of it."""
        return shrink_after * (1 << min(self.refusals + self.reverted_shrinks, 4))

    def grown(self, now: float, shrink_after: float) -> "Pace":
        if not self.shrunk:
            return Pace(reverted_shrinks=self.reverted_shrinks)
        is_soon = now - self.shrunk < self.idle_time(shrink_after)
        return Pace(reverted_shrinks=self.reverted_shrinks + 1 if is_soon else 0)

    def after(self, result: Result, now: float) -> "Pace":
        if not self.asked:
            return self
        if result.status == "resized":
            return Pace(shrunk=now, reverted_shrinks=self.reverted_shrinks)
        return msgspec.structs.replace(self, asked=False, refusals=self.refusals + _was_declined(result))


def _was_declined(result: Result) -> bool:
    return result.status == "refused" and result.reason is ResizeReason.REFUSED


class History(Stored, frozen=True, kw_only=True):
    version: int
    serial: int = 0
    """It rises with each write, which tells whether a watch has caught up."""
    first: Size | None = None
    """The size at which the autoscaler first met the node."""
    ended: float = 0
    ended_shrink: bool = False
    """When the last resize did, and whether that was a shrink."""
    reason: str = ""
    """The ResizeReason for which that failed, if it did."""
    cause: str = ""
    """The same in words."""
    recent: tuple[float, ...] = ()
    recent_shrinks: tuple[float, ...] = ()
    """When the resizes of the last hour began, and which of them were shrinks."""
    grown_for: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    """The UIDs of pods that the node has room for, and of those that the scheduler left Pending even so."""
    failures: Annotated[int, msgspec.Meta(ge=0)] = 0
    """In a row. A growth that fails after a shrink begins the count again."""
    cpus: Pace = Pace()
    memory: Pace = Pace()
    warned: bool = False
    """An Event has said that growth cannot be undone."""
    cannot_grow: str = ""
    """An Event has given this as the reason why the node gets no more memory for its use."""
    assignment: Assignment | None = None
    desired: Desired | None = None
    watch: UsageWatch | None = None
    """The daemon reads this."""

    @property
    def backoff_until(self) -> float:
        if self.failures:
            return self.ended + min(_FIRST_BACKOFF << min(self.failures - 1, 16), _LONGEST_BACKOFF)
        return self.ended + _PAUSE if self.reason in _PASSING else 0

    @property
    def growth_backoff_until(self) -> float:
        """A failed shrink says little of a growth."""
        return 0 if self.failures and self.ended_shrink else self.backoff_until

    @property
    def urgent_backoff_until(self) -> float:
        """Running pods cannot wait for minutes."""
        pause = min(_PAUSE << min(self.failures, 16) >> 1, _LONGEST_URGENT_BACKOFF)
        return min(self.growth_backoff_until, self.ended + pause)

    def next(self, **changes: object) -> "History":
        return msgspec.structs.replace(self, serial=self.serial + 1, **changes)

    def growth_begun(self, start: Size, to: Size, now: float, shrink_after: float) -> "History":
        return self.next(
            first=self.first or start,
            recent=_with(self.recent, now),
            cpus=self.cpus.grown(now, shrink_after) if to.cpus > start.cpus else self.cpus,
            memory=self.memory.grown(now, shrink_after) if to.memory > start.memory else self.memory,
        )

    def donation_begun(self, start: Size, now: float) -> "History":
        """The node may soon need that memory back, which is no reason to wait longer the next time."""
        shrinks = _with(self.recent_shrinks, now)
        return self.next(first=self.first or start, recent=_with(self.recent, now), recent_shrinks=shrinks)

    def shrink_begun(self, start: Size, to: Size, now: float) -> "History":
        return msgspec.structs.replace(
            self.donation_begun(start, now),
            cpus=msgspec.structs.replace(self.cpus, asked=to.cpus < start.cpus),
            memory=msgspec.structs.replace(self.memory, asked=to.memory < start.memory),
        )

    def after(self, result: Result, *, grows: bool, urgent: bool, began: float, now: float) -> "History":
        """Once a resize has ended with that result."""
        ended = self.next(ended=now, ended_shrink=not grows, reason=result.reason or "", cause=result.cause)
        if not grows:
            paces = {"cpus": self.cpus.after(result, now), "memory": self.memory.after(result, now)}
            ended = msgspec.structs.replace(ended, **paces)
        is_passing = result.reason in _PASSING and not result.unplug_unfinished
        has_failed = result.status in ("failed", "refused") and (grows or not _was_declined(result))
        # Growth for use is retried so often that two failing nodes would use up the cluster's hourly limit.
        if is_passing or (has_failed and urgent):
            recent, shrinks = (
                tuple(at for at in each if at != began) for each in (self.recent, self.recent_shrinks)
            )
            ended = msgspec.structs.replace(ended, recent=recent, recent_shrinks=shrinks)
        if is_passing:
            return msgspec.structs.replace(ended, failures=0, grown_for=())
        if has_failed:
            earlier = 0 if grows and self.ended_shrink else self.failures
            return msgspec.structs.replace(ended, failures=earlier + 1, grown_for=())
        return msgspec.structs.replace(ended, failures=0)


def _with(times: tuple[float, ...], now: float) -> tuple[float, ...]:
    return (*(at for at in times if at > now - HOUR), now)


NO_HISTORY = History(version=VERSION)


class _Versioned(msgspec.Struct):
    version: int


def decode_history(text: str) -> History:
    """A garbled one reads as none. Raises ValueError for that of a newer release."""
    header = decode(text, _Versioned)
    if header and header.version > VERSION:
        raise ValueError(
            f"{HISTORY} is in format {header.version}, from a newer hotplug. "
            "Upgrade the autoscaler, or remove that annotation."
        )
    return decode(text, History) or NO_HISTORY
