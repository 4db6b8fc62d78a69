"""Words for people: sizes, counts, and foreign text made safe to show."""

import re
from collections.abc import Sequence

_NOISE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:[\d:.]+(?:Z|[+-][\d:]+)?)?|\d\d?:\d\d:[\d:.]+"  # dates and times
    r"|\b(?:[\d.]+ ?(?:[nuµm]?s|[hm](?=\d)|sec(?:ond)?s?))+\b"  # durations
    r"|\b\d{10}\.\d+|0x[\da-f]+|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"  # epochs, addresses, request IDs
    r"|(?<=[\d\]]):\d{5}\b"  # a client's port
)


def printable(text: object, limit: int = 2000) -> str:
    """One line with no control characters, so that a pod's or a server's text cannot drive a terminal."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def without_noise(text: str) -> str:
    """The same for two errors that differ only in when they happened."""
    return _NOISE.sub("#", text)


def human_bytes(count: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << shift:
            value = count / (1 << shift)
            digits = 0 if value >= 100 else 2 if value < 10 else 1
            return f"{round(value, digits):g} {unit}"
    return f"{count} B"


def span(seconds: float) -> str:
    """A length of time, as kubectl gives an age."""
    whole = max(0, int(seconds))
    return f"{whole}s" if whole < 120 else f"{whole // 60}m" if whole < 7200 else f"{whole // 3600}h"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names: a condition or an event must stay short on a full node."""
    more = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {more} more" if more > 0 else "")


def is_off(annotation: str) -> bool:
    return annotation.strip().lower() in ("false", "no", "off", "0")
