"""Everything that one pass over the machine knows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.idset import NONE, IdSet
from hotplug.model.kubelet import Kubelet
from hotplug.model.machine import CPU, MEMORY, Kubepods, Machine, Parts
from hotplug.model.memory import Layout
from hotplug.model.node import Node, Problem
from hotplug.model.pod import Pod
from hotplug.model.reading import Reading
from hotplug.model.request import Budget, Request
from hotplug.model.restart import RestartPreflight, RestartTrigger
from hotplug.model.settings import Settings
from hotplug.model.state import Ceiling, NodeCheckpoint, ResizeCapabilities, State
from hotplug.planning.steps import Action, SetKubepods, StepFailure


@dataclass(frozen=True, kw_only=True, slots=True)
class Settled:
    """What has lasted long enough to act on. A one-shot command has no history, and takes all as steady."""

    size: bool = True
    arrivals: bool = True
    overdue: bool | None = None
    """Work has stayed undone for too long to go unreported. None with no history."""


_LONGEST_DEBT, _LONGEST_DEBT_IN_TIMEOUTS = 3600, 20
ANY_REQUEST = "*"
Onlining = Literal["arrivals", "all"] | None
"""Which offline parts to bring up. Those of a prepared shrink stay offline."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Intent:
    """What the process that makes the pass wants of it, beyond the settings."""

    daemon: str = ""
    """A version to announce."""
    pod: str = ""
    """The pod to announce with it."""
    asked_at: float = float("-inf")
    """The uptime at which a person asked. After one fence without proof, they need not wait to try again."""
    previewing: bool = False
    """The plan is only shown, so it has a raise even if that would first wait its turn."""
    restart: RestartTrigger = "later"
    online: Onlining = None
    uninstalling: bool = False
    """Raise the Node to the kubelet's own figures, and change nothing else."""
    answers: str | None = None
    """The ID of the request to carry out, or ANY_REQUEST. A command never works for another."""
    request: Request | None = None
    """One to plan for in place of the Node's."""
    readiness: ResizeCapabilities | None = None
    """What the daemon's own checks have last found."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ShrinkFacts:
    has_policy: bool
    protected: IdSet = NONE
    """Reserved and pinned CPUs, which must stay."""
    removable: IdSet = NONE
    layout: Layout = field(default_factory=Layout)
    refusals: Mapping[str, str] = field(default_factory=dict)
    """By pod, why a dry run of its eviction failed. The text is empty if a budget forbids it."""
    budgets: tuple[Budget, ...] | None = None
    """None if they may not be listed."""
    unreadable: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class NodeSnapshot:
    now: float
    uptime: float = 0
    machine: Machine
    kubelet: Kubelet
    kubepods: Kubepods | None
    node: Node | None
    """None while the API server is away."""
    checkpoint: NodeCheckpoint = field(default_factory=NodeCheckpoint)
    state: State | None = None
    """As `load_state` gives it."""
    present: Parts = field(default_factory=Parts)
    offline: Parts = field(default_factory=Parts)
    overhead: int | None = None
    """None if it was not measured in this pass."""
    block_size: int | None = None
    auto_onlining: str = "offline"
    slots: IdSet | None = None
    """Those that hold a DIMM. Read only while a shrink has named some."""
    followed: Reading | None = None
    """What the daemon goes by while the machine keeps moving. A command goes by the machine as it is."""
    overstated: frozenset[str] = frozenset()
    """Resources of which the machine has less than that."""
    cap: Ceiling | None = None
    pods: tuple[Pod, ...] | None = None
    usage: Mapping[str, int] = field(default_factory=dict)
    steady: Settled = Settled()
    holdable: bool | None = None
    """Whether the policy kept, in a dry run, the hold that is wanted. None if that is not known."""
    may_taint: bool | None = None
    """Whether these credentials have a way to set the fence's taint. None if that is not known."""
    witness_agrees: bool = False
    """The kubelet has shown the Node's allocatable CPU and memory since they last changed."""
    kubepods_unreadable: bool = False
    failures: tuple[StepFailure, ...] = ()
    errors: tuple[str, ...] = ()
    """What kept this observation, or the last pass, from being whole."""
    problems: tuple[Problem, ...] = ()
    preflight: RestartPreflight | None = None
    intent: Intent = Intent()
    request: Request | None = None
    shrinking: ShrinkFacts | None = None
    """Read only while a shrink is being prepared."""
    applied: tuple[Change, ...] = ()
    evicted: tuple[str, ...] = ()
    """These two are the work of the passes since the request was taken up."""

    @property
    def own_node(self) -> Node | None:
        """Another boot's Node is either not yet written by the kubelet, or not this machine's at all."""
        return self.node if self.node and self.node.boot == self.machine.boot else None

    @property
    def obeys_pause(self) -> bool:
        return is_paused(self.node, self.checkpoint) and not self.intent.uninstalling

    @property
    def answers_request(self) -> bool:
        request, intent = self.request, self.intent
        return request is not None and (
            request is intent.request or intent.answers in (request.id, ANY_REQUEST)
        )

    @property
    def has_open_request(self) -> bool:
        response = self.state.response if self.state else None
        answered = response and self.request and response.id == self.request.id and response.done
        return self.answers_request and not answered

    def failed(self, kind: type[Action]) -> bool:
        return any(isinstance(failure.action, kind) for failure in self.failures)

    @property
    def blocked(self) -> frozenset[str]:
        """Resources whose kubepods limits are not in place, and so may not be raised."""
        if self.kubepods_unreadable:
            return frozenset({CPU, MEMORY})
        actions = (failure.action for failure in self.failures)
        return frozenset(action.resource for action in actions if isinstance(action, SetKubepods))


def load_state(node: Node | None, checkpoint: NodeCheckpoint, boot: str) -> State | None:
    """This boot's state: the Node's, or failing that the machine's copy."""
    state = node.state if node else None
    return state if state and state.boot == boot else checkpoint.state


def with_plausible_fence(state: State | None, uptime: float, settings: Settings) -> State | None:
    """A last fence from the future, or an endless debt for it, would put every raise off for ever."""
    if state is None or state.fence is None:
        return state
    most_owed = max(_LONGEST_DEBT, _LONGEST_DEBT_IN_TIMEOUTS * settings.fence_timeout)
    if state.fence.opened <= uptime + settings.fence_timeout and state.fence.repaid <= uptime + most_owed:
        return state
    return structs.replace(state, fence=None)


def is_paused(node: Node | None, checkpoint: NodeCheckpoint) -> bool:
    return node.paused if node else checkpoint.paused


def parts_to_watch(present: Parts, state: State | None) -> Parts:
    """Those that have arrived, and those that a shrink took offline. No others are ever brought online."""
    if state is None:
        return Parts()
    return (present - state.known_parts) | (present & state.shrink.offlined if state.shrink else Parts())
