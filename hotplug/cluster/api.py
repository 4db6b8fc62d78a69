"""HTTP to the API server: deadlines on everything, fresh credentials when the old ones lapse."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from hotplug import __version__
from hotplug.cluster.credentials import Credentials, load_credentials
from hotplug.cluster.kubeconfig import SERVICE_ACCOUNT
from hotplug.cluster.transport import open_pool
from hotplug.model.errors import HotplugError
from hotplug.model.text import printable

T = TypeVar("T")
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_LONGEST_RETRY_AFTER = 60


class ApiError(HotplugError):
    def __init__(self, message: str, *, status: int = 0, retry_after: float = 0, cure: str = "") -> None:
        super().__init__(message, cure=cure)
        self.status = status
        """The HTTP status; 0 if there was no answer."""
        self.retry_after = retry_after

    @property
    def is_refusal(self) -> bool:
        """The server will not take this write, as opposed to failing at it."""
        return self.status in (400, 403, 422)


class _Details(msgspec.Struct):
    causes: list[msgspec.Raw] | None = None


class _Status(msgspec.Struct):
    message: str = ""
    details: _Details | None = None


def _encode(body: object) -> bytes:
    """As Go does: a JSON patch's test compares the spelling of two strings, and not their value."""
    payload = msgspec.json.encode(body)
    for character in "<>&\u2028\u2029":
        payload = payload.replace(character.encode(), b"\\u%04x" % ord(character))
    return payload


def decode(data: bytes | msgspec.Raw, model: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=model)
    except msgspec.DecodeError:
        raise ApiError(
            "the API server's answer is not what Kubernetes sends.", cure="Check the kubeconfig."
        ) from None


