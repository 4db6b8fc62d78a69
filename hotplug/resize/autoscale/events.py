"""Events on pods and Nodes. A thread posts them, so that a decision never waits for that."""

import queue
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import structlog

from hotplug.cluster.api import Api
from hotplug.cluster.client import post_event
from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.retry import retry
from hotplug.cluster.worker import Worker
from hotplug.model.errors import HotplugError
from hotplug.model.node import Event
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.snapshot import Explain

_COMPONENT = "hotplug-autoscaler"
_BACKLOG, _PER_SECOND = 2000, 20
_FIRST_GAP, _REPEAT_AFTER = 2, 1800
"""The API server forgets an Event after an hour, so one that is still true is posted again."""

log = structlog.get_logger()


class _Posted(NamedTuple):
    message: str
    at: float
    gap: float
    """The wait before other words for the same reason. It doubles, as counts of nodes may keep changing."""


class EventPoster:
    def __init__(self, api: Api, clock: ClusterClock) -> None:
        self._api, self._clock = api, clock
        self._posted: dict[tuple[str, str], _Posted] = {}
        self._outbox: queue.Queue[tuple[Pod | str, Event]] = queue.Queue(_BACKLOG)
        self._worker = Worker("events", self._post_next)
        self._worker.thread.start()

    def close(self) -> None:
        self._worker.stop()

    def explain(self, steps: Iterable[Explain]) -> None:
        now = self._clock.uptime()
        self._posted = {key: each for key, each in self._posted.items() if now - each.at < _REPEAT_AFTER}
        for step in steps:
            key = (step.subject if isinstance(step.subject, str) else step.subject.uid, step.event.reason)
            last = self._posted.get(key)
            due = last is None or (last.message != step.event.message and now - last.at > last.gap)
            if due and self.post(step.subject, step.event):
                self._posted[key] = _Posted(step.event.message, now, last.gap * 2 if last else _FIRST_GAP)

    def post(self, subject: Pod | str, event: Event) -> bool:
        with suppress(queue.Full):
            self._outbox.put_nowait((subject, event))
            self._worker.wake(1 / _PER_SECOND)
            return True
        return False

    def _post_next(self) -> float | None:
        if self._outbox.empty():
            return None
        subject, event = self._outbox.get()
        about = (
            {"kind": "Node", "name": subject, "uid": subject}
            if isinstance(subject, str)
            else {"kind": "Pod", "name": subject.name, "namespace": subject.namespace, "uid": subject.uid}
        )
        if event.warning and isinstance(subject, str):
            log.warning(event.reason, node=subject, message=event.message)
        try:
            retry(lambda: post_event(self._api, about, event, source={"component": _COMPONENT}), tries=3)
        except HotplugError as error:
            log.warning(
                "event not posted", about=about["name"], message=event.message, error=str(error), once=True
            )
        return 1 / _PER_SECOND
