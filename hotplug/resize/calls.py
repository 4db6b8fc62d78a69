"""One resize's calls to its hypervisor. Each runs in a worker, and its result waits for the next pass."""

import threading
from collections.abc import Callable
from functools import partial

from hotplug.cluster.clock import ClusterClock
from hotplug.model.vm import LapsedError, MachineError, SizeChangedError, UnfinishedError
from hotplug.planning.resizing.snapshot import CallResult
from hotplug.planning.resizing.steps import Call, Change, Read, Save
from hotplug.resize.drivers import Driver
from hotplug.resize.hypervisors import as_error
from hotplug.resize.machines import MachineCache


class Caller:
    def __init__(
        self,
        node: str,
        machines: MachineCache,
        clock: ClusterClock,
        *,
        host_reserve: int,
        ended: Callable[[], None],
    ) -> None:
        self._node, self._machines, self._clock = node, machines, clock
        self._host_reserve, self._ended = host_reserve, ended
        self._lock = threading.Lock()
        self._running: tuple[Call, float] | None = None
        self._result: CallResult | None = None

    def observe(self) -> tuple[tuple[Call, float] | None, CallResult | None]:
        """The running call with its age, and the result that no pass has taken in yet."""
        with self._lock:
            running = self._running
            return running and (running[0], self._clock.uptime() - running[1]), self._result

    def taken(self, result: CallResult | None) -> None:
        with self._lock:
            if self._result is result:
                self._result = None

    def abandon(self) -> None:
        with self._lock:
            self._running = self._result = None

    def start(self, call: Call, *, still_owner: Callable[[], bool]) -> None:
        """A change whose host has no room after all is not made, and the next pass sees why."""
        if isinstance(call, Change):
            host = call.hypervisor, call.machine.memory_source
            if not self._machines.ledger.claim(host, self._node, _added(call), reserve=self._host_reserve):
                return
        with self._lock:
            self._running = running = call, self._clock.uptime()
        self._machines.spawn(partial(self._run, running, still_owner, self._clock.stopwatch()))

    def _run(
        self, running: tuple[Call, float], still_owner: Callable[[], bool], age: Callable[[], float]
    ) -> None:
        call, began = running
        connections = self._machines.connections(call.hypervisor)
        result: CallResult | None = None
        try:
            if isinstance(call, Read):
                vm = connections.read(lambda driver: driver.read(call.machine))
                self._machines.note(self._node, call.hypervisor, vm, asked_at=began)
                result = CallResult(call, vm)
            else:
                result = connections.write(partial(_write, call, still_owner, age))
        except Exception as failure:
            error = as_error(failure, MachineError if isinstance(call, Read) else UnfinishedError)
            self._machines.note_error(self._node, call.hypervisor, error)
            result = CallResult(call, error=error)
        if isinstance(call, Change):
            host = call.hypervisor, call.machine.memory_source
            self._machines.ledger.settle(host, self._node, _taken(call, result), now=self._clock.uptime())
        with self._lock:
            if self._running is running:
                self._running, self._result = None, result
        self._ended()


def _write(
    call: Change | Save, still_owner: Callable[[], bool], age: Callable[[], float], driver: Driver
) -> CallResult | None:
    """The ownership is checked last, as a login may be slow and a process may have been frozen."""
    if not still_owner():
        return None
    if isinstance(call, Change):
        guard = partial(_guard, call, still_owner, age)
        driver.resize(call.machine, call.change, timeout=call.timeout, guard=guard)
    else:
        driver.save(call.machine, call.size)
    return CallResult(call)


def _guard(call: Change, still_owner: Callable[[], bool], age: Callable[[], float]) -> None:
    """A change may take several calls. Past its timeout, the shrink that covers it may have run out."""
    if age() > call.timeout:
        raise UnfinishedError(f"{call.machine.name} was not resized in {call.timeout:g} s.")
    if not still_owner():
        raise LapsedError("the record of the resize has not been renewed in time.")


def _added(call: Change) -> int:
    return call.change.size.memory_bytes - call.change.expected.memory_bytes


def _taken(call: Change, result: CallResult | None) -> int:
    """What the host must now be taken to have lost. A call that has failed may still have plugged it all."""
    if result is None or isinstance(result.error, SizeChangedError):
        return 0
    return max(_added(call), 0) if result.error else _added(call)
