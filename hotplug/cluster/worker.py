"""A thread that makes one kind of pass whenever it is due."""

import threading
import time
from collections.abc import Callable

_NEVER = float("inf")
_LONGEST_BURST = 1.0


class Worker:
    """`work` returns the seconds until it wants to run again, or None to wait for a wake."""

    def __init__(self, name: str, work: Callable[[], float | None]) -> None:
        self._work = work
        self._changed = threading.Condition()
        self._timer = 0.0
        self._burst: tuple[float, float] | None = None
        self._stopped = False
        self._busy_since: float | None = None
        self.woken_at = time.monotonic()
        """When the first event behind the present pass arrived."""
        self.thread = threading.Thread(target=self.run, name=name, daemon=True)

    def wake(self, after: float = 0) -> None:
        with self._changed:
            self._timer = min(self._timer, time.monotonic() + after)
            self._changed.notify()

    def wake_when_quiet(self, quiet: float) -> None:
        """Run once events have stopped for `quiet` seconds, or have gone on for too long. Timers wait too."""
        with self._changed:
            now, was = time.monotonic(), self._burst
            self._burst = (was[0] if was else now, now + quiet)
            if was is None:
                self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def join(self, timeout: float) -> None:
        if self.thread.is_alive():
            self.thread.join(timeout)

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

    def run(self) -> None:
        """Until it is stopped. `thread` runs this, or else the caller does."""
        while True:
            with self._changed:
                while (wait := self._due() - time.monotonic()) > 0 and not self._stopped:
                    self._changed.wait(None if wait == _NEVER else wait)
                if self._stopped:
                    return
                self.woken_at = self._burst[0] if self._burst else time.monotonic()
                self._timer, self._burst = _NEVER, None
            self.beat()
            again = self._work()
            self._busy_since = None
            if again is not None:
                self.wake(again)
