"""How stored values are written and read."""

from typing import Annotated, Any, TypeVar

import msgspec

from hotplug.model.idset import IdSet
from hotplug.model.node_resources import NodeResources

T = TypeVar("T")
Seconds = Annotated[float, msgspec.Meta(ge=0, lt=1e11)]
"""A time or a duration. Anybody who may annotate a Node can store one, and no date is as large as a float."""
_MOST_IDS = 1 << 21
"""More memory blocks than any machine has. A longer list takes gigabytes to go through."""


class Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


def encode(value: object, *, sort: bool = True) -> str:
    """Sorted, equal values give equal text; but only keys that are text can be sorted."""
    return msgspec.json.encode(
        value, enc_hook=_encode_value, order="deterministic" if sort else None
    ).decode()


def _encode_value(value: IdSet | NodeResources) -> object:
    return value.texts() if isinstance(value, NodeResources) else str(value)


def _decode_value(kind: type, stored: Any) -> IdSet | NodeResources:
    if kind is NodeResources:
        return NodeResources.parse(msgspec.convert(stored, dict[str, str]))
    ids = IdSet.parse(str(stored))
    if len(ids) > _MOST_IDS:
        raise ValueError("no machine has that many parts")
    return ids


def encode_over(value: Stored, stored: str) -> str:
    """As `encode`, but the fields of `stored` that this version does not know are kept."""
    written = msgspec.json.decode(encode(value))
    _keep_unknown(value, decode(stored, dict[str, Any]), written)
    return encode(written)


def _keep_unknown(value: object, old: object, new: dict[str, Any]) -> None:
    if isinstance(value, Stored) and isinstance(old, dict):
        fields = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
        for name, item in old.items():
            if name not in fields:
                new[name] = item
            elif name in new:
                _keep_unknown(fields[name], item, new[name])


def decode(text: str | bytes, model: type[T]) -> T | None:
    """None if it is garbled, or holds what cannot be true."""
    try:
        return msgspec.json.decode(text, type=model, dec_hook=_decode_value)
    except (ValueError, RecursionError):
        return None
