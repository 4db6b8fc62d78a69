"""The uevent socket: one line for each event, `ACTION SUBSYSTEM DEVPATH`."""

import contextlib
import socket
import threading
from collections.abc import Iterable

from hotplug.sim.listener import listen
from hotplug.sim.tree import Tree


class Uevents:
    def __init__(self, tree: Tree) -> None:
        self._server = listen(tree.locate(".sysroot/uevents"))
        self._server.setblocking(False)
        self._lock = threading.Lock()
        self._clients: list[socket.socket] = []
        self._losing = False

    @property
    def clients(self) -> int:
        with self._lock:
            self._refresh()
            return len(self._clients)

    def lose(self, losing: bool = True) -> None:
        """Drop every event from now on."""
        self._losing = losing

    def send(self, action: str, subsystem: str, devpath: str) -> None:
        self.send_all([f"{action} {subsystem} {devpath}"])

    def send_all(self, lines: Iterable[str]) -> None:
        data = "".join(f"{line}\n" for line in lines).encode()
        if self._losing or not data:
            return
        with self._lock:
            self._refresh()
            for client in tuple(self._clients):
                try:
                    client.sendall(data)
                except OSError:  # As with netlink, a full buffer loses events and breaks the socket.
                    self._drop(client)

    def disconnect(self) -> None:
        """Break every client's socket, as an overflow does."""
        with self._lock:
            self._refresh()
            for client in tuple(self._clients):
                self._drop(client)

    def close(self) -> None:
        self.disconnect()
        self._server.close()

    def _refresh(self) -> None:
        # Accepting just before each send needs no thread, and misses no client that has connected.
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._server.accept()
                client.setblocking(False)
                self._clients.append(client)
        for client in tuple(self._clients):
            with contextlib.suppress(OSError):
                if not client.recv(1):
                    self._drop(client)

    def _drop(self, client: socket.socket) -> None:
        self._clients.remove(client)
        client.close()
