"""systemd's notification socket: readiness and the watchdog."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    """Does nothing outside a Type=notify unit."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(
                message.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", address[0] == "@")
            )


def watchdog_period() -> float | None:
    text = os.environ.get("WATCHDOG_USEC", "")
    return int(text) / 1e6 if text.isdecimal() and int(text) else None
