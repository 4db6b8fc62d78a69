"""YAML or JSON as people save it, read with bounds on size and on alias expansion."""

import difflib
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from hotplug.model.errors import FieldError, InputError
from hotplug.model.syntax import Limits, read_mapping

T = TypeVar("T")
MAX_BYTES = 1 << 20
SMALL = Limits(values=10_000, characters=100_000)
LARGE = Limits(values=30_000, characters=MAX_BYTES)
"""For a kubeconfig, which may hold hundreds of clusters and their certificates."""
_type_info: Callable[[Any], msgspec.inspect.Type] = functools.cache(msgspec.inspect.type_info)
_KINDS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "array": "a list",
    "object": "`name: value` lines",
}


def parse_document(
    data: bytes, *, source: str, strict: bool = True, limits: Limits = SMALL
) -> dict[str, Any]:
    """The mapping in `data`; empty for an empty file.

    `strict` refuses a repeated key or a second document. The kubelet tolerates both in its own files.
    No error quotes the text, which may hold a credential.
    """
    if len(data) > MAX_BYTES:
        raise InputError(f"{source}: the file is over 1 MiB. Check that this is the right file.")
    return read_mapping(data, source, strict, limits)


def convert(value: object, model: type[T], *, source: str, hook: Callable[..., Any] | None = None) -> T:
    """`value` as a msgspec model. A misspelt field is answered with the nearest right one."""
    if isinstance(value, dict) and str(value.get("version")).strip() in ("1", "1.0"):
        value = value | {"version": 1}
    if value:
        _check_names(value, _type_info(model), source, "")
    try:
        return msgspec.convert(value, model, strict=False, dec_hook=hook)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        field = path.strip(".`")
        if expected := re.match(r"Expected `(bool|int|float|str|array|object)(?: \| null)?`, got", problem):
            problem = f"expected {_KINDS[expected[1]]}"
        raise FieldError(source, field, f"{problem.rstrip('.')}.") from None


def nearest(name: str, names: Iterable[str]) -> str:
    """The sentence that follows an unknown name."""
    known = {_plain(each): each for each in names}
    close = difflib.get_close_matches(_plain(name[:100]), known, n=1)
    return f"Did you mean {known[close[0]]}?" if close else f"Choose from {', '.join(known.values())}."


def _plain(name: str) -> str:
    return re.sub(r"[-_]", "", name).lower()


def _check_names(value: object, info: msgspec.inspect.Type, source: str, path: str) -> None:
    if isinstance(info, msgspec.inspect.UnionType):
        for member in info.types:
            _check_names(value, member, source, path)
    elif isinstance(info, msgspec.inspect.CollectionType) and isinstance(value, list):
        for index, item in enumerate(value):
            _check_names(item, info.item_type, source, f"{path}[{index}]")
    elif isinstance(info, msgspec.inspect.LiteralType) and value is not None and value not in info.values:
        cure = nearest(str(value), map(str, info.values))
        raise FieldError(source, path, f'"{value}" is not a choice. {cure}')
    elif isinstance(info, msgspec.inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in info.fields}
        for name, item in value.items():
            place = f"{path}.{name}".lstrip(".")
            if name in fields:
                _check_names(item, fields[name], source, place)
            elif info.forbid_unknown_fields:
                raise FieldError(source, place, f"no such field. {nearest(str(name), fields)}")
