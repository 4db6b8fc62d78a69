"""One kind of object in etcd: versions, lists and watches."""

import itertools
import queue
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from hotplug.sim.api.errors import ApiError, Json

_REMEMBERED_CHANGES = 1000
_LABEL_TERM = re.compile(r"\s*(?:(!?)\s*(\w[-\w./]*)|(\w[-\w./]*)\s*(==?|!=)\s*([-\w.]*))\s*")


class Revision:
    """The counter behind every resourceVersion."""

    value = 100


@dataclass(frozen=True, slots=True)
class Stored:
    value: Json
    """Never changed once stored."""
    encoded: bytes


@dataclass(frozen=True, slots=True)
class Selector:
    """Equality on fields, such as `spec.nodeName=sim`; and equality or existence of labels."""

    terms: tuple[tuple[str, str, bool], ...] = ()
    labels: tuple[tuple[str, str | None, bool], ...] = ()
    """A value of None stands for any."""

    @classmethod
    def parse(cls, text: str, labels: str = "") -> "Selector":
        terms = []
        for term in filter(None, text.split(",")):
            path, _, value = term.replace("==", "=").partition("=")
            if path.count(".") != 1 and path.rstrip("!") not in ("reason", "type"):
                raise ApiError(400, f"field label not supported: {path}")
            terms.append((path.rstrip("!"), value, not path.endswith("!")))
        return cls(tuple(terms), tuple(map(_label_term, labels.split(","))) if labels else ())

    def matches(self, stored: Stored | None) -> bool:
        if stored is None:
            return False
        for path, value, equal in self.terms:
            section, _, name = path.rpartition(".")
            fields = stored.value.get(section, {}) if section else stored.value
            if (fields.get(name, "") == value) != equal:
                return False
        labels = stored.value["metadata"].get("labels", {})
        return all(
            (key in labels and value in (None, labels[key])) == wanted for key, value, wanted in self.labels
        )


def _label_term(text: str) -> tuple[str, str | None, bool]:
    if not (found := _LABEL_TERM.fullmatch(text)):
        raise ApiError(400, f"unable to parse requirement: {text}")
    negation, bare, key, operator, value = found.groups()
    return (bare, None, not negation) if bare else (key, value, operator != "!=")


@dataclass(slots=True, eq=False)
class Watch:
    selector: Selector
    lines: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)
    """None ends it."""
    silent: bool = False

    def offer(self, old: Stored | None, new: Stored, deleted: bool) -> None:
        before, after = self.selector.matches(old), not deleted and self.selector.matches(new)
        if before or after:
            kind = "MODIFIED" if before and after else "ADDED" if after else "DELETED"
            self.lines.put(watch_line(kind, new.encoded))


def watch_line(kind: str, encoded: bytes) -> bytes:
    return b'{"type":"%s","object":%s}\n' % (kind.encode(), encoded)


class Store:
    """Keys are `name` or `namespace/name`. Callers hold the world's lock."""

    def __init__(self, kind: str, revision: Revision, api_version: str = "v1") -> None:
        self.kind, self._api_version = kind, api_version
        self.watches: set[Watch] = set()
        self._revision = revision
        self._objects: dict[str, Stored] = {}
        self._changes: deque[tuple[int, Stored | None, Stored, bool]] = deque()
        self._forgotten = 0

    def __contains__(self, key: str) -> bool:
        return key in self._objects

    def get(self, key: str) -> Stored:
        if key not in self._objects:
            raise ApiError(404, f'{self.kind.lower()}s "{key.rpartition("/")[2]}" not found')
        return self._objects[key]

    def put(self, key: str, value: Json) -> Stored:
        old = self._objects.get(key)
        self._objects[key] = self._record(old, value, deleted=False)
        return self._objects[key]

    def delete(self, key: str) -> None:
        if old := self._objects.pop(key, None):
            self._record(old, old.value, deleted=True)

    def listing(self, selector: Selector, *, limit: int = 0, resume: str = "") -> bytes:
        version, _, after = resume.partition(" ")
        keys = sorted(key for key in self._objects if key > after)
        found: Iterator[str] = (key for key in keys if selector.matches(self._objects[key]))
        page = list(itertools.islice(found, limit or None))
        metadata = {"resourceVersion": version or str(self._revision.value)}
        if next(found, None):
            metadata["continue"] = f"{metadata['resourceVersion']} {page[-1]}"
        items = [msgspec.Raw(self._objects[key].encoded) for key in page]
        return msgspec.json.encode(
            {
                "kind": f"{self.kind}List",
                "apiVersion": self._api_version,
                "metadata": metadata,
                "items": items,
            }
        )

    def watch(self, selector: Selector, since: int) -> Watch:
        watch = Watch(selector)
        self.watches.add(watch)
        if not since:
            for stored in self._objects.values():
                watch.offer(None, stored, False)
        elif since < self._forgotten:
            _expire(watch)
        else:
            for version, old, new, deleted in self._changes:
                if version > since:
                    watch.offer(old, new, deleted)
        return watch

    def bookmark(self) -> bytes:
        metadata = {"resourceVersion": str(self._revision.value)}
        mark = {"kind": self.kind, "apiVersion": self._api_version, "metadata": metadata}
        return watch_line("BOOKMARK", msgspec.json.encode(mark))

    def compact(self) -> None:
        """Forget the past: open watches end with 410, and so do new ones from an old version."""
        self._revision.value += 1
        self._forgotten = self._revision.value
        self._changes.clear()
        for watch in self.watches:
            _expire(watch)

    def _record(self, old: Stored | None, value: Json, *, deleted: bool) -> Stored:
        self._revision.value += 1
        value = value | {"metadata": value["metadata"] | {"resourceVersion": str(self._revision.value)}}
        new = Stored(value, msgspec.json.encode(value))
        self._changes.append((self._revision.value, old, new, deleted))
        if len(self._changes) > _REMEMBERED_CHANGES:
            self._forgotten = self._changes.popleft()[0]
        for watch in self.watches:
            watch.offer(old, new, deleted)
        return new


def _expire(watch: Watch) -> None:
    watch.lines.put(
        watch_line("ERROR", msgspec.json.encode(ApiError(410, "too old resource version").status))
    )
    watch.lines.put(None)
