"""What a pass goes by while the machine keeps moving.

A size that flaps must not flap the Node, so the daemon follows it through `SettleTimers`, which remember how
it has moved. A command has no history, and takes the machine as it is through `NoDamper`.
"""

from dataclasses import dataclass, field
from typing import Protocol

from hotplug.model.machine import Machine, ResourceList
from hotplug.model.reading import Actual, Reading
from hotplug.model.settings import Settings
from hotplug.model.state import State
from hotplug.planning.sizes.rules import actual_size
from hotplug.planning.snapshot import Settled


@dataclass(frozen=True, kw_only=True, slots=True)
class Damped:
    """The damper's part of a NodeSnapshot, which describes these fields."""

    followed: Reading | None = None
    overstated: frozenset[str] = frozenset()
    steady: Settled = field(default_factory=Settled)


class Damper(Protocol):
    def actual(self, machine: Machine, state: State | None) -> Actual:
        """The machine's size, less what a balloon has taken."""

    def follow(self, reading: Reading, state: State | None, *, at_once: bool) -> Damped:
        """What the node's loop goes by. A request is carried out on the machine as it is, so `at_once`."""

    def follow_for_containers(self, actual: Actual) -> ResourceList:
        """The size that the containers' loop goes by."""

    def steady(self, name: str, value: object, period: float) -> bool:
        """Whether `value` is known to have been the same for `period` seconds."""

    def note_undone(self, undone: bool) -> None:
        """Whether the last pass over the node left work undone."""


@dataclass(frozen=True, slots=True)
class NoDamper:
    settings: Settings

    def actual(self, machine: Machine, state: State | None) -> Actual:
        return actual_size(machine, state, self.settings)

    def follow(self, reading: Reading, state: State | None, *, at_once: bool) -> Damped:
        return Damped()

    def follow_for_containers(self, actual: Actual) -> ResourceList:
        return actual.size

    def steady(self, name: str, value: object, period: float) -> bool:
        return False

    def note_undone(self, undone: bool) -> None:
        pass
