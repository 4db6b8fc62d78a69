"""The part of a growth that changes nothing, done while the daemon waits for events to go quiet."""

import time
from collections.abc import Callable
from dataclasses import dataclass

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
    """It serves one pass, and is then closed."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._edges = observer.edges
        self.draft: Draft | None = None
        self.line: Line | None = None

    def take(self, *, wanted: Callable[[], bool]) -> None:
        """Only growth is drafted: what takes away needs the pods' latest use."""
        began, self.draft, edges = time.monotonic(), None, self._edges
        if self.line is None and self._observer.cgroup_driver == "systemd":
            self.line = Line(edges.sysroot)

        def go_on() -> None:
            if not wanted():
                raise OvertakenError

        errors: list[HotplugError] = []
        seen = self._observer.observe(errors, between=go_on)
        if not errors and (plan := plan_machine(seen, edges.settings)).only_grows:
            self.draft = Draft(began, seen, plan)

    def standing_draft(self) -> Draft | None:
        """Another process's pass, or a new kubelet, may have come between, and neither wakes us at once."""
        if not (draft := self.draft):
            return None
        same = self._observer.records.memo.load(draft.seen.machine.boot) == draft.seen.memo
        return draft if same and self._edges.kubelet().process == draft.seen.kubelet.process else None

    def close(self) -> None:
        if self.line:
            self.line.close()
        self.draft = self.line = None
