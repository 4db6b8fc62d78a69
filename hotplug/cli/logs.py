"""structlog, as JSON lines or readable on a terminal.

Loops meet the same trouble in every pass, so a line may ask to be logged once. And whoever reads stderr may
stall, which must never stall a loop, so a thread of its own does the writing.
"""

import atexit
import io
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from typing import Any, TextIO, cast

import structlog

from hotplug.model.hints import for_pod
from hotplug.model.settings import Settings
from hotplug.model.text import printable, without_noise

_REPEAT_AFTER = 300
_MOST_ALIKE = 10
_MOST_REMEMBERED = 5000
_BACKLOG = 5000
_LAST_WRITES = 1.0


class LogOnce:
    """A processor that drops a line with `once` if the same was logged in the last `repeat_after` seconds.

    With `once=True` the whole line is compared, but for the times in it. Any other value is compared in its
    place. Of such warnings with one `event`, only the first few in five minutes are logged.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._quiet_until: dict[int, float] = {}
        self._recent: list[tuple[float, str]] = []

    def __call__(
        self, _logger: object, method: str, line: MutableMapping[str, Any]
    ) -> MutableMapping[str, Any]:
        once, repeat_after = line.pop("once", False), line.pop("repeat_after", _REPEAT_AFTER)
        if once is False:
            return line
        key = hash(without_noise(repr(line if once is True else (line["event"], once))))
        with self._lock:
            now = self._clock()
            if now < self._quiet_until.get(key, now):
                raise structlog.DropEvent
            if method not in ("debug", "info"):
                self._count(line, now)
            self._quiet_until[key] = now + repeat_after
            if len(self._quiet_until) > _MOST_REMEMBERED:
                del self._quiet_until[next(iter(self._quiet_until))]
        return line

    def _count(self, line: MutableMapping[str, Any], now: float) -> None:
        self._recent = [(at, event) for at, event in self._recent if now - at < _REPEAT_AFTER]
        alike = sum(event == line["event"] for _, event in self._recent)
        if alike >= _MOST_ALIKE:
            raise structlog.DropEvent
        if alike == _MOST_ALIKE - 1:
            line["note"] = "more lines like this one are left out for up to 5 minutes"
        self._recent.append((now, line["event"]))


class BackgroundWriter:
    """A stream whose writes never wait. When its reader is too far behind, lines are dropped and counted."""

    def __init__(self, descriptor: int, *, backlog: int = _BACKLOG) -> None:
        self._descriptor = descriptor
        self._lines: queue.Queue[str | None] = queue.Queue(backlog)
        self._dropped = 0
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        try:
            self._lines.put_nowait(text)
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        pass

    def close(self) -> None:
        """Gives the last lines a moment to be written."""
        with suppress(queue.Full):
            self._lines.put(None, timeout=_LAST_WRITES)
            self._thread.join(_LAST_WRITES)

    def _run(self) -> None:
        # Not through sys.stderr, whose lock a blocked write would keep from the exiting interpreter.
        while (text := self._lines.get()) is not None:
            data = text.encode(errors="backslashreplace")
            with suppress(OSError):
                while data:
                    data = data[os.write(self._descriptor, data) :]
            if self._dropped and self._lines.qsize() <= 1:
                count, self._dropped = self._dropped, 0
                structlog.get_logger().warning("log lines were dropped, as nothing read them", count=count)


def _stderr() -> TextIO:
    try:
        writer = BackgroundWriter(sys.stderr.fileno())
    except io.UnsupportedOperation:  # a buffer in memory cannot stall
        return sys.stderr
    atexit.register(writer.close)
    return cast(TextIO, writer)


def _as_text(_logger: object, _method: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    return {k: printable(v) if isinstance(v, str) and k != "exception" else v for k, v in line.items()}


def _hints(pod: str | None) -> Any:
    def adapt(_logger: object, _method: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
        return {k: for_pod(v, pod) if isinstance(v, str) else v for k, v in line.items()}

    return adapt


def configure_logging(settings: Settings, *, json: bool = False) -> None:
    terminal = sys.stderr.isatty()
    text = not json and (settings.log_format == "text" or (settings.log_format == "auto" and terminal))
    # Tracebacks stay plain: the richer ones print local variables, and so credentials.
    console = structlog.dev.ConsoleRenderer(
        colors=terminal, pad_event_to=12, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
    )
    renderers: list[Any] = [_as_text, console] if text else [structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[
            LogOnce(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if text else "iso", utc=not text),
            _hints(settings.pod),
            structlog.processors.format_exc_info,
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, settings.log_level.upper())),
        logger_factory=structlog.WriteLoggerFactory(_stderr()),
    )
