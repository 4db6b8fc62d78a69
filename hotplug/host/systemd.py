"""systemd, over D-Bus: a fork of `systemctl` would take longer than the whole rest of a resize."""

import os
import socket
import time
from collections.abc import Sequence
from typing import Any

from jeepney import DBusAddress, HeaderFields, MessageType, Parser, message_bus, new_method_call

from hotplug.host.sysroot import HostError, Sysroot

Property = tuple[str, tuple[str, object]]
"""A name, then a D-Bus signature and its value."""

_MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)
_PRIVATE, _BUS = "/run/systemd/private", "/run/dbus/system_bus_socket"
_SERIAL = 2


class NoAnswerError(HostError):
    """systemd may yet do what was asked."""


def set_properties(sysroot: Sysroot, unit: str, properties: Sequence[Property]) -> None:
    call(sysroot, "SetUnitProperties", "sba(sv)", (unit, True, list(properties)))


def call(
    sysroot: Sysroot,
    method: str,
    signature: str,
    body: tuple[object, ...],
    *,
    timeout: float = 10,
    address: DBusAddress = _MANAGER,
) -> Any:
    """One call to the manager, on a connection of its own: systemd floods an open one with signals."""
    name = _PRIVATE if sysroot.exists(_PRIVATE) or not sysroot.exists(_BUS) else _BUS
    request = new_method_call(address, method, signature, body).serialise(serial=_SERIAL)
    if name == _BUS:
        request = message_bus.Hello().serialise(serial=1) + request
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(sysroot.path(name))
            # BEGIN must not go with the request: systemd leaves unread a short one that it finds behind it.
            connection.sendall(f"\0AUTH EXTERNAL {str(os.geteuid()).encode().hex()}\r\nBEGIN\r\n".encode())
            if not connection.recv(4096).startswith(b"OK"):
                raise HostError(f"{sysroot.path(name)}: systemd refused the connection. Run as root.")
            connection.sendall(request)
            reply = _await_reply(connection, time.monotonic() + timeout)
    except TimeoutError:
        raise NoAnswerError(f"{sysroot.path(name)}: cannot reach systemd: timed out.") from None
    except OSError as error:
        raise HostError(f"{sysroot.path(name)}: cannot reach systemd: {error.strerror or error}.") from None
    if reply.header.message_type is MessageType.error:
        detail = reply.body[0] if reply.body else reply.header.fields[HeaderFields.error_name]
        raise HostError(f"systemd refused {method}: {detail}")
    return reply.body


def _await_reply(connection: socket.socket, deadline: float) -> Any:
    parser = Parser()
    while time.monotonic() < deadline:
        data = connection.recv(65536)
        if not data:
            raise ConnectionResetError("it closed the connection")
        parser.add_data(data)
        while message := parser.get_next_message():
            if message.header.fields.get(HeaderFields.reply_serial) == _SERIAL:
                return message
    raise TimeoutError("timed out")
