"""What passes leave on the machine for one another, across threads, processes and a SIGKILL."""

from hotplug.host.store import Record
from hotplug.host.sysroot import Sysroot
from hotplug.model.changes import KeptLimit
from hotplug.model.node import Problem
from hotplug.model.restart import RestartRecord
from hotplug.model.state import NodeCheckpoint
from hotplug.model.stored import Stored
from hotplug.planning.containers.snapshot import GivenValues


class ContainerReport(Stored, frozen=True):
    """From the containers' pass, for the node's to put in the condition, and for `status`."""

    problems: tuple[Problem, ...] = ()
    kept: tuple[KeptLimit, ...] = ()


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
        self.given = Record(sysroot, "scores", empty=GivenValues())
        self.container_report = Record(sysroot, "trouble", empty=ContainerReport())
        self.restart = Record(sysroot, "restart", empty=RestartRecord())
        self.errors = Record(sysroot, "errors", empty=Errors())
        self.holder = Record(sysroot, "daemon", empty=Holder())
        self._needed = (self.checkpoint, self.given, self.container_report)

    @property
    def failure(self) -> str:
        """Why a record that a later process would need is only in memory."""
        return next((record.failure for record in self._needed if record.failure), "")

    def flush(self) -> None:
        for record in self._needed:
            record.flush()
