"""From bytes to a mapping: YAML or JSON, within limits that the daemon's memory can bear."""

import io
import json
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import yaml

from hotplug.model.errors import InputError

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
"""Kubernetes' parser is a port of libyaml, so the two agree on where a tab may stand."""
_MAX_JSON_BYTES = 1 << 16
_MAX_DEPTH = 50
_MAX_DIRECTIVES = 50
_LONGEST_NUMBER = 100
_TAG = "tag:yaml.org,2002:"
_TYPED = tuple(_TAG + name for name in ("null", "bool", "int", "float"))
_ENDS = (yaml.SequenceEndEvent, yaml.MappingEndEvent, yaml.StreamEndEvent)


@dataclass(frozen=True, slots=True)
class Limits:
    """Both count names as well as values, and an alias as all that it stands for."""

    values: int
    characters: int


class _ContentError(Exception):
    """What is wrong with a file, and the cure."""


def read_mapping(data: bytes, source: str, strict: bool, limits: Limits) -> dict[str, Any]:
    try:
        value = _load(data, strict, limits)
        _weigh(value, limits)
    except _ContentError as error:
        raise InputError(f"{source}: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: {_too_deep()}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cure = _syntax_cure(data, mark.line) if mark else ""
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(f"{source}: {place}not valid YAML or JSON. {cure}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(f"{source}: line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{source}: not valid YAML or JSON. Save it as plain UTF-8 text.") from None
    if not isinstance(value, dict | None):
        raise InputError(f"{source}: expected `name: value` lines, with a space after each colon.")
    return value or {}


def _syntax_cure(data: bytes, at: int) -> str:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace")
    before = line = ""
    for number, each in enumerate(islice(lines, at + 1), 1):
        before, line = line, each
        # The parser may stumble only on a line after one of these.
        if "\xa0" in line.partition("#")[0]:
            return f"Replace the no-break space on line {number} with a plain space."
    if line.startswith("```"):
        return "Remove the ``` lines."
    if any(each.lstrip().startswith("//") for each in (before, line)):
        return "Remove the // comment, or start it with # instead."
    return "Indent with spaces, not tabs." if "\t" in line else "Check indentation and quotes."


def _load(data: bytes, strict: bool, limits: Limits) -> object:
    # json cannot be stopped half way, so a large file goes to the YAML parser, which reads JSON too.
    if len(data) <= _MAX_JSON_BYTES:
        with suppress(json.JSONDecodeError, UnicodeDecodeError):
            return json.loads(data, object_pairs_hook=lambda pairs: _mapping(pairs, strict))
    if data.replace(b"\0", b"").count(b"%TAG") > _MAX_DIRECTIVES:  # libyaml compares each with every other
        raise _too_much(f"{_MAX_DIRECTIVES} %TAG lines")
    return _Builder(data, strict, limits).first_document()


class _Builder:
    """Makes values straight from the parser's events.

    PyYAML's own loader first makes a far larger tree of the whole file, and takes no limit.
    """

    def __init__(self, data: bytes, strict: bool, limits: Limits) -> None:
        self._loader, self._strict, self._limits = Loader(data), strict, limits
        self._anchors: dict[str, object] = {}
        self._values = 0

    def first_document(self) -> object:
        first = None
        for start in self._events():
            if isinstance(start, yaml.DocumentStartEvent):
                value = self._value(self._loader.get_event())
                if first is None:
                    first = value
                elif value is not None and self._strict:
                    raise _refusal(start, "a second document. Remove the `---`.")
        return first

    def _events(self) -> Iterator[Any]:
        while not isinstance(event := self._loader.get_event(), _ENDS):
            yield event

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > self._limits.values:
            raise _too_much(f"{self._limits.values:,} names and values")

    def _value(self, event: Any) -> object:
        self._count(1)
        value: object
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _refusal(event, "an alias with no anchor before it. Quote a value that begins with *.")
            return self._anchors[str(event.anchor)]
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif event.tag not in (None, "!", f"{_TAG}seq", f"{_TAG}map"):
            raise _bad_tag(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item) for item in self._events()]
        else:
            value = self._merged(event)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _scalar(self, event: Any) -> object:
        text, tag = event.value, event.tag
        if tag is None and len(text) <= _LONGEST_NUMBER:
            # Kubernetes' YAML has no dates and no base 60: `1:30` stays text.
            implied = self._loader.resolve(yaml.ScalarNode, text, event.implicit)
            tag = implied if implied in _TYPED and ":" not in text else None
        if tag in (None, "!", f"{_TAG}str", f"{_TAG}timestamp"):
            return text
        if tag == f"{_TAG}binary" or (tag in _TYPED and len(text) <= _LONGEST_NUMBER):
            with suppress(yaml.YAMLError, ValueError, LookupError):
                return self._loader.construct_document(yaml.ScalarNode(tag, text))
        if event.tag:
            raise _bad_tag(event)
        return text

    def _merged(self, event: Any) -> dict[Any, object]:
        """A mapping, with what its `<<` keys bring in."""
        pairs = [(self._value(key), self._value(self._loader.get_event())) for key in self._events()]
        if not all(isinstance(name, Hashable) for name, _ in pairs):
            raise _refusal(event, "a name is a list or a mapping. Fill in any {{ template }}, or quote it.")
        merged: dict[Any, object] = {}
        for value in (value for name, value in pairs if name == "<<"):
            for base in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _refusal(event, "`<<` takes only mappings. Give it an alias of one.")
                self._count(1 + len(base))
                merged |= base
        return merged | _mapping((pair for pair in pairs if pair[0] != "<<"), self._strict)


def _mapping(pairs: Iterable[tuple[Any, object]], strict: bool) -> dict[Any, object]:
    mapping: dict[Any, object] = {}
    for name, value in pairs:
        if strict and name in mapping:
            raise _ContentError(f"{str(name)[:80]}: given twice. Keep one.")
        mapping[name] = value
    return mapping


def _weigh(document: object, limits: Limits) -> None:
    """An alias costs nothing until something copies or prints it, so count as if that had happened."""
    values = characters = 0

    def visit(value: object, depth: int) -> None:
        nonlocal values, characters
        values += 1
        characters += len(value) if isinstance(value, str | bytes) else 0
        if depth > _MAX_DEPTH:
            raise _too_deep()
        if values > limits.values:
            raise _too_much(f"{limits.values:,} names and values")
        if characters > limits.characters:
            raise _too_much(f"{limits.characters:,} characters in names and values")
        if isinstance(value, dict | list):
            for child in chain(value, value.values()) if isinstance(value, dict) else value:
                visit(child, depth + 1)

    visit(document, 0)


def _refusal(event: Any, problem: str) -> _ContentError:
    return _ContentError(f"line {event.start_mark.line + 1}: {problem}")


def _bad_tag(event: Any) -> _ContentError:
    return _refusal(event, "the tag is unknown or does not fit its value. Remove it, or quote from the ! on.")


def _too_much(limit: str) -> _ContentError:
    return _ContentError(f"over {limit}, with any aliases written out. Check that this is the right file.")


def _too_deep() -> _ContentError:
    return _ContentError(f"nested over {_MAX_DEPTH} levels deep. Check its brackets and aliases.")
