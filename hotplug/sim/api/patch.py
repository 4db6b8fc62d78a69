"""Merge patches, JSON patches, and the spelling that the API server gives to quantities."""

import copy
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


def apply_operations(old: Any, operations: list[Any]) -> Any:
    """A JSON patch. As in the API server's library, a test takes a missing key for null."""
    new = copy.deepcopy(old)
    try:
        for operation in operations:
            _apply(new, operation)
    except (AttributeError, LookupError, TypeError, ValueError):
        refusal = ApiError(422, "the server rejected our request due to an error in our request")
        refusal.status["details"] = {}
        raise refusal from None
    return new


def _apply(parent: Any, operation: Any) -> None:
    *way, name = (part.replace("~1", "/").replace("~0", "~") for part in operation["path"].split("/")[1:])
    for part in way:
        parent = parent[int(part) if isinstance(parent, list) else part]
    key = name
    if isinstance(parent, list):
        key = len(parent) if name == "-" else int(name)
    match operation["op"]:
        case "test" if operation["value"] == (parent[key] if isinstance(parent, list) else parent.get(key)):
            pass
        case "add" if isinstance(parent, dict):
            parent[key] = copy.deepcopy(operation["value"])
        case "add" if key <= len(parent):
            parent.insert(key, copy.deepcopy(operation["value"]))
        case "replace":
            parent[key] = copy.deepcopy(operation["value"])
        case "remove":
            del parent[key]
        case _:
            raise ValueError(operation)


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
