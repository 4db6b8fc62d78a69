"""/metrics and /healthz."""

import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from hotplug.model.errors import HotplugError
from hotplug.model.settings import split_address

_MOST_CLIENTS = 8


class Endpoint:
    def __init__(self, address: str, registry: CollectorRegistry, healthy: Callable[[], bool]) -> None:
        class Handler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self) -> None:
                path, kind = self.path.partition("?")[0], "text/plain"
                status, body = 404, b"try /metrics or /healthz\n"
                if path == "/metrics":
                    status, body, kind = 200, generate_latest(registry), CONTENT_TYPE_LATEST
                elif path == "/healthz":
                    status, body = (200, b"ok\n") if healthy() else (503, b"a loop is stuck\n")
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._handler = Handler
        self._slots = threading.BoundedSemaphore(_MOST_CLIENTS)
        host, port = split_address(address)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise HotplugError(
                f"cannot serve metrics on {address}: {error.strerror}. Set metrics_address."
            ) from None
        self._server = socketserver.BaseServer((host, port), Handler)
        # Not serve_forever, which wakes twice a second to see whether it should stop.
        threading.Thread(target=self._accept, name="metrics", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        while self._slots.acquire():
            try:
                client = self._socket.accept()
            except ConnectionError:
                self._slots.release()
                continue
            except OSError:
                return
            threading.Thread(target=self._answer, args=client, daemon=True).start()

    def _answer(self, connection: socket.socket, peer: object) -> None:
        try:
            with connection, suppress(OSError):
                self._handler(connection, peer, self._server)
        finally:
            self._slots.release()
