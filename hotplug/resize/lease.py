"""One resize of a node at a time. The record on the Node is the lease, and is renewed while we live."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import structs

from hotplug.cluster.client import Cluster
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node, NodePatch
from hotplug.model.resize import RESIZE, VERSION, RefusedError, ResizeRecord, resize_record
from hotplug.model.stored import encode

_CLOCK_SKEW = 300
_RENEWALS = 5
_PICK_UP_WITHIN = 3600
"""After this many seconds, the same command is a new one."""


class LeaseLostError(HotplugError):
    pass


class Lease:
    def __init__(self, cluster: Cluster, *, by: str, duration: float) -> None:
        self._cluster, self._duration = cluster, duration
        self._lock, self._released = threading.Lock(), threading.Event()
        self.record = ResizeRecord(version=VERSION, holder=secrets.token_hex(6), by=by)

    def acquire(self, *, pause: Callable[[], None], say: Callable[[str], None]) -> None:
        """`record` then holds what an unfinished resize has left."""
        node = self._cluster.fetch_node()
        first, began = resize_record(node), time.monotonic()
        # Only watching tells a live holder from a dead one, since the two clocks may differ.
        if first and first.is_held(time.time(), self._duration + _CLOCK_SKEW):
            say(f"Waiting to see whether the resize by {first.by} is still at work.")
            while time.monotonic() - began < self._duration and resize_record(node) == first:
                pause()
                node = self._cluster.fetch_node()

        def claim(node: Node) -> NodePatch:
            other = resize_record(node)
            if other and other.holder and other != first:
                raise RefusedError(f"{other.by} is resizing {node.name}. Try again when that has ended.")
            if other:
                self.record = structs.replace(recent(other), holder=self.record.holder, by=self.record.by)
            return self._patch()

        self._cluster.update(claim)
        threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()

    def note(self, **fields: Any) -> Node:
        """Store these fields of the record. It also proves that the lease is still ours."""
        with self._lock:
            self.record = structs.replace(self.record, **fields)
            return self._cluster.update(lambda node: self._own(node, self._patch()))

    def forget(self) -> None:
        """The resize has ended, and leaves nothing to pick up."""
        with self._lock:
            self.record = ResizeRecord(version=VERSION, holder=self.record.holder, by=self.record.by)

    def release(self) -> None:
        """A record that has a target stays, for the same command to pick up."""
        self._released.set()
        with self._lock, suppress(HotplugError):  # then it runs out
            left = structs.replace(self.record, holder="", renewed=time.time())
            patch = NodePatch(annotations={RESIZE: encode(left) if left.target or left.shrink else None})
            self._cluster.update(lambda node: self._own(node, patch))

    def _keep_renewing(self) -> None:
        while not self._released.wait(self._duration / _RENEWALS):
            with suppress(HotplugError):  # the next step that needs the lease reports it
                self.note()

    def _patch(self) -> NodePatch:
        return NodePatch(annotations={RESIZE: encode(structs.replace(self.record, renewed=time.time()))})

    def _own(self, node: Node, patch: NodePatch) -> NodePatch:
        stored = resize_record(node)
        if not stored or stored.holder != self.record.holder:
            raise LeaseLostError(f"another resize has taken {node.name} over. See `hotplug status`.")
        return patch


def recent(record: ResizeRecord) -> ResizeRecord:
    """The record, less a target that is too old to pick up."""
    old = time.time() - record.renewed > _PICK_UP_WITHIN
    return structs.replace(record, asked="", target=None) if old else record
