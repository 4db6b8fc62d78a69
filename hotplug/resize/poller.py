"""What is asked of one hypervisor in the background. Asking never waits, and answers are kept."""

import math
import random
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.retry import RetryDelays, backoff
from hotplug.model.errors import HotplugError
from hotplug.model.vm import Listing
from hotplug.resize.drivers import Driver
from hotplug.resize.hypervisors import Connections, Hypervisor, Spawn, as_error

T = TypeVar("T")
ANSWER_TIMEOUT = 30.0
_REFRESH = 300
_RETRY = RetryDelays(2, 60)
_AT_ONCE, _MOST_AT_ONCE, _SLOW = 4, 32, 2
"""A call that has run for `_SLOW` seconds gives up its place, so that a sick machine holds up no other."""
_IDLE_SECONDS = 60


@dataclass(eq=False, slots=True)
class Answer(Generic[T]):
    subject: str = ""
    """The node that it is about, if any."""
    value: T | None = None
    """The last that was given. A later error leaves it."""
    known: bool = False
    error: HotplugError | None = None
    asked_at: float = -math.inf
    """When the call began that gave the value or the error."""
    expires: float = -math.inf
    failures: int = 0
    pending: bool = False


class HypervisorPoller:
    def __init__(
        self,
        hypervisor: Hypervisor,
        clock: ClusterClock,
        *,
        lock: "threading.RLock",
        spawn: Spawn,
        answered: Callable[["HypervisorPoller", Answer[Any]], None],
    ) -> None:
        """Answers change only under `lock`, and `answered` is called under it too."""
        self.hypervisor, self._clock, self._spawn, self._answered = hypervisor, clock, spawn, answered
        self.connections = Connections(hypervisor, clock, idle_seconds=_IDLE_SECONDS)
        self._lister = Connections(hypervisor, clock, idle_seconds=math.inf)
        """A driver may remember what makes its next listing cheap."""
        self.listing: Answer[Listing] = Answer()
        self._lock = lock
        self._queue: deque[tuple[Answer[Any], Callable[[], object]]] = deque()
        self._running: dict[Answer[Any], float] = {}

    def close(self) -> None:
        with self._lock:
            self._queue.clear()
        self.connections.close()
        self._lister.close()

    def list_machines(self, *, since: float = -math.inf) -> Answer[Listing]:
        """Its value stays None for a driver that cannot list."""
        self._ask(self.listing, since, lambda: self._lister.read(lambda driver: driver.list_machines()))
        return self.listing

    def ask(self, answer: Answer[T], work: Callable[[Driver], T], *, since: float = -math.inf) -> None:
        """Unless the answer is still good, and was asked for at `since` or later."""
        self._ask(answer, since, partial(self.connections.read, work))

    def hangs(self, answer: Answer[Any]) -> bool:
        return self._clock.uptime() - self._running.get(answer, math.inf) > ANSWER_TIMEOUT

    def start_due(self) -> None:
        while True:
            with self._lock:
                now = self._clock.uptime()
                young = sum(now - began < _SLOW for began in self._running.values())
                if not self._queue or young >= _AT_ONCE or len(self._running) >= _MOST_AT_ONCE:
                    return
                answer, work = self._queue.popleft()
                self._running[answer] = now
            self._spawn(partial(self._run, answer, work, now))

    def _ask(self, answer: Answer[Any], since: float, work: Callable[[], object]) -> None:
        with self._lock:
            outdated = answer.asked_at < since and not answer.error
            if answer.pending or not (outdated or self._clock.uptime() >= answer.expires):
                return
            answer.pending = True
            # A refresh of what is known waits for the questions that somebody is waiting on.
            (self._queue.appendleft if outdated else self._queue.append)((answer, work))
        self.start_due()

    def _run(self, answer: Answer[Any], work: Callable[[], object], began: float) -> None:
        value, error = None, None
        try:
            value = work()
        except Exception as failure:
            error = as_error(failure)
        with self._lock:
            if began >= answer.asked_at:  # or else a resize has brought a later one meanwhile
                answer.error, answer.asked_at = error, began
                answer.failures = answer.failures + 1 if error else 0
                if not error:
                    answer.value, answer.known = value, True
                lasts = backoff(answer.failures, _RETRY) if error else _REFRESH * random.uniform(0.75, 1.25)
                answer.expires = self._clock.uptime() + lasts
            answer.pending = False
            del self._running[answer]
            self._answered(self, answer)
        self.start_due()

    def note(self, answer: Answer[T], value: T, *, asked_at: float) -> None:
        """Take in what somebody else has read."""
        with self._lock:
            if asked_at >= answer.asked_at:
                answer.value, answer.known, answer.error, answer.failures = value, True, None, 0
                answer.asked_at, answer.expires = asked_at, asked_at + _REFRESH
