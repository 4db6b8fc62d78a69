"""The part of a growth that changes nothing, done while the daemon waits for events to go quiet."""

import time
from typing import Protocol

from hotplug.host.cap import read_cap
from hotplug.host.probes import read_size
from hotplug.host.systemd import Line
from hotplug.model.errors import HotplugError
from hotplug.planning.machine import MachinePlan, plan_machine
from hotplug.planning.observation import Observation
from hotplug.reconcile.observe import Observer

_NO_WAIT_IN_DEBOUNCES = 0.1


class TooEarlyError(Exception):
    """The pass has changed nothing, and is to be made again later."""


class Turn(Protocol):
    early: bool
    """The pass has begun before events have gone quiet."""
    disturbed: bool
    """Something has happened since it began."""

    def await_quiet(self) -> bool: ...


class HeadStart:
    """Enter it around each pass."""

    def __init__(self, observer: Observer, turn: Turn) -> None:
        self._observer = observer
        self._edges = observer.edges
        self._turn = turn
        self.line: Line | None = None
        """It outlasts a pass that was too early."""

    def take(self) -> tuple[Observation, MachinePlan] | None:
        """Returns once it is time to act; None if the pass must read for itself. Call it under its lock."""
        if not self._turn.early:
            return None
        try:
            seen, plan = self._draft()
        except HotplugError:  # the machine is in mid-change; a fault that lasts, the next pass will report
            raise TooEarlyError from None
        ready = time.monotonic()
        if not self._turn.await_quiet():
            raise TooEarlyError
        # It must not give up from here on: in a storm, the next pass is a whole burst away.
        waited = time.monotonic() - ready > _NO_WAIT_IN_DEBOUNCES * self._edges.settings.debounce
        if self._turn.disturbed or (waited and not self._still_true(seen)):
            return None
        return seen, plan

    def _draft(self) -> tuple[Observation, MachinePlan]:
        if self.line is None and self._observer.cgroup_driver == "systemd":
            self.line = Line(self._edges.sysroot)
        errors: list[HotplugError] = []
        seen = self._observer.observe(errors, between=self._go_on)
        plan = plan_machine(seen, self._edges.settings)
        if errors or not plan.only_grows:  # what takes away needs the pods' latest use
            raise TooEarlyError
        return seen, plan

    def _go_on(self) -> None:
        if self._turn.disturbed:
            raise TooEarlyError

    def _still_true(self, seen: Observation) -> bool:
        """Events can be lost, and a balloon, a cap and a new kubelet send none."""
        edges = self._edges
        try:
            size = read_size(edges.sysroot, root_dir=edges.storage_dir(seen.kubelet))
            return (
                size == (seen.machine.online, seen.machine.size)
                and read_cap(edges.sysroot, edges.settings.cap_file) == seen.cap
                and edges.kubelet().process == seen.kubelet.process
            )
        except HotplugError:
            return False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not TooEarlyError:
            self.close()

    def close(self) -> None:
        line, self.line = self.line, None
        if line:
            line.close()
