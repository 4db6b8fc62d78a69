"""What goes wrong in the daemon: in the log, and on record for `hotplug status`."""

import threading
import time
from contextlib import suppress

import structlog

from hotplug.host.probes import boot_id
from hotplug.model.errors import HotplugError
from hotplug.model.text import without_noise
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.records import Errors

_KEPT_ERRORS = 5
_KEEP_AGAIN_AFTER = 300

log = structlog.get_logger()


class ErrorRecorder:
    def __init__(self, observer: Observer, *, dry_run: bool) -> None:
        self._sysroot = observer.sysroot
        self._errors = None if dry_run else observer.records.errors
        self._lock = threading.Lock()
        self._failing: dict[str, str] = {}

    def failing(self, source: str, message: str) -> None:
        self._failing[source] = message
        log.warning("waiting", source=source, error=message, once=message)
        self.keep(message)

    def working(self, source: str) -> None:
        if message := self._failing.pop(source, ""):
            log.info("recovered", source=source, once=(source, message))

    def keep(self, message: str) -> None:
        """For `hotplug status`, where one error that keeps coming must not push out the others."""
        if self._errors is None:
            return
        with self._lock, suppress(HotplugError):
            boot, now = boot_id(self._sysroot), time.time()
            recent = self._errors.load(boot).recent
            lately = {without_noise(text) for at, text in recent if now - at < _KEEP_AGAIN_AFTER}
            if without_noise(message) not in lately:
                self._errors.save(boot, Errors(recent=(*recent, (now, message))[-_KEPT_ERRORS:]))
