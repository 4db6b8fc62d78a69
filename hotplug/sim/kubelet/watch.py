"""The kubelet's own copy of the Node, and the watch that feeds it."""

import time
from collections import deque

from hotplug.sim.api.errors import Json
from hotplug.sim.api.server import ApiServer


class NodeWatch:
    """Delivers every version of the Node in order, each `lag` seconds after it was stored."""

    def __init__(self, api: ApiServer, lag: float) -> None:
        self._api, self._lock = api, api.world.lock
        self._lag = lag
        self.paused = False
        self._node: Json | None = None
        self._queue: deque[tuple[float, Json | None]] = deque()
        api.node_handlers.append(self._enqueue)

    @property
    def node(self) -> Json | None:
        """The kubelet's copy. Do not change it."""
        with self._lock:
            self._deliver()
            return self._node

    @property
    def behind(self) -> int:
        """How many versions are still on their way."""
        with self._lock:
            self._deliver()
            return len(self._queue)

    @property
    def lag(self) -> float:
        return self._lag

    @lag.setter
    def lag(self, seconds: float) -> None:
        with self._lock:
            self._deliver()
            self._lag = seconds

    def pause(self) -> None:
        """The copy stands still, but for `advance` and a start of the kubelet."""
        with self._lock:
            self._deliver()
            self.paused = True

    def advance(self, n: int = 1) -> None:
        """Deliver the next `n` versions now."""
        with self._lock:
            for _ in range(min(n, len(self._queue))):
                _, self._node = self._queue.popleft()

    def resume(self) -> None:
        with self._lock:
            self.paused = False
            self._deliver()

    def relist(self) -> None:
        with self._lock:
            self._queue.clear()
            self._node = self._api.node if self._api.registered else None

    def _enqueue(self, node: Json | None) -> None:
        self._queue.append((time.monotonic(), node))
        self._deliver()

    def _deliver(self) -> None:
        if not self.paused and self._api.up:
            due = time.monotonic() - self._lag
            while self._queue and self._queue[0][0] <= due:
                _, self._node = self._queue.popleft()
