"""systemd, over D-Bus: a fork of `systemctl` would take longer than the whole rest of a resize."""

import os
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from jeepney import DBusAddress, HeaderFields, Message, MessageType, message_bus, new_method_call

from hotplug.host.sysroot import HostError, Sysroot

Property = tuple[str, tuple[str, object]]
"""A name, then a D-Bus signature and its value."""

_MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)
_PRIVATE, _BUS = "/run/systemd/private", "/run/dbus/system_bus_socket"
_SERIAL = 2
_HEADER = 16
_TIMEOUT = 10


class NoAnswerError(HostError):
    """systemd may yet do what was asked."""


class Line:
    """A connection for one call, since systemd floods a lasting one with signals.

    systemd takes longer to accept it than to serve the call, so it pays to dial early. That does not wait.
    """

    def __init__(self, sysroot: Sysroot) -> None:
        self.meanwhile: Callable[[], None] = lambda: None
        """Called while systemd works on the request."""
        self._by_bus = not sysroot.exists(_PRIVATE) and sysroot.exists(_BUS)
        self._path = sysroot.path(_BUS if self._by_bus else _PRIVATE)
        with self._reaching():
            self._socket = socket.socket(socket.AF_UNIX)
            try:
                self._socket.settimeout(_TIMEOUT)
                self._socket.connect(self._path)
                # Not with the request: systemd leaves unread a short one that it finds behind BEGIN.
                user = str(os.geteuid()).encode().hex()
                self._socket.sendall(f"\0AUTH EXTERNAL {user}\r\nBEGIN\r\n".encode())
            except OSError:
                self.close()
                raise

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0

    def close(self) -> None:
        self._socket.close()

    def ask(self, message: Message, timeout: float) -> Message:
        request = message.serialise(serial=_SERIAL)
        if self._by_bus:
            request = message_bus.Hello().serialise(serial=1) + request
        with self._reaching(), closing(self), self._socket.makefile("rb") as stream:
            self._socket.settimeout(timeout)
            if not stream.readline(4096).startswith(b"OK"):
                raise HostError(f"{self._path}: systemd refused the connection. Run as root.")
            self._socket.sendall(request)
            self.meanwhile()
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

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise NoAnswerError(f"{self._path}: cannot reach systemd: timed out.") from None
        except OSError as error:
            raise HostError(f"{self._path}: cannot reach systemd: {error.strerror or error}.") from None


def _whole(data: bytes, length: int) -> bytes:
    if len(data) < length:
        raise ConnectionResetError("it closed the connection")
    return data


def set_properties(
    sysroot: Sysroot, unit: str, properties: Sequence[Property], *, line: Line | None = None
) -> None:
    call(sysroot, "SetUnitProperties", "sba(sv)", (unit, True, list(properties)), line=line)


def call(
    sysroot: Sysroot,
    method: str,
    signature: str,
    body: tuple[object, ...],
    *,
    timeout: float = _TIMEOUT,
    address: DBusAddress = _MANAGER,
    line: Line | None = None,
) -> Any:
    """One call to the manager. Give an early `line` only for a call that is safe to repeat."""
    message = new_method_call(address, method, signature, body)
    reply = None
    if line and line.is_open:
        try:
            reply = line.ask(message, timeout)
        except NoAnswerError:
            raise
        except HostError:  # systemd may have executed itself anew since it was dialled
            pass
    reply = reply or Line(sysroot).ask(message, timeout)
    if reply.header.message_type is MessageType.error:
        detail = reply.body[0] if reply.body else reply.header.fields[HeaderFields.error_name]
        raise HostError(f"systemd refused {method}: {detail}")
    return reply.body
