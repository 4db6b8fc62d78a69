"""Merge patches, and the spelling that the API server gives to quantities."""

import re
from typing import Any

from hotplug.model.quantity import format_binary, format_milli, parse_milli
from hotplug.sim.api.errors import ApiError

_MERGED_BY_TYPE = ("conditions", "addresses")


def merge(old: Any, patch: Any, *, strategic: bool, name: str = "") -> Any:
    """A plain merge patch replaces every list. A strategic one merges conditions by their type."""
    if isinstance(patch, dict):
        replace = not isinstance(old, dict) or patch.get("$patch") == "replace"
        merged = {} if replace else dict(old)
        for key, value in patch.items():
            if value is None:
                merged.pop(key, None)
            elif not key.startswith("$"):
                merged[key] = merge(merged.get(key), value, strategic=strategic, name=key)
        return merged
    if strategic and isinstance(patch, list) and name in _MERGED_BY_TYPE:
        items = {item["type"]: item for item in old or ()}
        for item in patch:
            if not isinstance(item, dict) or "type" not in item:
                raise ApiError(500, f"{name}: an item does not contain declared merge key: type")
            if item.get("$patch") == "delete":
                items.pop(item["type"], None)
            else:
                items[item["type"]] = merge(items.get(item["type"]), item, strategic=True)
        return list(items.values())
    return patch


def canonical(quantity: object) -> str:
    """The suffix chooses the family: 2048Mi becomes 2Gi, and 2000000 becomes 2M, but 1024 stays."""
    text = str(quantity)
    try:
        milli = parse_milli(text)
    except ValueError:
        raise ApiError(422, f'Invalid value: "{text}": must be a quantity of zero or more') from None
    if text.endswith("i") and milli % 1000 == 0:
        return format_binary(milli // 1000)
    if re.search("[eE][-+]?[0-9]", text) and milli:
        exponent = -3
        while milli % 1000 == 0:
            milli, exponent = milli // 1000, exponent + 3
        return f"{milli}e{exponent}" if exponent else str(milli)
    return format_milli(milli)
