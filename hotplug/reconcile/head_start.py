"""The part of a growth that changes nothing, done while the daemon waits for events to go quiet."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hotplug.host.cap import read_cap
from hotplug.host.probes import read_size
from hotplug.host.systemd import Line
from hotplug.model.errors import HotplugError
from hotplug.planning.machine import MachinePlan, plan_machine
from hotplug.planning.observation import Observation
from hotplug.reconcile.observe import Observer


class OvertakenError(Exception):
    """Another event has come, so what has been read is of no use."""


@dataclass(frozen=True, slots=True)
class Draft:
    began: float
    seen: Observation
    plan: MachinePlan


class HeadStart:
    """It serves one pass, and is then closed. `wanted` is whether no event has come since `take` began."""

    def __init__(self, observer: Observer, *, wanted: Callable[[], bool]) -> None:
        self._wanted = wanted
        self._observer = observer
        self._edges = observer.edges
        self.draft: Draft | None = None
        self.line: Line | None = None

    def take(self) -> None:
        """Only growth is drafted: what takes away needs the pods' latest use."""
        began, self.draft, edges = time.monotonic(), None, self._edges
        if self.line is None and self._observer.cgroup_driver == "systemd":
            self.line = Line(edges.sysroot)
        errors: list[HotplugError] = []
        seen = self._observer.observe(errors, between=self._go_on)
        if not errors and (plan := plan_machine(seen, edges.settings)).only_grows:
            self.draft = Draft(began, seen, plan)

    def _go_on(self) -> None:
        if not self._wanted():
            raise OvertakenError

    def standing_draft(self) -> Draft | None:
        """Ask under the pass's lock. Events can be lost, and much that would spoil it sends none."""
        if not (self.draft and self._wanted()):
            return None
        seen, edges = self.draft.seen, self._edges
        try:
            stands = (
                self._observer.records.memo.load(seen.machine.boot) == seen.memo
                and edges.kubelet().process == seen.kubelet.process
                and read_cap(edges.sysroot, edges.settings.cap_file) == seen.cap
                and read_size(edges.sysroot, root_dir=edges.storage_dir(seen.kubelet))
                == (seen.machine.online, seen.machine.size)
            )
        except HotplugError:
            return None
        return self.draft if stands else None

    def close(self) -> None:
        if self.line:
            self.line.close()
        self.draft = self.line = None
