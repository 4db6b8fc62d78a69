"""The socket through which `hotplug sim` commands reach a node that runs in another process."""

import contextlib
import glob
import os
import socket
from collections.abc import Callable
from typing import Any

import msgspec

from hotplug.model.errors import HotplugError, InputError
from hotplug.model.text import some
from hotplug.sim import orders
from hotplug.sim.listener import Listener
from hotplug.sim.node import SimNode
from hotplug.sim.tree import PREFIX, possible_parents

_SOCKET = ".sysroot/control"
_TIMEOUT = 300  # Plugging terabytes makes many files.


class _Answer(msgspec.Struct):
    result: Any = None
    exit_code: int = 0


def serve(node: SimNode, stop: Callable[[], object]) -> Listener:
    def attend(connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            line = stream.readline(1 << 20)
        if not line:
            return
        order = None
        try:
            order = msgspec.json.decode(line, type=orders.AnyOrder)
            with node.lock:
                answer = _Answer(order.carry_out(order.node_among(node.members)))
        except msgspec.DecodeError as error:
            answer = _Answer(f"the simulated node does not understand that: {error}.", 2)
        except HotplugError as error:
            answer = _Answer(str(error), error.exit_code)
        connection.sendall(msgspec.json.encode(answer) + b"\n")
        if isinstance(order, orders.Stop):
            stop()

    listener = Listener(node.world, node.tree.locate(_SOCKET), attend)
    listener.start()
    return listener


def send(sysroot: str | None, order: orders.Order) -> Any:
    """With no `sysroot`, to the only simulated node that this user runs."""
    sysroot = sysroot or _only_node()
    try:
        with _connect(sysroot) as connection, connection.makefile("rb") as stream:
            connection.sendall(msgspec.json.encode(order) + b"\n")
            answer = msgspec.json.decode(stream.readline(), type=_Answer)
    except (OSError, msgspec.DecodeError):
        raise HotplugError(f"{sysroot}: no simulated node answers. Start one with `hotplug sim`.") from None
    if answer.exit_code:
        raise (InputError if answer.exit_code == InputError.exit_code else HotplugError)(answer.result)
    return answer.result


def _connect(sysroot: str) -> socket.socket:
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(_TIMEOUT)
        connection.connect(os.path.join(sysroot, _SOCKET))
        stack.pop_all()
    return connection


def _only_node() -> str:
    running = []
    for parent in possible_parents():
        for sysroot in sorted(glob.glob(f"{glob.escape(parent)}/{PREFIX}*")):
            with contextlib.suppress(OSError):  # A node that was killed leaves a dead socket.
                if os.lstat(sysroot).st_uid == os.geteuid():
                    _connect(sysroot).close()
                    running.append(sysroot)
    if not running:
        raise HotplugError("no simulated node is running. Start one with `hotplug sim`.")
    if len(running) > 1:
        raise InputError(f"several simulated nodes are running: {some(running)}. Choose one with --sysroot.")
    return running[0]
