"""From bytes to a mapping: YAML or JSON, within limits that the daemon's memory can bear."""

import io
import json
import re
from collections.abc import Iterable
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
_TYPED = ("null", "bool", "int", "float")
_NO_NUMBER = re.compile(r":|^[-+]?0[xb]_+$")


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
    _measure(data, limits)
    return _KubernetesLoader(data, strict).first_document()


def _measure(data: bytes, limits: Limits) -> None:
    """The loader takes no limit, and makes a tree far larger than the file. So count first."""
    values = 0
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    for event in yaml.parse(data, Loader):
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise _refusal(event, "an alias with no anchor before it. Quote a value that begins with *.")
            values += sizes[str(event.anchor)]
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor or ""] = 1
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor or "", values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if len(opened) > _MAX_DEPTH + 1:
            raise _too_deep()
        if values > limits.values:
            raise _too_much(f"{limits.values:,} names and values")


class _Composer(yaml.composer.Composer):
    """An anchor may be set again, as YAML allows and PyYAML's composers do not."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if not self.check_event(yaml.AliasEvent):  # type: ignore[attr-defined]
            self.anchors.pop(self.peek_event().anchor, None)  # type: ignore[attr-defined]
        node = super().compose_node(parent, index)
        node.end_mark = None  # it is never shown, and costs much of the tree's memory
        return node


class _KubernetesLoader(_Composer, Loader):  # type: ignore[misc, valid-type]
    """Kubernetes' YAML, which has no dates, no sets and no base 60: `1:30` stays text."""

    def __init__(self, data: bytes, strict: bool) -> None:
        Loader.__init__(self, data)
        _Composer.__init__(self)
        self._strict = strict
        self._checked: set[yaml.Node] = set()

    def first_document(self) -> object:
        first = None
        while self.check_node():
            value = self.construct_document(node := self.get_node())
            if first is None:
                first = value
            elif value is not None and self._strict:
                raise _refusal(node, "a second document. Remove the `---` above it.")
        return first

    def resolve(self, kind: type[yaml.Node], text: str | None, implicit: object) -> str:
        if text and (len(text) > _LONGEST_NUMBER or _NO_NUMBER.search(text)):
            return f"{_TAG}str"
        return str(super().resolve(kind, text, implicit))

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        kind = node.tag.removeprefix(_TAG)
        with suppress(yaml.YAMLError, ValueError, LookupError):
            if kind in ("timestamp", "value", "merge"):
                return self.construct_scalar(node)
            if kind in ("str", "binary", "seq", "map") or (
                kind in _TYPED and len(node.value) <= _LONGEST_NUMBER
            ):
                return super().construct_object(node, deep=True)
        raise _refusal(
            node, "the tag is unknown or does not fit its value. Remove it, or quote from the ! on."
        )

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Checks a mapping's own names, before `<<` brings in others."""
        if node not in self._checked:
            self._checked.add(node)
            if not all(isinstance(name, yaml.ScalarNode) for name, _ in node.value):
                raise _refusal(
                    node, "a name is a list or a mapping. Fill in any {{ template }}, or quote it."
                )
            _mapping(((name.value, None) for name, _ in node.value if name.value != "<<"), self._strict)
            for number, name in enumerate(name for name, _ in node.value if name.tag == f"{_TAG}merge"):
                name.value += str(number)  # or PyYAML would drop all but the last `<<`
        try:
            super().flatten_mapping(node)
        except yaml.YAMLError:
            raise _refusal(node, "`<<` takes only mappings. Give it an alias of one.") from None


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


def _refusal(place: Any, problem: str) -> _ContentError:
    return _ContentError(f"line {place.start_mark.line + 1}: {problem}")


def _too_much(limit: str) -> _ContentError:
    return _ContentError(f"over {limit}, with any aliases written out. Check that this is the right file.")


def _too_deep() -> _ContentError:
    return _ContentError(f"nested over {_MAX_DEPTH} levels deep. Check its brackets and aliases.")
