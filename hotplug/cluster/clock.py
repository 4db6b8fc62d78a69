"""The cluster's time, for a program whose own clock may be minutes off, as a laptop's can be."""

from collections.abc import Callable

from hotplug.host.clock import Clock

_NOISE = 5
"""A Date header has whole seconds, and may be slow to arrive. A smaller difference is no skew."""


class ClusterClock(Clock):
    """Heartbeats and deadlines on a Node are judged by the API server's clock, as its answers show it."""

    def __init__(self, server_time: Callable[[], float | None], local: Clock | None = None) -> None:
        self._server_time, self._local = server_time, local or Clock()
        self._skew = 0.0

    def now(self) -> float:
        local, server = self._local.now(), self._server_time()
        if server is not None and abs(server - local - self._skew) > _NOISE:
            self._skew = server - local
        return local + self._skew

    def uptime(self) -> float:
        return self._local.uptime()

    def sleep(self, seconds: float) -> None:
        self._local.sleep(seconds)

    def stopwatch(self) -> Callable[[], float]:
        """Gives the seconds since this call. It counts a laptop's sleep, which the uptime leaves out."""
        local = self._local
        uptime, now = local.uptime(), local.now()
        return lambda: max(local.uptime() - uptime, local.now() - now)
