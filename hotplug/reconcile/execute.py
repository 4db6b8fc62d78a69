"""Run a plan's steps in their order. Nothing here decides anything."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol, assert_never

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.host.sysroot import HostError
from hotplug.model.changes import Change, Skipped
from hotplug.model.errors import HotplugError
from hotplug.model.node import Event, Node, NodePatch
from hotplug.model.node_resources import NodeResources
from hotplug.planning.node.conditions import events_between
from hotplug.planning.steps import (
    Action,
    BringOnline,
    Evict,
    PatchSpec,
    PatchStatus,
    RestartKubelet,
    SetKubepods,
    SetZone,
    Step,
    StepFailure,
    TakeOffline,
)

HostAction = BringOnline | SetZone | TakeOffline | SetKubepods | RestartKubelet


class OutdatedError(Exception):
    """The machine is no longer as the step's plan found it."""


class Host(Protocol):
    def apply(self, action: HostAction) -> None:
        """Raises HostError or OutdatedError."""


@dataclass(frozen=True, kw_only=True, slots=True)
class NodeIO:
    cluster: Callable[[], Cluster]
    host: Host
    checkpoint: Callable[[Node | None, NodeResources | None], None] = lambda _node, _coming: None
    """Stores what is known of the Node, and the figures about to be written, against a SIGKILL."""
    cancelled: Callable[[], bool] = lambda: False


@dataclass(kw_only=True, slots=True)
class Result:
    node: Node | None
    """As the last write left it."""
    applied: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    failures: list[StepFailure] = field(default_factory=list)
    succeeded: list[Action] = field(default_factory=list)
    evicted: list[str] = field(default_factory=list)
    errors: list[HotplugError] = field(default_factory=list)
    conflict: ApiError | None = None
    requeue: bool = False
    """The snapshot is outdated, and another pass is due at once."""
    unanswered: NodeResources | None = None
    """The Node's figures if a patch that has had no answer lands."""
    timed_out: bool = False
    """A request for the Node itself has had no answer. Trouble with any other holds up no write."""

    def raise_failure(self) -> None:
        for error in (*self.errors, *(HotplugError(each.message) for each in self.failures), self.conflict):
            if error:
                raise error


def execute(steps: Iterable[Step], io: NodeIO, result: Result) -> Result:
    """`result` comes with the Node that the steps were planned for, and the errors met in reading it."""
    done: set[Step] = set()
    for step in steps:
        if result.requeue or io.cancelled():
            break
        if done.issuperset(step.needs) and _attempt(step.action, io, result):
            done.add(step)
            result.succeeded.append(step.action)
            result.applied += step.changes
            result.requeue |= step.ends_pass
    return result


def _attempt(action: Action, io: NodeIO, result: Result) -> bool:
    try:
        match action:
            case BringOnline() | SetZone() | TakeOffline() | SetKubepods():
                # kubepods may be the only sign of a kubelet's size.
                io.checkpoint(result.node, result.unanswered)
                io.host.apply(action)
                return True
            case PatchStatus(patch) | PatchSpec(patch):
                return _patch(patch, io, result)
            case Evict():
                return _evict(action, io, result)
            case RestartKubelet():
                return _restart(action, io, result)
            case _:
                assert_never(action)
    except OutdatedError:
        result.requeue = True
    except HostError as error:
        result.failures.append(StepFailure(action, str(error)))
    except ApiError as error:
        if error.status == 409 and not isinstance(action, Evict):
            result.conflict, result.requeue = error, True
        elif isinstance(action, PatchSpec) and error.is_refusal:
            result.failures.append(StepFailure(action, str(error)))
        else:
            result.errors.append(error)
            result.timed_out |= not error.status and not isinstance(action, Evict)
            if error.is_refusal or (isinstance(action, Evict) and error.status):
                result.failures.append(StepFailure(action, str(error)))
    except HotplugError as error:
        result.errors.append(error)
    return False


def _patch(patch: NodePatch, io: NodeIO, result: Result) -> bool:
    before = result.node
    if before is None or result.timed_out:  # one timeout in a pass is enough
        return False
    if patch.resources:
        result.unanswered = before.resources | patch.resources
        io.checkpoint(before, result.unanswered)
    result.node = io.cluster().patch(before, patch)
    result.unanswered = None
    result.events += events_between(before, result.node)
    return True


def _evict(action: Evict, io: NodeIO, result: Result) -> bool:
    label, outcome = action.pod.label, io.cluster().evict(action.pod)
    if outcome == "kept by a budget":
        result.skipped.append(Skipped(label, f"a disruption budget forbids evicting {label} for now"))
        return False
    if outcome == "evicted":
        result.evicted.append(label)
        result.events += filter(None, [action.event])
    return True


def _restart(action: RestartKubelet, io: NodeIO, result: Result) -> bool:
    """Whether it starts or not, that is on record, and the next pass puts it on the Node."""
    result.requeue = True
    try:
        io.host.apply(action)
    except HostError:
        return False
    return True
