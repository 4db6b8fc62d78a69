"""The Node object, and a change to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

from hotplug.model.fence import FENCE, TAINT_KEY, Fence, FenceKind, decode_fence
from hotplug.model.hold import HOLD_ANNOTATIONS, PREFIX, Hold
from hotplug.model.kubelet import Version, parse_version
from hotplug.model.node_resources import NodeResources
from hotplug.model.request import REQUEST, Request, decode_request
from hotplug.model.state import STATE, State, decode_state
from hotplug.model.stored import Stored, decode, encode_over
from hotplug.model.text import is_off

PENDING, UNPLUGGED = "HotPlugPending", "HotUnplugDetected"
PAUSED = f"{PREFIX}paused"
LEAVING = f"{PREFIX}leaving"
"""Names the pod that is to release the Node when it stops, because its DaemonSet is being uninstalled."""
BOOT_MEMORY = f"{PREFIX}boot-memory"
"""The bytes that are not in DIMMs from the machine's next start on, which its guest cannot see beforehand."""
MIN_CPUS, MAX_CPUS = f"{PREFIX}min-cpus", f"{PREFIX}max-cpus"
MIN_MEMORY, MAX_MEMORY = f"{PREFIX}min-memory", f"{PREFIX}max-memory"
HEARTBEAT = 300


class Reason(StrEnum):
    """Why HotPlugPending is True. With several at once, the first here is the condition's reason."""

    UNREADABLE = "NodeUnreadable"
    PAUSED = "Paused"
    KUBEPODS_FAILED = "KubepodsUpdateFailed"
    FENCE_FAILED = "FenceFailed"
    RAISE_UNCONFIRMED = "RaiseUnconfirmed"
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
    FENCED = "Fenced"
    RAISE_DEFERRED = "RaiseDeferred"
    CONTAINERS_STALE = "ContainersStale"
    CONTAINERS_UNCHECKED = "ContainersUnchecked"
    PODS_DO_NOT_FIT = "PodsDoNotFit"
    OFFLINE_AT_START = "OfflineAtStart"
    POD_RESIZE_INFEASIBLE = "PodResizeInfeasible"
    RUN_UNWRITABLE = "RunDirectoryUnwritable"
    UNFINISHED = "Unfinished"
    SETTLING = "Settling"


