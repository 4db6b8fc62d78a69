"""HTTP/1.1 on loopback, with keep-alive, bearer tokens and fault switches."""

import contextlib
import queue
import secrets
import socket
import time
from email.utils import formatdate
from http import HTTPStatus
from typing import BinaryIO
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from hotplug.sim.api.cluster import Cluster, Etcd
from hotplug.sim.api.errors import ApiError, Json
from hotplug.sim.api.routes import Reply, Request, route
from hotplug.sim.api.store import Store, Watch
from hotplug.sim.api.tables import table_line
from hotplug.sim.description import Description
from hotplug.sim.listener import Listener
from hotplug.sim.switches import Switches
from hotplug.sim.world import World, Write

KUBECONFIG = "etc/kubernetes/kubelet.conf"
ADMIN_KUBECONFIG = "etc/kubernetes/admin.conf"
_BOOKMARK_SECONDS = 60
_LARGEST_BODY = 3 << 20
_KUBECONFIG = """\
apiVersion: v1
kind: Config
clusters:
  - name: sim
    cluster: {{server: "{url}"}}
users:
  - name: user
    user: {{token: "{token}"}}
contexts:
  - name: sim
    context: {{cluster: sim, user: user}}
current-context: sim"""


class ApiServer(Cluster):
    """A fault's `resource` is nodes, pods, events, eviction, status or watch."""

    def __init__(self, world: World, description: Description, etcd: Etcd | None = None) -> None:
        super().__init__(world, description, etcd)
        # Held, but not listening, so that no other program can take the port during an outage.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        address = self._reservation.getsockname()
        self.url = f"http://127.0.0.1:{address[1]}"
        self._listener = Listener(world, address, self._serve)
        self._switches = Switches()
        self._retry_after = 1
        self.answering: set[socket.socket] = set()
        """The connections on which a patch awaits an answer that will come."""
        self.admin_token = self._issue(ADMIN_KUBECONFIG)
        self.rotate_token()

    @property
    def up(self) -> bool:
        return self._listener.up

    def start(self) -> None:
        self._listener.start()

    def stop(self) -> None:
        self._listener.stop()
        with self.world.lock:
            for store in self.etcd.watched:
                for watch in store.watches:
                    watch.lines.put(None)

    def rotate_token(self) -> None:
        """Rewrite the kubelet's kubeconfig. The old token gets 401 from now on."""
        self.token = self._issue(KUBECONFIG)

    def fail(
        self,
        code: int,
        times: int | None = None,
        *,
        method: str = "",
        resource: str = "",
        retry_after: int = 1,
    ) -> None:
        self._retry_after = retry_after
        self._switches.add(code, times, method, resource)

    def hang(
        self, times: int | None = None, *, method: str = "", resource: str = "", applied: bool = False
    ) -> None:
        """Never answer. With `applied` the request takes effect all the same."""
        self._switches.add("lose" if applied else "hang", times, method, resource)

    def heal(self) -> None:
        self._switches.clear()
        self.start()
        with self.world.lock:
            for watch in self.nodes.watches | self.pods.watches:
                if watch.silent:
                    watch.lines.put(None)

    def close(self) -> None:
        self.stop()
        self._switches.clear()
        self._reservation.close()

    def _issue(self, path: str) -> str:
        token = secrets.token_hex(16)
        # kubectl sends no token over plain HTTP, so the admin's is in the address too.
        url = f"{self.url}/{token}" if path == ADMIN_KUBECONFIG else self.url
        self.world.tree.write(path, _KUBECONFIG.format(url=url, token=token))
        return token

    def _serve(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("rb") as stream:
            while parsed := self._read(stream):
                if parsed[0].method == "PATCH":
                    self.answering.add(connection)
                try:
                    if not self._handle(connection, *parsed):
                        return
                finally:
                    self.answering.discard(connection)

    def _read(self, stream: BinaryIO) -> tuple[Request, dict[str, str]] | None:
        words = stream.readline(8192).decode("latin-1").split()
        if len(words) != 3:
            return None
        headers = {}
        while line := stream.readline(8192).decode("latin-1").strip():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        length = headers.get("content-length", "0")
        if not length.isdecimal() or int(length) > _LARGEST_BODY:
            return None
        body = stream.read(int(length))
        if len(body) < int(length):
            return None
        target = words[1].removeprefix(f"/{self.admin_token}")
        if target != words[1]:
            headers.setdefault("authorization", f"Bearer {self.admin_token}")
        self.requests.append((words[0], target))
        url = urlsplit(target)
        request = Request(
            method=words[0],
            path=unquote(url.path),
            query=dict(parse_qsl(url.query)),
            content_type=headers.get("content-type", "").partition(";")[0],
            body=body,
            agent=headers.get("user-agent", ""),
            admin=headers.get("authorization") == f"Bearer {self.admin_token}",
            impersonates=headers.get("impersonate-user", ""),
            wants_table="as=Table" in headers.get("accept", ""),
        )
        return request, headers

    def _handle(self, connection: socket.socket, request: Request, headers: dict[str, str]) -> bool:
        """Whether the connection can take another request."""
        switch = self._switches.take(
            request.method, *request.path.split("/"), *request.query.keys() & {"watch"}
        )
        retry_after = 0
        reply: Reply | None = None
        try:
            # kubectl leaves the address's own path out when it fetches a schema.
            known = request.admin or request.path.startswith("/openapi/")
            if not known and headers.get("authorization") != f"Bearer {self.token}":
                raise ApiError(401, "Unauthorized")
            if switch and isinstance(switch.effect, int):
                wait = self._retry_after if switch.effect == 429 else 0
                raise ApiError(switch.effect, "the request failed (simulated)", retry_after=wait)
            if not switch or switch.effect == "lose":
                reply = self._route(request)
        except ApiError as error:
            reply, retry_after = (error.code, error.status), error.retry_after
        if switch and isinstance(switch.effect, str):
            if reply and isinstance(reply[1], Watch):
                self._forget(reply[1])
            self.answering.discard(connection)
            switch.healed.wait()
            return False
        match reply:
            case Store() as store, Watch() as watch:
                return self._stream(connection, request, store, watch)
            case int() as code, bytes() | dict() as body:
                connection.sendall(_response(code, body, retry_after))
        return headers.get("connection", "").lower() != "close"

    def _route(self, request: Request) -> Reply:
        with self.world.lock:
            try:
                reply = route(self, request)
            except (AttributeError, LookupError, TypeError) as error:
                raise ApiError(400, f"the body does not fit the object: {error}") from None
        if request.method != "GET" and not request.dry_run and self.world.hooks:
            self.world.announce(Write("api", f"{request.method} {request.path}", request.content()))
        return reply

    def _stream(self, connection: socket.socket, request: Request, store: Store, watch: Watch) -> bool:
        def send(line: bytes) -> None:
            connection.sendall(b"%x\r\n%s\r\n" % (len(line), line))

        bookmarks = request.query.get("allowWatchBookmarks", "").lower() in ("1", "true")
        timeout = request.query.get("timeoutSeconds", "")
        end = time.monotonic() + (int(timeout) if timeout.isdecimal() else 1800)
        try:
            head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
            connection.sendall(head.encode())
            while (left := end - time.monotonic()) > 0 or watch.silent:
                try:
                    line = watch.lines.get(timeout=None if watch.silent else min(left, _BOOKMARK_SECONDS))
                except queue.Empty:
                    with self.world.lock:
                        line = store.bookmark() if bookmarks and watch.lines.empty() else b""
                if line is None:
                    break
                if line and not watch.silent:
                    send(table_line(store, line) if request.wants_table else line)
            if watch.silent:
                return False
            with contextlib.suppress(OSError):
                send(b"")
            return True
        finally:
            self._forget(watch)

    def _forget(self, watch: Watch) -> None:
        with self.world.lock:
            for store in self.etcd.watched:
                store.watches.discard(watch)


def _response(code: int, body: Json | bytes, retry_after: int) -> bytes:
    data = body if isinstance(body, bytes) else msgspec.json.encode(body)
    head = f"HTTP/1.1 {code} {HTTPStatus(code).phrase}\r\nContent-Type: application/json\r\n"
    head += f"Date: {formatdate(usegmt=True)}\r\n"
    if retry_after:
        head += f"Retry-After: {retry_after}\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data
