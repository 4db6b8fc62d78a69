"""Post the daemon's Events from a worker of their own.

An API server may throttle Events, or keep them in an etcd of their own that is down. They only tell of what
has been done, so nothing waits for them: the loops hand them over and go on.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

import structlog

from hotplug.cluster.api import ApiError
from hotplug.cluster.worker import Worker
from hotplug.model.node import Event
from hotplug.reconcile.connections import ClusterConnection

Work = Callable[[], float | None]
_BACKLOG = 1000
_BURST, _REFILL = 10, 30.0
_LAST_POSTS = 1.0

log = structlog.get_logger()


class EventOutbox:
    def __init__(self, cluster: ClusterConnection, guarded: Callable[[str, Work], float | None]) -> None:
        self._cluster = cluster
        self._changed = threading.Condition()
        self._waiting: deque[Event] = deque()
        self._allowance: dict[str, tuple[float, float]] = {}
        self.worker = Worker("events", lambda: guarded("events", self._post))

    def announce(self, events: Iterable[Event]) -> None:
        """Log each Event now, and post it as soon as the API server takes it."""
        for event in events:
            (log.warning if event.warning else log.info)(event.reason, message=event.message)
            with self._changed:
                if len(self._waiting) < _BACKLOG and (event.always or self._may_post(event.reason)):
                    self._waiting.append(event)
                    self.worker.wake()

    def close(self) -> None:
        """Gives the last Events a moment to be posted."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, _LAST_POSTS)
        self.worker.stop()

    def _post(self) -> None:
        while self._waiting:
            try:
                self._cluster.anyhow().post_event(self._waiting[0])
            except ApiError as error:
                if error.is_refusal or error.status == 409:  # it would never be taken
                    self._drop_first()
                raise
            self._drop_first()

    def _drop_first(self) -> None:
        with self._changed:
            self._waiting.popleft()
            self._changed.notify_all()

    def _may_post(self, reason: str) -> bool:
        """A token bucket for each reason, so that a flapping CPU cannot fill etcd."""
        now = time.monotonic()
        tokens, then = self._allowance.get(reason, (_BURST, now))
        tokens = min(_BURST, tokens + (now - then) / _REFILL)
        allowed = tokens >= 1
        self._allowance[reason] = (tokens - 1 if allowed else tokens, now)
        return allowed
