"""A local copy of a few API objects, kept current by a watch."""

import random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
import urllib3

from hotplug.cluster.api import Api, ApiError, decode

T = TypeVar("T")


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    code: int = 0


class _List(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw] | None = None


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Reflector(Generic[T]):
    def __init__(self, api: Api, path: str, *, selector: str, read: Callable[[bytes], T]) -> None:
        self._api = api
        self._path = path
        self._query = {"fieldSelector": selector} if selector else {}
        self._read = read
        self._lock = threading.Lock()
        self._items: dict[tuple[str, str], tuple[str, T]] | None = None
        self._version = ""
        self._stream: urllib3.BaseHTTPResponse | None = None

    def items(self) -> list[T] | None:
        """None until the first list has arrived."""
        with self._lock:
            return None if self._items is None else [item for _, item in self._items.values()]

    def refresh(self) -> list[T]:
        listing = decode(self._api.request("GET", self._path, query=self._query), _List)
        items = {}
        for raw in listing.items or []:
            meta = decode(raw, _Object).metadata
            items[meta.namespace, meta.name] = (meta.resource_version, self._read(bytes(raw)))
        with self._lock:
            self._items, self._version = items, listing.metadata.resource_version
        return [item for _, item in items.values()]

    def note(self, raw: bytes) -> T:
        """Take in the answer to a write of our own, which is ahead of the watch."""
        item = self._read(raw)
        self._store(decode(raw, _Object).metadata, item)
        return item

    def _store(self, meta: _Metadata, item: T | None) -> bool:
        """Whether anything changed."""
        key = (meta.namespace, meta.name)
        with self._lock:
            if self._items is None:
                self._items = {}
            version, old = self._items.get(key, ("", None))
            if is_older(meta.resource_version, version):
                return False
            if item is None:
                self._items.pop(key, None)
            else:
                self._items[key] = (meta.resource_version, item)
            return item != old

    def follow(self, changed: Callable[[], None], *, period: float) -> None:
        """Watch for about `period` seconds. A watch that stays silent past its end raises ApiError."""
        if not self._version:
            self.refresh()
            changed()
        seconds = max(1, round(period * random.uniform(0.75, 1)))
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
                for line in _lines(stream):
                    if self._take(decode(line, _WatchEvent)):
                        changed()
        except ApiError as error:
            self._version = ""  # whatever was missed, a new list has it
            if error.status != 410:
                raise
        finally:
            self._stream = None

    def _take(self, event: _WatchEvent) -> bool:
        header = decode(event.object, _Object)
        if event.type == "ERROR":
            raise ApiError(f"the watch on {self._path} ended with {header.code}.", status=header.code)
        self._version = header.metadata.resource_version
        if event.type == "BOOKMARK":
            return False
        return self._store(
            header.metadata, None if event.type == "DELETED" else self._read(bytes(event.object))
        )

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
