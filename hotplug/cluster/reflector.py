"""A local copy of a few API objects, kept current by a watch."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
import urllib3

from hotplug.cluster.api import Api, ApiError, decode

T = TypeVar("T")
_PAGE = 250
_SHORT_WATCH = 1.0  # as in client-go


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Object(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    code: int = 0


class _List(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw] | None = None


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


def list_objects(
    api: Api, path: str, query: Mapping[str, str], read: Callable[[bytes], T]
) -> tuple[str, dict[tuple[str, str], T]]:
    """The list's resourceVersion, and its objects by namespace and name. Only one page is held at a time."""
    items, query = {}, {**query, "limit": str(_PAGE)}
    while True:
        page = decode(api.request("GET", path, query=query), _List)
        for raw in page.items or []:
            meta = decode(raw, _Object).metadata
            items[meta.namespace, meta.name] = read(bytes(raw))
        if not page.metadata.next_page:
            return page.metadata.resource_version, items
        query["continue"] = page.metadata.next_page


class Reflector(Generic[T]):
    def __init__(
        self, api: Api, path: str, *, selector: str, read: Callable[[bytes], T], resume_within: float = 0
    ) -> None:
        """A watch that could not be opened goes on with no new list, for up to `resume_within` seconds.

        After a longer gap etcd may have been restored, and a watch from a later version would stay silent.
        """
        self._api = api
        self._resume_within = resume_within
        self._path = path
        self._query = {"fieldSelector": selector}
        self._read = read
        self._lock = threading.Lock()
        self._items: dict[tuple[str, str], T] | None = None
        self._version = ""
        """The copy is complete up to this resourceVersion, so anything older is already in it."""
        self._must_list = True
        self._failed = False
        """Whether the last watch broke, expired or closed at once."""
        self._unopened = False
        """Whether the last watch got no answer or a 429, and so has missed nothing that it cannot ask for."""
        self._last_contact = 0.0
        self._stream: urllib3.BaseHTTPResponse | None = None

    def items(self) -> list[T] | None:
        """None until the first list has arrived."""
        with self._lock:
            return None if self._items is None else list(self._items.values())

    def refresh(self) -> list[T]:
        before = self._version
        version, items = list_objects(self._api, self._path, self._query, self._read)
        with self._lock:
            # Only what came during the list can overtake it. Otherwise an older list means a restored etcd.
            overtaken = self._version != before and is_older(version, self._version)
            if self._items is None or not overtaken:
                self._items, self._version = items, version
            self._must_list = self._unopened = False
            self._last_contact = time.monotonic()
            return list(self._items.values())

    def note(self, raw: bytes) -> T:
        """Take in the answer to a write of our own, ahead of the watch. Only for a copy of one object."""
        item = self._read(raw)
        self._store(decode(raw, _Object).metadata, item)
        return item

    def _store(self, meta: _Metadata, item: T | None) -> bool:
        """Whether anything changed."""
        key = (meta.namespace, meta.name)
        with self._lock:
            if is_older(meta.resource_version, self._version):
                return False
            if self._items is None:
                self._items = {}
            self._version, old = meta.resource_version, self._items.get(key)
            if item is None:
                self._items.pop(key, None)
            else:
                self._items[key] = item
            return item != old

    def follow(self, changed: Callable[[], None], *, period: float) -> None:
        """Watch for about `period` seconds.

        A watch that stays silent past its end raises ApiError. So does the second in a row that expires or
        closes at once, so that the caller backs off and reports it like any other failure.
        """
        if self._must_list or (
            self._unopened and time.monotonic() - self._last_contact >= self._resume_within
        ):
            self.refresh()
            changed()
        seconds = max(1, round(period * random.uniform(0.75, 1)))
        began, failed_before = time.monotonic(), self._failed and not self._unopened
        self._failed = True
        if self._watch(changed, seconds) and time.monotonic() - began >= min(seconds / 2, _SHORT_WATCH):
            self._failed = False
        elif failed_before:
            self._must_list = True
            cure = "Check the API server, and any proxy or load balancer before it."
            raise ApiError(f"each watch on {self._path} expires, or ends as soon as it starts. {cure}")

    def _watch(self, changed: Callable[[], None], seconds: int) -> bool:
        """False if it expired."""
        query: Mapping[str, str] = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        try:
            with self._api.open(
                "GET", self._path, query=query, silence=seconds + self._api.timeout
            ) as stream:
                self._stream = stream
                if self._unopened:
                    self._unopened = False
                    changed()
                for line in _lines(stream):
                    if self._take(decode(line, _WatchEvent)):
                        changed()
        except ApiError as error:
            self._unopened = self._stream is None and error.status in (0, 429)
            self._must_list = not self._unopened  # whatever was missed, a new list has it
            if error.status != 410:
                raise
            return False
        finally:
            self._stream = None
        self._last_contact = time.monotonic()
        return True

    def _take(self, event: _WatchEvent) -> bool:
        header = decode(event.object, _Object)
        if event.type == "ERROR":
            raise ApiError(f"the watch on {self._path} ended with {header.code}.", status=header.code)
        # A bookmark names no object, so it only moves the version on.
        absent = event.type in ("DELETED", "BOOKMARK")
        return self._store(header.metadata, None if absent else self._read(bytes(event.object)))

    def interrupt(self) -> None:
        """End the running watch, from another thread."""
        if stream := self._stream:
            with suppress(OSError, ValueError, RuntimeError):
                stream.shutdown()


def is_older(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def _lines(stream: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    rest = b""
    while chunk := stream.read1(65536):
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
