"""Log lines and Events that say each thing once, however often it happens."""

import threading
import time
from collections import deque
from contextlib import suppress

import structlog

from hotplug.cluster.api import ApiError
from hotplug.host.probes import boot_id
from hotplug.model.errors import HotplugError
from hotplug.model.node import Event
from hotplug.model.text import without_noise
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.records import Errors

_REPEAT_AFTER = 300
_KEPT_ERRORS = 5
_MOST_REMEMBERED = 1000
_EVENT_BURST, _EVENT_REFILL = 10, 30.0

log = structlog.get_logger()


class EventRecorder:
    def __init__(self, observer: Observer, *, dry_run: bool) -> None:
        self._sysroot, self._cluster = observer.sysroot, observer.cluster
        self._errors = None if dry_run else observer.records.errors
        self._lock = threading.Lock()
        self._said: dict[object, float] = {}
        self._failing: dict[str, tuple[str, bool]] = {}
        self._outbox: deque[Event] = deque(maxlen=_MOST_REMEMBERED)
        self._allowance: dict[str, tuple[float, float]] = {}

    def is_news(self, key: object, *, repeat_after: float = _REPEAT_AFTER) -> bool:
        key = without_noise(key) if isinstance(key, str) else key
        with self._lock:
            now = time.monotonic()
            if key in self._said and now - self._said[key] < repeat_after:
                return False
            if len(self._said) >= _MOST_REMEMBERED:
                del self._said[next(iter(self._said))]
            self._said[key] = now
            return True

    def failing(self, source: str, message: str) -> None:
        last, logged = self._failing.get(source, ("", False))
        if without_noise(message) != without_noise(last):
            news = self.is_news(message)
            self._failing[source] = message, logged or news
            if news:
                log.warning("waiting", source=source, error=message)
                self.keep(message)

    def working(self, source: str) -> None:
        if self._failing.pop(source, ("", False))[1]:
            log.info("recovered", source=source)

    def keep(self, message: str) -> None:
        """For `hotplug status`."""
        with self._lock, suppress(HotplugError):
            if self._errors:
                boot = boot_id(self._sysroot)
                recent = (*self._errors.load(boot).recent, (time.time(), message))
                self._errors.save(boot, Errors(recent=recent[-_KEPT_ERRORS:]))

    def announce(self, events: list[Event]) -> bool:
        """Post events, with any left over from before. False if some must be tried again."""
        self._outbox.extend(event for event in events if event.always or self._may_post(event.reason))
        while self._outbox:
            try:
                self._cluster().post_event(self._outbox[0])
                self.working("events")
            except HotplugError as error:
                self.failing("events", str(error))
                if not (isinstance(error, ApiError) and error.status in (400, 403, 409, 422)):
                    return False
            self._outbox.popleft()
        return True

    def _may_post(self, reason: str) -> bool:
        """A token bucket for each reason, so that a flapping CPU cannot fill etcd."""
        now = time.monotonic()
        tokens, then = self._allowance.get(reason, (_EVENT_BURST, now))
        tokens = min(_EVENT_BURST, tokens + (now - then) / _EVENT_REFILL)
        self._allowance[reason] = (tokens - (tokens >= 1), now)
        return tokens >= 1
