"""A thread that makes one kind of pass whenever it is due."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

_NEVER = float("inf")
_LONGEST_BURST = 1.0
_LULL_IN_QUIETS = 0.05


@dataclass(slots=True)
class _Burst:
    began: float
    ends: float = _NEVER
    lull: float = _NEVER


class Worker:
    """`work` returns the seconds until it wants to run again, or None to wait for a wake.

    `rehearse` puts the wait for quiet to use: it is called when events pause, and must change nothing.
    """

    def __init__(
        self, name: str, work: Callable[[], float | None], *, rehearse: Callable[[], None] | None = None
    ) -> None:
        self._work = work
        self._rehearse = rehearse
        self._changed = threading.Condition()
        self._timer = 0.0
        self._burst: _Burst | None = None
        self._stopped = False
        self._busy_since: float | None = None
        self.rehearsed = False
        """Whether a rehearsal has begun since the last wake of any kind, and so is still good."""
        self.woken_at = time.monotonic()
        """When the first event behind the present pass arrived."""
        self.thread = threading.Thread(target=self._loop, name=name, daemon=True)

    def wake(self, after: float = 0) -> None:
        with self._changed:
            self.rehearsed = False
            due = time.monotonic() + after
            if due < self._timer:
                self._timer = due
                self._changed.notify()

    def wake_when_quiet(self, quiet: float, *, rehearse: bool = False) -> None:
        """Run once events have stopped for `quiet` seconds, or have gone on for too long. Timers wait too."""
        with self._changed:
            self.rehearsed = False
            now, was = time.monotonic(), self._next() if self._burst else _NEVER
            burst = self._burst = self._burst or _Burst(now)
            burst.ends = min(now + quiet, burst.began + _LONGEST_BURST)
            if rehearse and self._rehearse:
                burst.lull = now + quiet * _LULL_IN_QUIETS
            if self._next() < was:
                self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def is_due(self) -> bool:
        with self._changed:
            return self._stopped or self._due() <= time.monotonic()

    def beat(self) -> None:
        """A long pass is still making progress."""
        self._busy_since = time.monotonic()

    def is_stuck(self, patience: float) -> bool:
        since = self._busy_since
        return not self.thread.is_alive() or (since is not None and time.monotonic() - since > patience)

    def _due(self) -> float:
        return self._burst.ends if self._burst else self._timer

    def _next(self) -> float:
        return min(self._burst.lull, self._burst.ends) if self._burst else self._timer

    def _loop(self) -> None:
        while step := self._await_step():
            self.beat()
            again = step()
            self._busy_since = None
            if again is not None:
                self.wake(again)

    def _await_step(self) -> Callable[[], float | None] | None:
        with self._changed:
            while not self._stopped and (wait := self._next() - time.monotonic()) > 0:
                self._changed.wait(None if wait == _NEVER else wait)
            if self._stopped:
                return None
            now, burst = time.monotonic(), self._burst
            if burst and now < burst.ends:
                burst.lull, self.rehearsed = _NEVER, True
                return self._rehearse
            self.woken_at = burst.began if burst else now
            self._timer, self._burst = _NEVER, None
            return self._work
