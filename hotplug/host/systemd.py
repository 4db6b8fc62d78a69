"""systemd, over D-Bus, which needs no `systemctl` beside the daemon."""

import os
import socket
import struct
import time
from typing import Any

from hotplug.host.sysroot import HostError, Sysroot

Property = tuple[str, tuple[str, object]]
"""A name, then a D-Bus signature and its value."""

_NAME = "org.freedesktop.systemd1"
_PRIVATE, _BUS = "/run/systemd/private", "/run/dbus/system_bus_socket"
_SERIAL = 2
_HEADER = 16
_TIMEOUT = 10


class NoAnswerError(HostError):
    """systemd may yet do what was asked."""


def _ask(sysroot: Sysroot, message: Any, timeout: float) -> Any:
    """A connection for each call, since systemd floods a lasting one with signals.

    jeepney's own connections always greet a bus, and systemd's private socket has none.
    """
    from jeepney import HeaderFields, Message, MessageType, message_bus

    by_bus = not sysroot.exists(_PRIVATE) and sysroot.exists(_BUS)
    path = sysroot.path(_BUS if by_bus else _PRIVATE)
    request = message_bus.Hello().serialise(serial=1) * by_bus + message.serialise(serial=_SERIAL)
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(timeout)
            connection.connect(path)
            # Not with the request: systemd leaves unread a short one that it finds behind BEGIN.
            connection.sendall(f"\0AUTH EXTERNAL {str(os.geteuid()).encode().hex()}\r\nBEGIN\r\n".encode())
            if not stream.readline(4096).startswith(b"OK"):
                raise HostError(f"{path}: systemd refused the connection. Run as root.")
            connection.sendall(request)
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                header = _whole(stream.read(_HEADER), _HEADER)
                body, fields = struct.unpack("<4xI4xI" if header[:1] == b"l" else ">4xI4xI", header)
                length = fields + -fields % 8 + body
                rest = _whole(stream.read(length), length)
                if header[1] != MessageType.signal.value:  # they are many, and slow to parse
                    reply = Message.from_buffer(header + rest)
                    if reply.header.fields.get(HeaderFields.reply_serial) == _SERIAL:
                        return reply
            raise TimeoutError
    except TimeoutError:
        raise NoAnswerError(f"{path}: cannot reach systemd: timed out.") from None
    except OSError as error:
        raise HostError(f"{path}: cannot reach systemd: {error.strerror or error}.") from None


def _whole(data: bytes, length: int) -> bytes:
    if len(data) < length:
        raise ConnectionResetError("it closed the connection")
    return data


class Systemd:
    def __init__(self, sysroot: Sysroot) -> None:
        self._sysroot = sysroot

    def call(
        self,
        method: str,
        signature: str,
        body: tuple[object, ...],
        *,
        timeout: float = _TIMEOUT,
        path: str = "/org/freedesktop/systemd1",
        interface: str = f"{_NAME}.Manager",
    ) -> Any:
        from jeepney import DBusAddress, HeaderFields, MessageType, new_method_call  # a laptop has none

        address = DBusAddress(path, _NAME, interface)
        reply = _ask(self._sysroot, new_method_call(address, method, signature, body), timeout)
        if reply.header.message_type is MessageType.error:
            detail = reply.body[0] if reply.body else reply.header.fields[HeaderFields.error_name]
            raise HostError(f"systemd refused {method}: {detail}")
        return reply.body
