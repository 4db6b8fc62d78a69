"""A thread that makes one kind of pass whenever it is due."""

import threading
import time
from collections.abc import Callable

_NEVER = float("inf")
_LONGEST_BURST = 1.0
EARLY_PASSES_IN_A_BURST = 8
"""Enough for a few CPUs or blocks, at two events each. In a storm, more would only burn CPU."""


class Worker:
    """`work` returns the seconds until it wants to run again, or None to wait for a wake."""

    def __init__(self, name: str, work: Callable[[], float | None]) -> None:
        self._work = work
        self._changed = threading.Condition()
        self._timer = 0.0
        self._burst: tuple[float, float] | None = None
        self._start_early = False
        self._early_passes = 0
        self._stopped = False
        self._busy_since: float | None = None
        self.early = False
        """The present pass has begun within a burst, and must `await_quiet` before it changes anything."""
        self.disturbed = False
        """There has been a wake since the present pass began."""
        self.woken_at = time.monotonic()
        """When the first event behind the present pass arrived."""
        self.thread = threading.Thread(target=self._loop, name=name, daemon=True)

    def wake(self, after: float = 0) -> None:
        with self._changed:
            self._disturb()
            due = time.monotonic() + after
            if due < self._timer:
                self._timer = due
                self._changed.notify()

    def wake_when_quiet(self, quiet: float, *, early: bool = False) -> None:
        """Run once events have stopped for `quiet` seconds, or have gone on for too long. Timers wait too.

        `early` begins a pass at once as well, a few times in a burst. Unless one of those sees the burst out,
        the usual one follows.
        """
        with self._changed:
            self._disturb()
            now, was = time.monotonic(), self._burst
            self._burst = (was[0] if was else now, now + quiet)
            early = early and self._early_passes < EARLY_PASSES_IN_A_BURST
            self._start_early |= early
            if was is None or early:
                self._changed.notify()

    def await_quiet(self) -> bool:
        """False as soon as the pass is disturbed. True at the burst's end: no other pass will follow."""
        with self._changed:
            while not self.disturbed and (wait := self._due() - time.monotonic()) > 0:
                self._changed.wait(wait)
            if not self.disturbed:
                self._take_wakes()
            return not self.disturbed

    def _disturb(self) -> None:
        if self.early and not self.disturbed:
            self._changed.notify()
        self.disturbed = True

    def _take_wakes(self) -> None:
        self.woken_at = self._burst[0] if self._burst else time.monotonic()
        self._timer, self._burst, self._early_passes = _NEVER, None, 0

    def stop(self) -> None:
        with self._changed:
            self._disturb()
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
        return min(self._burst[1], self._burst[0] + _LONGEST_BURST) if self._burst else self._timer

    def _loop(self) -> None:
        while True:
            with self._changed:
                while (wait := self._due() - time.monotonic()) > 0 and not (
                    self._stopped or self._start_early
                ):
                    self._changed.wait(None if wait == _NEVER else wait)
                if self._stopped:
                    return
                self.early, self.disturbed, self._start_early = wait > 0, False, False
                if self.early:
                    self._early_passes += 1
                else:
                    self._take_wakes()
            self.beat()
            again = self._work()
            self._busy_since = None
            if again is not None:
                self.wake(again)
