"""The configured hypervisors, and the connections to each."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from hotplug.cluster.clock import ClusterClock
from hotplug.model.errors import HotplugError
from hotplug.model.vm import HypervisorError, MachineError
from hotplug.resize.config import Entry
from hotplug.resize.drivers import Driver
from hotplug.resize.drivers.connect import Connector

T = TypeVar("T")
Spawn = Callable[[Callable[[], None]], None]
"""Runs a hypervisor's call somewhere else."""
_MOST_IDLE = 4


@dataclass(frozen=True, kw_only=True, slots=True)
class Hypervisor:
    name: str
    connect: Callable[[], Driver]
    only: str | None = None


def from_entries(entries: Iterable[Entry]) -> list[Hypervisor]:
    return [Hypervisor(name=each.name, only=each.only, connect=Connector(each)) for each in entries]


def in_thread(work: Callable[[], None]) -> None:
    """Not in a pool, which would keep the process alive for a call that hangs."""
    threading.Thread(target=work, name="hypervisor", daemon=True).start()


def as_error(error: Exception, kind: type[MachineError] = MachineError) -> HotplugError:
    """A driver's bug fails one call, like any other error, and never the program."""
    if isinstance(error, HotplugError):
        return error
    failure = kind(f"the driver has failed: {error or 'it gives no cause'}.")
    failure.__cause__ = error
    return failure


class Connections:
    """A few are kept, so that a growth need not wait for a login. Each serves one call at a time."""

    def __init__(self, hypervisor: Hypervisor, clock: ClusterClock, *, idle_seconds: float) -> None:
        self._hypervisor, self._clock, self._idle_seconds = hypervisor, clock, idle_seconds
        self._lock = threading.Lock()
        self._idle: list[tuple[Driver, float]] = []
        self._closed = False

    def read(self, work: Callable[[Driver], T]) -> T:
        """For a call that changes nothing, and so can be made again if a kept session has expired."""
        if driver := self._kept():
            try:
                return self._use(driver, work)
            except MachineError:
                raise
            except HypervisorError:
                pass
        return self._use(self._hypervisor.connect(), work)

    def write(self, work: Callable[[Driver], T]) -> T:
        return self._use(self._kept() or self._hypervisor.connect(), work)

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._closed = self._idle, [], True
        for driver, _ in idle:
            _close(driver)

    def _kept(self) -> Driver | None:
        while True:
            with self._lock:
                if not self._idle:
                    return None
                driver, since = self._idle.pop()
            if self._clock.uptime() - since < self._idle_seconds:
                return driver
            _close(driver)

    def _use(self, driver: Driver, work: Callable[[Driver], T]) -> T:
        try:
            answer = work(driver)
        except BaseException:
            _close(driver)
            raise
        with self._lock:
            keeps = not self._closed and len(self._idle) < _MOST_IDLE
            if keeps:
                self._idle.append((driver, self._clock.uptime()))
        if not keeps:
            _close(driver)
        return answer


def _close(driver: Driver) -> None:
    with suppress(Exception):  # a failed logout must not hide how the call went
        driver.close()
