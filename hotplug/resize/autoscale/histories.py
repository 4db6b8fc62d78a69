"""Each node's history, written behind the decisions so that no pod waits for it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

import structlog

from hotplug.cluster.api import STRATEGIC_MERGE, Api
from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.retry import Delays, delay_after, is_transient
from hotplug.cluster.worker import Worker
from hotplug.model.errors import HotplugError
from hotplug.model.stored import encode
from hotplug.model.usage import HISTORY
from hotplug.planning.autoscaling.history import History
from hotplug.planning.autoscaling.nodes import ClusterNode

_WATCH_LAG = 60

log = structlog.get_logger()


@dataclass(slots=True)
class _Change:
    history: History
    written_at: float | None = None


class HistoryWriter:
    """The leader is the only writer, so what it has decided stands until the watch has caught up."""

    def __init__(self, api: Api, clock: ClusterClock, delays: Delays, *, leads: Callable[[], bool]) -> None:
        self._api, self._clock, self._delays, self._leads = api, clock, delays, leads
        self._lock = threading.Lock()
        self._changes: dict[str, _Change] = {}
        self._failures = 0
        self._worker = Worker("histories", self._write_next)
        self._worker.thread.start()

    def close(self) -> None:
        self._worker.stop()

    def store(self, node: str, history: History) -> None:
        with self._lock:
            self._changes.pop(node, None)  # the latest goes first
            self._changes[node] = _Change(history)
        self._worker.wake()

    def overlay(self, nodes: Sequence[ClusterNode]) -> list[ClusterNode]:
        """The nodes, with the histories that the watch has yet to show."""
        serials = {each.name: each.scaling.history.serial for each in nodes}
        now = self._clock.uptime()
        with self._lock:
            self._changes = {
                name: change
                for name, change in self._changes.items()
                if name in serials
                and serials[name] < change.history.serial
                and (change.written_at is None or now - change.written_at < _WATCH_LAG)
            }
            histories = {name: change.history for name, change in self._changes.items()}
        return [
            replace(each, scaling=replace(each.scaling, history=histories[each.name]))
            if each.name in histories
            else each
            for each in nodes
        ]

    def _write_next(self) -> float | None:
        with self._lock:
            due = next((each for each in reversed(self._changes.items()) if each[1].written_at is None), None)
        if due is None:
            return None
        if not self._leads():
            return self._delays.retry_max
        name, change = due
        body = {"metadata": {"annotations": {HISTORY: encode(change.history)}}}
        try:
            path = f"/api/v1/nodes/{quote(name, safe='')}/status"
            self._api.request("PATCH", path, body=body, content_type=STRATEGIC_MERGE)
        except HotplugError as error:
            if is_transient(error):
                self._failures += 1
                return delay_after(error, self._failures, self._delays)
            log.warning("history not stored", node=name, error=str(error), once=True)
        change.written_at, self._failures = self._clock.uptime(), 0
        return 0
