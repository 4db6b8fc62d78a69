"""/metrics and /healthz."""

import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from hotplug.model.errors import HotplugError
from hotplug.model.settings import split_address

_MOST_CLIENTS = 8


class _Handler(MetricsHandler):
    server: "Endpoint"
    timeout = 5

    def handle(self) -> None:
        with suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:  # noqa: N802 - http.server's name
        path = self.path.partition("?")[0]
        if path == "/metrics":
            super().do_GET()
        elif path != "/healthz":
            self._say(404, b"try /metrics or /healthz\n")
        elif self.server.healthy():
            self._say(200, b"ok\n")
        else:
            self._say(503, b"a loop is stuck\n")

    def _say(self, status: int, text: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(text)


class Endpoint(socketserver.ThreadingTCPServer):
    """prometheus_client's own server would wake twice a second, and set no limit on its clients."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, address: str, registry: CollectorRegistry, healthy: Callable[[], bool]) -> None:
        self.healthy = healthy
        self._slots = threading.Semaphore(_MOST_CLIENTS)
        host, port = split_address(address)
        both = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if ":" in host or both else socket.AF_INET
        try:
            super().__init__((host, port), _Handler.factory(registry))
        except OSError as error:
            raise HotplugError(
                f"cannot serve metrics on {address}: {error.strerror}. Set metrics_address, or the chart's "
                "metrics.port."
            ) from None
        # `close` wakes the loop, so it need not poll.
        threading.Thread(target=self.serve_forever, args=(3600,), name="metrics", daemon=True).start()

    def close(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)
        self._slots.release()
        self.shutdown()
        self.server_close()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:  # or [::] would open every IPv4 address too
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, bool(self.server_address[0]))
        super().server_bind()

    def verify_request(self, *_: Any) -> bool:
        return self._slots.acquire()

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        self._slots.release()