class Api:
    def __init__(
        self,
        kubeconfig: str | Sequence[str],
        *,
        context: str | None = None,
        root: str = "",
        rotated_certificate: str | None = None,
        timeout: float = 10,
    ) -> None:
        """Several files are merged, as for KUBECONFIG; an empty list means the pod's service account.

        Absolute paths in them lie under `root`. So does `rotated_certificate`, where a kubelet keeps its own.
        """
        paths = [kubeconfig] if isinstance(kubeconfig, str) else kubeconfig
        self.kubeconfig = os.pathsep.join(paths) or SERVICE_ACCOUNT
        self.timeout = timeout
        self._load = partial(
            load_credentials, paths, context=context, root=root, rotated_certificate=rotated_certificate
        )
        self._lock = threading.Lock()
        self._date = "", 0.0
        self._session: tuple[Credentials, urllib3.PoolManager] | None = None
        self._quiet_until: dict[tuple[str, str], float] = {}
        """By method and path. The API server throttles each kind of request apart, and so does this."""

    def server_time(self) -> float | None:
        """The time now by the API server's clock, to about a second. None until it has answered."""
        header, received = self._date
        date = parsedate_tz(header)
        return mktime_tz(date) + time.monotonic() - received if date else None

    def close(self) -> None:
        with self._lock:
            if self._session:
                self._session[1].clear()
            self._session = None

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        as_user: str = "",
    ) -> bytes:
        """`as_user` is a user to impersonate."""
        with self.open(
            method, path, query=query, body=body, content_type=content_type, as_user=as_user
        ) as response:
            return response.read()

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        silence: float | None = None,
        as_user: str = "",
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response, still unread. `silence` is how long it may send nothing."""
        if (wait := self._quiet_until.get((method, path), 0) - time.monotonic()) > 0:
            raise ApiError("the API server has asked for fewer requests.", status=429, retry_after=wait)
        target = f"{path}?{urlencode(query)}" if query else path
        payload = None if body is None else _encode(body)
        try:
            response = self._send(method, target, payload, content_type, silence, as_user)
            if response.status == 401:  # the kubelet has rotated its certificate, or a token has lapsed
                response.drain_conn()
                self.close()
                response = self._send(method, target, payload, content_type, silence, as_user)
            try:
                if response.status >= 300:
                    raise self._refusal(method, path, content_type, response)
                self._date = response.headers.get("Date", ""), time.monotonic()
                yield response
            finally:
                response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error, urllib3.exceptions.SSLError | urllib3.exceptions.ProtocolError):
                self.close()
            route = " through its proxy" if isinstance(error, urllib3.exceptions.ProxyError) else ""
            message = f"cannot reach the API server of {self.kubeconfig}{route}: {_cause(error)}."
            raise ApiError(message) from None

    def _send(
        self,
        method: str,
        target: str,
        payload: bytes | None,
        content_type: str,
        silence: float | None,
        as_user: str,
    ) -> urllib3.BaseHTTPResponse:
        credentials, pool = self._connect()
        headers = urllib3.HTTPHeaderDict(
            {"Impersonate-User": as_user} if as_user else credentials.impersonation
        )
        headers.update({"Accept": "application/json", "User-Agent": f"hotplug/{__version__}"})
        if payload is not None:
            headers["Content-Type"] = content_type
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        try:
            return pool.urlopen(
                method,
                credentials.server + target,
                body=payload,
                headers=headers,
                redirect=False,
                retries=False,
                preload_content=False,
                timeout=urllib3.Timeout(connect=self.timeout, read=silence or self.timeout),
            )
        except ValueError:  # its text would quote the header
            self.close()
            raise ApiError(
                f"{self.kubeconfig}: the server or the token is malformed.", cure="Check both."
            ) from None

    def _connect(self) -> tuple[Credentials, urllib3.PoolManager]:
        with self._lock:
            if self._session is None or self._session[0].expired:
                found = self._load()
                pool = open_pool(found, source=self.kubeconfig)
                if self._session:
                    self._session[1].clear()
                self._session = found, pool
            return self._session

    def _refusal(
        self, method: str, path: str, content_type: str, response: urllib3.BaseHTTPResponse
    ) -> ApiError:
        try:
            status = decode(response.read(), _Status)
        except ApiError:
            status = _Status(response.reason or "")
        # A failed test has details that name no cause, unlike an invalid object or a webhook's refusal.
        if response.status == 422 and content_type == JSON_PATCH and status.details == _Details():
            return ApiError(f"{path} has changed since it was read.", status=409)
        detail = status.message
        if (session := self._session) and session[0].authorization:  # a proxy may quote what it refused
            detail = detail.replace(session[0].authorization.rpartition(" ")[2], "***")
        detail = printable(detail, 300)
        header = response.headers.get("Retry-After", "")
        retry_after = min(int(header), _LONGEST_RETRY_AFTER) if header.isdecimal() else 0
        # An eviction's 429 is a disruption budget speaking, not an overloaded server.
        if response.status == 429 and not path.endswith("/eviction"):
            now = time.monotonic()
            standing = {request: until for request, until in self._quiet_until.items() if until > now}
            self._quiet_until = standing | {(method, path): now + retry_after}
        cure = f"Check the credentials in {self.kubeconfig}." if response.status in (401, 403) else ""
        if cure and path.endswith("/eviction") and self.kubeconfig == SERVICE_ACCOUNT:
            cure = "Set rbac.eviction=true in the chart."
        message = f"the API server answered {method} {path} with {response.status}: {detail.rstrip('.')}."
        return ApiError(message, status=response.status, retry_after=retry_after, cure=cure)


def _cause(error: BaseException) -> str:
    """The innermost reason: urllib3's own text holds object addresses, so no two would be alike."""
    while inner := error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None):
        error = inner
    if isinstance(error, TimeoutError | urllib3.exceptions.ReadTimeoutError):
        return "timed out"
    if isinstance(error, OSError):  # a proxy's refusal has only a text
        return printable(error.strerror or str(error), 300)
    return "the connection broke"
