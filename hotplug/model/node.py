"""The Node object, and a change to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from hotplug.model.hold import HOLD_ANNOTATIONS, PREFIX, Hold
from hotplug.model.kubelet import Version, parse_version
from hotplug.model.resources import Figures
from hotplug.model.state import STATE, State, decode_state

PENDING, UNPLUGGED = "HotPlugPending", "HotUnplugDetected"
PAUSED = f"{PREFIX}paused"
HEARTBEAT = 300


class Reason(StrEnum):
    """Why HotPlugPending is True. With several at once, the first here is the condition's reason."""

    PAUSED = "Paused"
    KUBEPODS_FAILED = "KubepodsUpdateFailed"
    RESTART_FAILED = "KubeletRestartFailed"
    RUNTIME_UNAVAILABLE = "RuntimeUnavailable"
    CONTAINER_FAILED = "ContainerUpdateFailed"
    ONLINE_FAILED = "OnlineFailed"
    RESTART_BLOCKED = "KubeletRestartBlocked"
    RESTART_SCHEDULED = "KubeletRestartScheduled"
    WAITING_FOR_KUBELET = "WaitingForKubelet"
    CONFIG_MISMATCH = "KubeletConfigMismatch"
    STATIC_MANAGER = "StaticManager"
    NO_POLICY = "NoHoldPolicy"
    OFFLINE_ARRIVALS = "OfflineArrivals"
    BAD_CAP = "BadCapFile"
    OLD_POLICY = "OutdatedHoldPolicy"


FAILURES = frozenset(
    {
        Reason.KUBEPODS_FAILED,
        Reason.RESTART_FAILED,
        Reason.RUNTIME_UNAVAILABLE,
        Reason.CONTAINER_FAILED,
        Reason.ONLINE_FAILED,
    }
)


@dataclass(frozen=True, slots=True)
class Problem:
    reason: Reason
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Condition:
    type: str
    active: bool
    reason: str = ""
    message: str = ""
    heartbeat: float = 0.0
    since: float = 0.0


@dataclass(frozen=True, slots=True)
class Event:
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Node:
    name: str
    resource_version: str = ""
    boot: str = ""
    kubelet_version: str = ""
    figures: Figures = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Only hotplug's own."""
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    unschedulable: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def version(self) -> Version:
        return parse_version(self.kubelet_version)

    @property
    def paused(self) -> bool:
        return self.annotations.get(PAUSED, "false").strip().lower() not in ("false", "no", "off", "0")

    @property
    def state(self) -> State | None:
        return decode_state(self.annotations.get(STATE, ""))

    @property
    def current_state(self) -> State | None:
        """The state, if it is of the boot that the Node reports."""
        state = self.state
        return state if state and state.boot == self.boot else None

    @property
    def standing_hold(self) -> Hold | None:
        """As much of the hold as the Node shows, if it is of this boot."""
        hold = self.hold
        if not hold or hold.boot != self.boot:
            return None
        # The policy matches swap apart from the rest, which it holds even for a kubelet with other swap.
        return next(
            (part for part in (hold, hold.without_swap()) if part and part.shows_in(self.figures)), None
        )

    @property
    def hold(self) -> Hold | None:
        return Hold.parse(self.annotations)

    @property
    def has_hold_annotations(self) -> bool:
        return any(name in self.annotations for name in HOLD_ANNOTATIONS)

    @property
    def kubelet_figures(self) -> Figures:
        """What the kubelet itself reports, going by the Node alone."""
        hold = self.standing_hold
        return {**self.figures, **hold.stale} if hold else self.figures


@dataclass(frozen=True, kw_only=True, slots=True)
class NodePatch:
    """One atomic write. `unschedulable` cannot go with figures or conditions: it is not status."""

    figures: Figures = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    drop_conditions: tuple[str, ...] = ()
    unschedulable: bool | None = None

    def __bool__(self) -> bool:
        return self != NodePatch()
