"""How stored values are written and read."""

from typing import Any, TypeVar

import msgspec

from hotplug.model.idset import IdSet

T = TypeVar("T")


class Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


def encode(value: object, *, sort: bool = True) -> str:
    """Sorted, equal values give equal text; but only keys that are text can be sorted."""
    return msgspec.json.encode(value, enc_hook=str, order="deterministic" if sort else None).decode()


def _decode_ids(_kind: type, text: Any) -> IdSet:
    return IdSet.parse(str(text))


def decode(text: str | bytes, model: type[T]) -> T | None:
    """None if it is garbled."""
    try:
        return msgspec.json.decode(text, type=model, dec_hook=_decode_ids)
    except (ValueError, RecursionError):
        return None