FAILURES = frozenset(
    {
        Reason.KUBEPODS_FAILED,
        Reason.FENCE_FAILED,
        Reason.RAISE_UNCONFIRMED,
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
    always: bool = False
    """It records something done to a pod, so no limit on the rate of events may drop it."""


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    effect: str
    value: str = ""
    added: str = ""


FENCE_TAINT = Taint(TAINT_KEY, "NoSchedule")


class _Served(Stored, frozen=True):
    pod: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Node:
    name: str
    resource_version: str = ""
    boot: str = ""
    kubelet_version: str = ""
    resources: NodeResources = field(default_factory=NodeResources)
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Only hotplug's own."""
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    condition_types: tuple[str, ...] = ()
    """Those of every writer's conditions, in their order."""
    pressure_changed: float = 0
    """When the kubelet's condition MemoryPressure last did."""
    markers: frozenset[str] = frozenset()
    unschedulable: bool = False
    cordoned_by_other: bool = False
    """The API server names another writer for the cordon, so it has been lifted and set again since ours."""
    cordon_entry: int | None = None
    """The index of the entry in managedFields that names hotplug as the cordon's writer."""
    taints: tuple[Taint, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    provider_id: str = ""
    system_uuid: str = ""
    annotators: frozenset[str] = frozenset()
    """The prefixes of all its annotations, which show what else manages it."""

    @property
    def version(self) -> Version:
        return parse_version(self.kubelet_version)

    @property
    def paused(self) -> bool:
        return not is_off(self.annotations.get(PAUSED, "false"))

    @property
    def is_autoscaled(self) -> bool:
        return MAX_CPUS in self.annotations or MAX_MEMORY in self.annotations

    @property
    def pending_reason(self) -> str:
        return self.conditions[PENDING].reason if PENDING in self.conditions else ""

    @property
    def pending_message(self) -> str:
        return self.conditions[PENDING].message if PENDING in self.conditions else ""

    @property
    def fence(self) -> Fence | None:
        return decode_fence(self.annotations[FENCE]) if FENCE in self.annotations else None

    @property
    def awaits_witness(self) -> bool:
        return self.fence is not None and self.fence.awaited is not None

    @property
    def has_fence_taint(self) -> bool:
        return any(taint.key == TAINT_KEY for taint in self.taints)

    @property
    def taints_without_fence(self) -> tuple[Taint, ...] | None:
        """None if that is what it has."""
        return tuple(t for t in self.taints if t.key != TAINT_KEY) if self.has_fence_taint else None

    @property
    def fence_kind(self) -> FenceKind | None:
        """None unless a fence, or something left of one, is on the Node."""
        return "taint" if self.has_fence_taint else self.fence.kind if self.fence else None

    @property
    def cordon_owner(self) -> Literal["operator", "unplug", "fence"] | None:
        if not self.unschedulable:
            return None
        if self.cordoned_by_other:
            return "operator"
        if (state := decode(self.annotations.get(STATE, ""), State)) and state.cordon == "ours":
            return "unplug"
        return "fence" if self.fence and self.fence.owns_cordon else "operator"

    @property
    def state(self) -> State | None:
        return decode_state(self.annotations.get(STATE, ""))

    @property
    def pod(self) -> str:
        """The DaemonSet's pod that last served it, in whatever boot or format. Empty for a unit."""
        served = decode(self.annotations.get(STATE, ""), _Served)
        return served.pod if served else ""

    @property
    def current_state(self) -> State | None:
        """The state, if it is of the boot that the Node reports."""
        state = self.state
        return state if state and state.boot == self.boot else None

    def state_annotation(self, state: State) -> dict[str, str]:
        """The write that stores `state`, which is none if it is there already."""
        stored = self.annotations[STATE] if self.state and self.state.boot == state.boot else "{}"
        return {} if self.state == state else {STATE: encode_over(state, stored)}

    @property
    def request(self) -> Request | None:
        """A request ends with the boot that it was made for."""
        request = decode_request(self.annotations[REQUEST]) if REQUEST in self.annotations else None
        return request if request and request.boot == self.boot else None

    def has_request(self, request_id: str) -> bool:
        request = self.request
        return request is not None and request.id == request_id

    @property
    def standing_hold(self) -> Hold | None:
        """As much of the hold as the Node shows, if it is of this boot."""
        hold = self.hold
        if not hold or hold.boot != self.boot:
            return None
        # The policy matches swap apart from the rest, which it holds even for a kubelet with other swap.
        return next(
            (part for part in (hold, hold.without_swap()) if part and part.shows_in(self.resources)), None
        )

    @property
    def hold(self) -> Hold | None:
        return Hold.parse(self.annotations)

    @property
    def has_hold_annotations(self) -> bool:
        return any(name in self.annotations for name in HOLD_ANNOTATIONS)

    @property
    def kubelet_resources(self) -> NodeResources:
        """What the kubelet itself reports, going by the Node alone."""
        hold = self.standing_hold
        return self.resources | hold.kubelet_reported if hold else self.resources

    def after(self, patch: "NodePatch") -> "Node":
        """As the patch will leave it."""
        annotations = {**self.annotations, **patch.annotations}
        markers = dict.fromkeys(self.markers, True) | dict(patch.markers)
        return replace(
            self,
            resources=self.resources | patch.resources,
            annotations={name: text for name, text in annotations.items() if text is not None},
            conditions={**self.conditions, **{each.type: each for each in patch.conditions}},
            markers=frozenset(name for name, present in markers.items() if present),
            unschedulable=self.unschedulable if patch.unschedulable is None else patch.unschedulable,
            taints=self._taints_after(patch),
        )

    def _taints_after(self, patch: "NodePatch") -> tuple[Taint, ...]:
        if patch.taints is None:
            return self.taints
        ours = (taint for taint in patch.taints if taint.key == TAINT_KEY)
        return (*ours, *(taint for taint in self.taints if taint.key != TAINT_KEY))


@dataclass(frozen=True, kw_only=True, slots=True)
class NodePatch:
    """One atomic write: of annotations, and of either the status or the spec."""

    resources: NodeResources = field(default_factory=NodeResources)
    markers: Mapping[str, bool] = field(default_factory=dict)
    """False removes one."""
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    drop_conditions: tuple[str, ...] = ()
    unschedulable: bool | None = None
    taints: tuple[Taint, ...] | None = None
    """Only the fence's taint is taken from these. The others stay as the Node has them by then."""
    avoids_status: bool = False
    """Any write of the status lets the hold policy put back a figure that has been knocked down."""

    @property
    def is_of_spec(self) -> bool:
        return self.avoids_status or self.unschedulable is not None or self.taints is not None

    def __bool__(self) -> bool:
        return self != NodePatch(avoids_status=self.avoids_status)
