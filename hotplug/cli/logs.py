"""structlog, as JSON lines or readable on a terminal."""

import logging
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog

from hotplug.model.hints import for_pod
from hotplug.model.settings import Settings
from hotplug.model.text import printable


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
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if text else "iso", utc=not text),
            _hints(settings.pod),
            structlog.processors.format_exc_info,
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, settings.log_level.upper())),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
