"""What a plan is made of: typed steps, in their order, each naming the steps that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotplug.model.changes import Change
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import ProcessId
from hotplug.model.machine import Parts
from hotplug.model.node import Event, Node, NodePatch
from hotplug.model.pod import Pod
from hotplug.model.state import Restart


@dataclass(frozen=True, slots=True)
class BringOnline:
    parts: Parts
    zone: str
    movable: IdSet
    """The blocks that go to the movable zone, whatever `zone` is."""


@dataclass(frozen=True, slots=True)
class SetZone:
    """The zone for the new memory that the kernel brings online by itself."""

    zone: str


@dataclass(frozen=True, slots=True)
class TakeOffline:
    """As many of the parts as will go within the timeout."""

    parts: Parts
    timeout: float


@dataclass(frozen=True, slots=True)
class SetKubepods:
    resource: str
    limits: Mapping[str, int | str]
    """By cgroup file."""
    tightens: bool = False
    kubelet: ProcessId | None = None
    """The one that it was planned for. What a newer one has set may be the only sign of its size."""


@dataclass(frozen=True, slots=True)
class PatchStatus:
    patch: NodePatch


@dataclass(frozen=True, slots=True)
class PatchSpec:
    """Close the Node to the scheduler, or open it, and record whose doing that is."""

    patch: NodePatch


@dataclass(frozen=True, slots=True)
class Evict:
    pod: Pod
    event: Event | None = None


@dataclass(frozen=True, slots=True)
class RestartKubelet:
    unit: str
    record: Restart


Action = BringOnline | SetZone | TakeOffline | SetKubepods | PatchStatus | PatchSpec | Evict | RestartKubelet


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    action: Action
    needs: tuple["Step", ...] = ()
    changes: tuple[Change, ...] = ()
    """What people are shown of it."""
    ends_pass: bool = False
    """It outdates the snapshot, so the steps behind it are left for the next plan."""


Needs = tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class StepFailure:
    """A step that failed in the last pass. The next plan reports it, and lets no other step need it."""

    action: Action
    message: str


def subject(action: Action) -> object:
    """What stays the same when a step is tried again."""
    return action.resource if isinstance(action, SetKubepods) else type(action)


class StepList:
    """Steps as they are planned, and the Node as it will be once they have run."""

    def __init__(self, node: Node | None) -> None:
        self.steps: list[Step] = []
        self._node = node

    @property
    def node(self) -> Node:
        assert self._node is not None
        return self._node

    def add(
        self,
        action: Action,
        *,
        needs: Needs = (),
        changes: tuple[Change, ...] = (),
        ends_pass: bool = False,
    ) -> Needs:
        """Gives what a later step must need to come after this one. An empty patch is no step."""
        if isinstance(action, PatchStatus | PatchSpec):
            if not action.patch:
                return needs
            self._node = self.node.after(action.patch)
        self.steps.append(Step(action, needs, changes, ends_pass))
        return (self.steps[-1],)
