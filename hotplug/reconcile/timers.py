"""How things have moved, and how long they have stood still: the one piece of history that planning needs."""

import math
import threading
import time
from collections.abc import Callable

from msgspec import structs

from hotplug.model.idset import IdSet
from hotplug.model.machine import CPU, MEMORY, SWAP, Machine, Parts, ResourceList
from hotplug.model.reading import Actual, Reading
from hotplug.model.settings import Bytes, Settings
from hotplug.model.state import Extent, State
from hotplug.planning.sizes.damping import CONTAINER_PACE, NODE_PACE, Damping, follow
from hotplug.planning.sizes.rules import actual_size
from hotplug.planning.snapshot import Settled
from hotplug.reconcile.damper import Damped

# Long enough for the kernel or a udev rule to bring a new part online by itself.
_ARRIVAL_GRACE_IN_CHECKS = 3


class SettleTimers:
    """The daemon's Damper."""

    def __init__(self, settings: Settings, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._marks: dict[str, tuple[object, float]] = {}
        self._node: Damping | None = None
        self._containers: Damping | None = None
        self._ballooning = False
        self._overdue_at = math.inf

    def steady(self, name: str, value: object, period: float) -> bool:
        """Whether `value` has been the same for `period` seconds."""
        with self._lock:
            mark = self._marks.get(name)
            if mark is None or mark[0] != value:
                mark = self._marks[name] = (value, self._clock() + period)
            return self._clock() >= mark[1]

    def _arrivals_have_waited(self, parts: Parts) -> bool:
        period = _ARRIVAL_GRACE_IN_CHECKS * self._settings.check_interval
        return self.steady("arrivals", bool(parts), period if parts else 0)

    def actual(self, machine: Machine, state: State | None) -> Actual:
        """Once a balloon has rested, the last bit of a move that is being followed counts, however small."""
        actual, settings = actual_size(machine, state, self._settings), self._settings
        self._ballooning |= bool(state and actual.balloon != state.balloon)
        if (
            state
            and self._ballooning
            and self.steady("balloon", machine.size[MEMORY], settings.balloon_settle)
        ):
            actual = actual_size(machine, state, structs.replace(settings, balloon_hysteresis=Bytes(0)))
            self._ballooning = actual.balloon != state.balloon
        return actual

    def follow(self, reading: Reading, state: State | None, *, at_once: bool) -> Damped:
        self.follow_for_containers(reading.actual)
        with self._lock:
            damping = follow(self._node, reading, self._clock(), self._settings, NODE_PACE, state)
            if at_once:  # what a request moves does not count as flapping either
                damping = Damping(followed=reading, latest=reading, spent_until=damping.spent_until)
            self._node = damping
        known = state.known_parts if state else reading.present
        steady = Settled(
            size=at_once or not damping.moving,
            arrivals=self._arrivals_have_waited(reading.offline - known),
            overdue=self.overdue,
        )
        return Damped(followed=damping.followed, overstated=damping.overstated, steady=steady)

    def follow_for_containers(self, actual: Actual) -> ResourceList:
        """More slowly, as each move costs an update of every container."""
        size = {name: actual.size[name] for name in (CPU, MEMORY, SWAP)}
        # No value of a container's depends on the CPUs.
        extent = Extent(cpus=IdSet.of([0]), memory=actual.extent.memory)
        reading = Reading(Actual(extent, actual.balloon, size | {CPU: 1000}))
        with self._lock:
            self._containers = follow(
                self._containers, reading, self._clock(), self._settings, CONTAINER_PACE, None
            )
            return {**actual.size, **self._containers.followed.actual.size, CPU: size[CPU]}

    @property
    def containers_size(self) -> Actual | None:
        return self._containers.followed.actual if self._containers else None

    @property
    def containers_wait(self) -> float:
        """How long a change of the machine's may go without a look at the containers."""
        held = self._containers and (self._containers.restless or self._containers.due < math.inf)
        return CONTAINER_PACE.period * self._settings.tick if held else self._settings.check_interval

    def note_undone(self, undone: bool) -> None:
        limit = self._clock() + self._settings.pending_after
        self._overdue_at = min(self._overdue_at, limit) if undone else math.inf

    @property
    def overdue(self) -> bool:
        return self._clock() >= self._overdue_at

    def next_due(self, *, since: float) -> float:
        """Seconds until the clock alone changes what a pass that began at `since` has seen."""
        with self._lock:
            times = [due for _, due in self._marks.values()] + [self._overdue_at]
            times += [each.due for each in (self._node, self._containers) if each]
            return max(0, min((due for due in times if due > since), default=math.inf) - self._clock())
