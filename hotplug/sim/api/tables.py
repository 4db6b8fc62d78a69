"""The columns of `kubectl get`, which the API server works out."""

import re
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import msgspec

from hotplug.model.quantity import parse_whole
from hotplug.model.text import human_bytes, span
from hotplug.sim.api.errors import Json
from hotplug.sim.api.pools import definition
from hotplug.sim.api.store import Store, watch_line

_Column = tuple[str, Callable[[Json], object], int]
"""A heading, its cell, and 1 if only `-o wide` shows it."""
_STEP = re.compile(r'\.(\w+)(?:\[\?\(@\.type=="(\w+)"\)\])?')


def table_line(store: Store, line: bytes) -> bytes:
    """One change in a watch."""
    change = msgspec.json.decode(line)
    if change["type"] in ("ERROR", "BOOKMARK"):
        return line
    return watch_line(change["type"], msgspec.json.encode(table(store, change["object"])))


def table(store: Store, found: Json) -> Json:
    """Of one object, or of a list."""
    columns, items = _columns(store.kind), found.get("items", [found])
    metadata = {
        key: text for key, text in found["metadata"].items() if key in ("resourceVersion", "continue")
    }
    headings = [
        {"name": name, "type": "string", "format": "name" if name == "Name" else "", "priority": priority}
        for name, _, priority in columns
    ]
    rows = [{"cells": [cell(each) for _, cell, _ in columns], "object": each} for each in items]
    head = {"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": metadata}
    return head | {"columnDefinitions": headings, "rows": rows}


def _columns(kind: str) -> list[_Column]:
    def column(name: str, path: str, priority: int = 0) -> _Column:
        return name, partial(_age if path.endswith("Timestamp") else _find, path), priority

    name, age = column("Name", ".metadata.name"), column("Age", ".metadata.creationTimestamp")
    match kind:
        case "Node":
            # A real one shows no size. Here that is what there is to see.
            sizes = (column("CPUs", ".status.capacity.cpu"), ("Memory", _memory, 0))
            return [name, ("Status", _node_status, 0), *sizes, age]
        case "Pod":
            return [name, ("Status", _pod_status, 0), column("Node", ".spec.nodeName"), age]
        case "Event":
            what = (column("Type", ".type"), column("Reason", ".reason"), ("Object", _subject, 0))
            return [column("Last Seen", ".lastTimestamp"), *what, column("Message", ".message")]
    listed = definition()["additionalPrinterColumns"]
    return [name, *(column(each["name"], each["jsonPath"], each.get("priority", 0)) for each in listed)]


def _find(path: str, value: Any) -> Any:
    """As much of JSONPath as the definition's columns use."""
    for name, kind in _STEP.findall(path):
        value = (value or {}).get(name)
        if kind:
            value = next((each for each in value or () if each["type"] == kind), None)
    return value


def _age(path: str, value: Json) -> str:
    stamp = _find(path, value)
    return span(time.time() - datetime.fromisoformat(stamp).timestamp()) if stamp else ""


def _memory(node: Json) -> str:
    return human_bytes(parse_whole(node["status"]["capacity"]["memory"]))


def _node_status(node: Json) -> str:
    ready = "Ready" if _find('.status.conditions[?(@.type=="Ready")].status', node) == "True" else "NotReady"
    return f"{ready},SchedulingDisabled" if node["spec"].get("unschedulable") else ready


def _pod_status(pod: Json) -> object:
    return pod["status"].get("reason") or pod["status"]["phase"]


def _subject(event: Json) -> str:
    about = event.get("involvedObject", {})
    return f"{about.get('kind', '').lower()}/{about.get('name')}"
