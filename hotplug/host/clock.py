"""Time, so that a test can stand in for it."""

import time


class Clock:
    def now(self) -> float:
        """The wall clock, which heartbeats and deadlines on the Node go by."""
        return time.time()

    def uptime(self) -> float:
        """The same for every process of this boot, and never set back."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
