"""A stream server with a thread for each connection, which stops at once."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable

from hotplug.sim.world import World

Address = str | tuple[str, int]


def listen(address: Address) -> socket.socket:
    if not isinstance(address, str):
        return socket.create_server(address, backlog=128)
    os.makedirs(os.path.dirname(address), exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)
    server = socket.socket(socket.AF_UNIX)
    server.bind(address)
    server.listen(128)
    return server


class Listener:
    def __init__(self, world: World, address: Address, serve: Callable[[socket.socket], None]) -> None:
        self._world = world
        self._address = address
        self._serve = serve
        self._lock = threading.Lock()
        self._server: socket.socket | None = None
        self._connections: set[socket.socket] = set()

    @property
    def up(self) -> bool:
        return self._server is not None

    def start(self) -> None:
        with self._lock:
            if self._server is None:
                self._server = listen(self._address)
                self._world.spawn(self._accept, self._server)

    def stop(self) -> None:
        """Refuse new connections and cut the open ones. Their own threads close them."""
        with self._lock:
            for each in filter(None, (self._server, *self._connections)):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            self._server = None

    def _accept(self, server: socket.socket) -> None:
        with server, contextlib.suppress(OSError):
            while True:
                connection, _ = server.accept()
                with self._lock:
                    if self._server is not server:
                        connection.close()
                        return
                    self._connections.add(connection)
                self._world.spawn(self._attend, connection)

    def _attend(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(ConnectionError, TimeoutError):
                self._serve(connection)
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.close()
