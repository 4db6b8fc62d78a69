"""For tests with no status timer: the status write that one period would have brought."""

import threading
import time
from collections.abc import Callable

from hotplug.sim.api.errors import Json
from hotplug.sim.api.server import ApiServer
from hotplug.sim.kubelet.status import without_capacity
from hotplug.sim.kubelet.watch import NodeWatch

_POLL_SECONDS = 0.005


class PromptReports:
    """Reports once for each copy of the Node that has an extended resource to delete."""

    def __init__(self, api: ApiServer, watch: NodeWatch, report: Callable[[], bool], delay: float) -> None:
        self._api, self._watch, self._report, self._delay = api, watch, report, delay
        self._due_since: float | None = None
        self._reported: Json | None = None
        self._changed = threading.Event()
        self._closed = False
        api.node_handlers.append(self._wake)
        api.world.spawn(self._run)

    def close(self) -> None:
        """The thread may be waiting for the world's lock; it writes nothing more once it has it."""
        with self._api.world.lock:
            self._closed = True
            self._api.node_handlers.remove(self._wake)
        self._changed.set()

    def _wake(self, _: Json | None) -> None:
        self._changed.set()

    def _run(self) -> None:
        while True:
            with self._api.world.lock:
                if self._closed:
                    return
                self._changed.clear()
                node = self._watch.node
                due = node is not None and node is not self._reported and without_capacity(node["status"])
                self._due_since = (self._due_since or time.monotonic()) if due else None
                ripe = self._due_since and time.monotonic() >= self._due_since + self._delay
                if ripe and not self._api.answering and self._report():
                    self._reported, self._due_since = node, None
                waiting = due or self._watch.behind
            self._changed.wait(_POLL_SECONDS if waiting else None)
