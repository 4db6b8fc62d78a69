"""What the autoscaler remembers of a node. It is on the Node, so that a new leader knows it too.

It is history only. A resize that is under way has its own record.
"""

from typing import Annotated

import msgspec

from hotplug.model.hold import PREFIX
from hotplug.model.resize import ResizeReason
from hotplug.model.state import Positive
from hotplug.model.stored import Stored, decode
from hotplug.model.text import counted, human_bytes
from hotplug.model.vm import VmSize
from hotplug.planning.resizing.options import Result

HISTORY = f"{PREFIX}autoscaler"
VERSION = 1
HOUR = 3600
_FIRST_BACKOFF, _LONGEST_BACKOFF = 60, 1800
_PAUSE = 5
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


class History(Stored, frozen=True, kw_only=True):
    version: int
    serial: int = 0
    """It rises with each write, which tells whether a watch has caught up."""
    first: Size | None = None
    """The size at which the autoscaler first met the node."""
    ended: float = 0
    """When the last resize did."""
    reason: str = ""
    """The ResizeReason for which that failed, if it did."""
    recent: tuple[float, ...] = ()
    recent_shrinks: tuple[float, ...] = ()
    """When the resizes of the last hour began, and which of them were shrinks."""
    grown_for: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    """The UIDs of pods that the node has room for, and of those that the scheduler left Pending even so."""
    failures: Annotated[int, msgspec.Meta(ge=0)] = 0
    """In a row."""
    refusals: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Shrinks in a row that the node has declined, as when its pods use more than they request."""
    shrunk: float = 0
    """When it last gave capacity back, unless it has grown since."""
    reverted_shrinks: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(default=0, name="regrets")
    """Shrinks in a row that a growth soon reversed, as for a job that runs every quarter of an hour."""
    warned: bool = False
    """An Event has said that growth cannot be undone."""

    @property
    def backoff_until(self) -> float:
        if self.failures:
            return self.ended + min(_FIRST_BACKOFF << min(self.failures - 1, 16), _LONGEST_BACKOFF)
        return self.ended + _PAUSE if self.reason in _PASSING else 0

    def idle_time(self, shrink_after: float) -> float:
        """How long the node must have been too large."""
        return shrink_after * (1 << min(self.refusals + self.reverted_shrinks, 4))

    def next(self, **changes: object) -> "History":
        return msgspec.structs.replace(self, serial=self.serial + 1, **changes)

    def growth_begun(self, start: Size, now: float, shrink_after: float) -> "History":
        reverted = self.reverted_shrinks
        if self.shrunk:
            reverted = reverted + 1 if now - self.shrunk < self.idle_time(shrink_after) else 0
        return self.next(
            first=self.first or start, recent=_with(self.recent, now), shrunk=0, reverted_shrinks=reverted
        )

    def shrink_begun(self, start: Size, now: float) -> "History":
        shrinks = _with(self.recent_shrinks, now)
        return self.next(first=self.first or start, recent=_with(self.recent, now), recent_shrinks=shrinks)

    def after(self, result: Result, *, grows: bool, began: float, now: float) -> "History":
        """Once a resize has ended with that result."""
        ended = self.next(ended=now, reason=result.reason or "")
        if result.reason in _PASSING and not result.unplug_unfinished:
            recent, shrinks = (
                tuple(at for at in each if at != began) for each in (self.recent, self.recent_shrinks)
            )
            return msgspec.structs.replace(
                ended, recent=recent, recent_shrinks=shrinks, failures=0, grown_for=()
            )
        declined = not grows and result.status == "refused" and result.reason is ResizeReason.REFUSED
        if result.status in ("failed", "refused") and not declined:
            return msgspec.structs.replace(ended, failures=self.failures + 1, grown_for=())
        refusals = self.refusals + 1 if declined else 0
        shrunk = now if result.status == "resized" and not grows else self.shrunk
        return msgspec.structs.replace(ended, failures=0, refusals=refusals, shrunk=shrunk)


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
