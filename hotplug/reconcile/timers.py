"""How long things have stood still: the one piece of history that planning needs."""

import threading
import time
from collections.abc import Callable

from hotplug.model.machine import MEMORY, Machine, Parts
from hotplug.model.settings import Settings

# Long enough for the kernel or a udev rule to bring a new part online by itself.
_ARRIVAL_GRACE_IN_CHECKS = 3


class SettleTimers:
    def __init__(self, settings: Settings, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._marks: dict[str, tuple[object, float]] = {}

    def steady(self, name: str, value: object, period: float) -> bool:
        """Whether `value` has been the same for `period` seconds."""
        with self._lock:
            mark = self._marks.get(name)
            if mark is None or mark[0] != value:
                mark = self._marks[name] = (value, self._clock() + period)
            return self._clock() >= mark[1]

    def balloon(self, machine: Machine) -> bool:
        level = machine.size[MEMORY] if machine.ballooned is None else machine.ballooned
        with self._lock:
            anchor = self._marks.setdefault("balloon", (level, 0.0))[0]
        # Narrower than the hysteresis, so that no swing inside this band can be followed both ways.
        near = isinstance(anchor, int) and abs(level - anchor) <= self._settings.balloon_hysteresis // 4
        return self.steady("balloon", anchor if near else level, self._settings.balloon_settle)

    def arrivals(self, parts: Parts) -> bool:
        period = _ARRIVAL_GRACE_IN_CHECKS * self._settings.check_interval
        return self.steady("arrivals", bool(parts), period if parts else 0)

    def next_due(self, *, since: float) -> float:
        """Seconds until something has stood still long enough that had not when a pass began at `since`."""
        with self._lock:
            soonest = min((due for _, due in self._marks.values() if due > since), default=float("inf"))
            return max(0, soonest - self._clock())
