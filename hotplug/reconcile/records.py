"""What passes leave on the machine for one another, across threads, processes and a SIGKILL."""

from hotplug.host.store import Record
from hotplug.host.sysroot import Sysroot
from hotplug.model.node import Problem
from hotplug.model.state import NodeCheckpoint
from hotplug.model.stored import Stored


class Scores(Stored, frozen=True):
    """Not on the Node: it must be stored before a score is written, also while the API server is away."""

    written: dict[str, tuple[int, ...]] = {}  # noqa: RUF012 - msgspec copies it
    limits: dict[str, dict[str, tuple[int | None, ...]]] | None = None
    """None beside scores is the record of a release that kept no limits, and wrote every one."""


class ContainerProblems(Stored, frozen=True):
    """From the containers' pass, for the machine's to put in the condition."""

    problems: tuple[Problem, ...] = ()


class Errors(Stored, frozen=True):
    """The daemon's last few, with their times, for `hotplug status`."""

    recent: tuple[tuple[float, str], ...] = ()


class Holder(Stored, frozen=True):
    """The daemon that last took the lock, for a second one to name."""

    pid: int = 0
    command: str = ""
    pod: str = ""


class Records:
    def __init__(self, sysroot: Sysroot) -> None:
        self.checkpoint = Record(sysroot, "node", empty=NodeCheckpoint())
        self.scores = Record(sysroot, "scores", empty=Scores())
        self.container_problems = Record(sysroot, "trouble", empty=ContainerProblems())
        self.errors = Record(sysroot, "errors", empty=Errors())
        self.holder = Record(sysroot, "daemon", empty=Holder())
        self._needed = (self.checkpoint, self.scores, self.container_problems)

    @property
    def failure(self) -> str:
        """Why a record that a later process would need is only in memory."""
        return next((record.failure for record in self._needed if record.failure), "")

    def flush(self) -> None:
        for record in self._needed:
            record.flush()
