"""A load balancer before a real API server. It can shed requests, delay them, and cut quiet connections."""

import http.client
import random
import socket
import ssl
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OF_ONE_HOP = ("connection", "content-length", "transfer-encoding", "host")


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port, certificate):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.tls = port, ssl.create_default_context(cafile=certificate)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.heal()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def heal(self):
        self.shed, self.delay, self.cut_after = 0, 0, None
        """The share of requests that fail, the seconds that each waits, and the longest silence."""
        self.tally = Counter()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that goes away is no error."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        proxy = self.server
        self.upstream = http.client.HTTPSConnection("127.0.0.1", proxy.upstream, context=proxy.tls)
        with closing(self.upstream):
            super().handle()

    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.tally["requests"] += 1
        time.sleep(proxy.delay)
        fault = random.choice((429, 500, 503, "lost")) if random.random() < proxy.shed else None
        proxy.tally["shed"] += bool(fault)
        if isinstance(fault, int):
            self._head(fault, {"Content-Length": 0} | ({"Retry-After": 1} if fault == 429 else {}))
            return
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _OF_ONE_HOP}
        self.upstream.request(self.command, self.path, body or None, headers)
        answer = self.upstream.getresponse()
        headers = {name: value for name, value in answer.getheaders() if name.lower() not in _OF_ONE_HOP}
        if fault:  # it has taken effect, and its answer is lost
            self.close_connection = True
        elif "watch=true" in self.path and answer.status == 200:
            self._head(200, headers | {"Transfer-Encoding": "chunked"})
            self._stream(answer)
        else:
            data = answer.read()
            self._head(answer.status, headers | {"Content-Length": len(data)})
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward  # noqa: N815

    def _head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, answer):
        self.upstream.sock.settimeout(self.server.cut_after)
        try:
            while data := answer.read1(65536):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")
        except TimeoutError:
            self.server.tally["cut"] += 1
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *_):
        pass
