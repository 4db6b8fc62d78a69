"""From bytes to a mapping: YAML or JSON, and the bound on aliases."""

import json
from contextlib import suppress
from typing import Any

import yaml

from hotplug.model.errors import InputError

_MAX_VALUES = 200_000
_MAX_DEPTH = 50


class _Loader(yaml.SafeLoader):
    """Kubernetes' YAML has no dates and no base 60: `1:30` stays text."""


def _number_or_text(loader: _Loader, node: yaml.ScalarNode) -> object:
    if ":" in node.value or node.tag.endswith("timestamp"):
        return node.value
    return yaml.SafeLoader.yaml_constructors[node.tag](loader, node)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number_or_text)


def read_mapping(data: bytes, source: str, strict: bool) -> dict[str, Any]:
    try:
        value = _load(data, source, strict)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cure = _syntax_cure((mark.buffer or "").lstrip("\ufeff").splitlines(), mark.line) if mark else ""
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(f"{source}: {place}not valid YAML or JSON. {cure}") from None
    except yaml.reader.ReaderError as error:
        # A control character's position counts characters, and that of a bad byte counts bytes.
        before = data.decode(errors="replace") if error.encoding == "unicode" else data.decode("latin-1")
        line = before.count("\n", 0, error.position) + 1
        raise InputError(f"{source}: line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{source}: not valid YAML or JSON. Save it as plain UTF-8 text.") from None
    if not isinstance(value, dict | None):
        raise InputError(f"{source}: expected `name: value` lines, with a space after each colon.")
    return value or {}


def _syntax_cure(lines: list[str], at: int) -> str:
    line = "".join(lines[at : at + 1])
    if line.startswith("```"):
        return "Remove the ``` lines."
    # The parser may stumble only on a line after one of these.
    for number, each in enumerate(lines[: at + 1], start=1):
        if "\xa0" in each.partition("#")[0]:
            return f"Replace the no-break space on line {number} with a plain space."
    if any(each.lstrip().startswith("//") for each in lines[max(at - 1, 0) : at + 1]):
        return "Remove the // comment, or start it with # instead."
    return "Indent with spaces, not tabs." if "\t" in line else "Check indentation and quotes."


def _load(data: bytes, source: str, strict: bool) -> object:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if strict:
            _refuse_repeats([name for name, _ in pairs], source)
        return dict(pairs)

    with suppress(json.JSONDecodeError, UnicodeDecodeError):
        return json.loads(data, object_pairs_hook=unique)  # it may be indented with tabs, which YAML refuses
    nodes = [node for node in yaml.compose_all(data, _Loader) if not node.tag.endswith(":null")]
    if not nodes:
        return None
    if strict and len(nodes) > 1:
        raise InputError(f"{source}: line {nodes[1].start_mark.line}: a second document. Remove the `---`.")
    _weigh(nodes[0], {}, 0, source, strict)
    return _Loader("").construct_document(nodes[0])


def _weigh(node: yaml.Node, known: dict[int, int], depth: int, source: str, strict: bool) -> int:
    """How many values `node` expands to, counted before any alias is expanded."""
    if id(node) not in known:
        children: list[yaml.Node] = []
        if isinstance(node, yaml.MappingNode):
            children = [part for pair in node.value for part in pair]
            if strict:
                names = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
                _refuse_repeats(names, source)
        elif isinstance(node, yaml.SequenceNode):
            children = node.value
        weight = _MAX_VALUES + 1
        if depth <= _MAX_DEPTH:
            weight = 1 + sum(_weigh(child, known, depth + 1, source, strict) for child in children)
        if weight > _MAX_VALUES:
            raise InputError(f"{source}: its aliases or nesting expand without bound. Write the values out.")
        known[id(node)] = weight
    return known[id(node)]


def _refuse_repeats(names: list[str], source: str) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen and name != "<<":
            raise InputError(f"{source}: {name}: given twice. Keep one.")
        seen.add(name)
