"""A pod's spec, cut down to what sizing needs, and a running container as the kernel shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hotplug.model.machine import ResourceList
from hotplug.model.placement import Placement

CRITICAL_PRIORITY = 2_000_000_000
OOM_SCORE, SWAP_MAX, MEMORY_HIGH = "oom_score_adj", "memory.swap.max", "memory.high"


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerSpec:
    name: str
    kind: Literal["regular", "init", "sidecar", "ephemeral"] = "regular"
    requests: ResourceList = field(default_factory=dict)
    """What the kubelet has allocated, which trails the spec during an in-place resize."""
    memory_limit: int = 0
    """Its own, and never the pod's."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Pod:
    namespace: str = "default"
    name: str
    uid: str
    """The UID that the runtime knows: for a static pod, not its mirror's."""
    qos: str
    containers: tuple[ContainerSpec, ...]
    """Init containers first, in order."""
    requests: ResourceList = field(default_factory=dict)
    """Those at the pod's level, as allocated."""
    memory_limit: int = 0
    overhead: ResourceList = field(default_factory=dict)
    desired_requests: ResourceList = field(default_factory=dict)
    """The CPU and memory that its spec asks for in all, whether or not a resize has been granted."""
    resize_infeasible: bool = False
    resize_message: str = ""
    """The kubelet's reason for that, which it gives from 1.33."""
    spec_changed: bool = False
    """Whether its spec has changed since it was created, as it does in an in-place resize."""
    has_claims: bool = False
    """Whether it has resource claims, which from 1.37 can count towards its OOM score."""
    labels: Mapping[str, str] = field(default_factory=dict)
    runtime_class: str = ""
    priority: int = 0
    priority_class: str = ""
    static: bool = False
    daemon_set: bool = False
    controlled: bool = False
    """Whether something would replace it."""
    local_data: bool = False
    """Whether it has an emptyDir volume."""
    created: str = ""
    finished: bool = False
    terminating: bool = False
    update_oom_scores: bool = True
    update_swap_limits: bool = True
    running: frozenset[str] = frozenset()
    """Container IDs, so that a restart shows as a changed pod."""
    placement: Placement = ()
    idle_devices: bool = False
    """Whether a container that asks for a device is not running."""

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def loses(self) -> str:
        """What an eviction would destroy for good."""
        if not self.controlled:
            return "the pod, which has no controller"
        return "its emptyDir data" if self.local_data else ""

    @property
    def loss_note(self) -> str:
        return f" That destroyed {self.loses}." if self.loses else ""

    @property
    def critical(self) -> bool:
        return self.static or self.priority >= CRITICAL_PRIORITY


@dataclass(frozen=True, kw_only=True, slots=True)
class Container:
    id: str
    pod_uid: str
    name: str
    label: str
    """namespace/pod/container"""
    pid: int = 0
    """Its main process, or 0 if the runtime does not say."""
    handler: str = ""
    runtime_type: str = ""
    env_names: frozenset[str] = frozenset()
    """The names of those variables that warn against an update."""
    has_hooks: bool = False
    """Whether its OCI spec has hooks that run on the host before it starts."""
    started_at: float = 0
    start_ticks: int | None = None
    """When its main process started, in clock ticks since boot. Setting the clock does not move that."""
    created_score: int | None = None
    requested: Mapping[str, int | None] = field(default_factory=dict)
    """The score and limits that the kubelet asked for, before any NRI plugin. Only containerd tells."""
    cgroup: str | None = None
    """None if its process is in no cgroup that belongs to it."""
    shares_process: bool = False
    """Its process and cgroup are the whole pod's, as under gVisor."""
    scores: Mapping[int, int] = field(default_factory=dict)
    """By PID."""
    inheritors: frozenset[int] = frozenset()
    """The processes from `exec` that have the runtime's own score, as crun sets none."""
    limits: Mapping[str, int | None] = field(default_factory=dict)
    """By cgroup file; None is `max`. A file that the kernel lacks is left out."""
    peaks: Mapping[str, int | None] = field(default_factory=dict)
    """By the same files, the most that it has ever used of each. None where the kernel cannot tell."""
    swap_used: int = 0

    @property
    def unit(self) -> str | None:
        """The systemd scope whose own cgroup has its limits. crun, and the cgroupfs driver, leave none."""
        name = (self.cgroup or "").rpartition("/")[2]
        return name if name.endswith(".scope") else None


@dataclass(frozen=True, slots=True)
class Runtime:
    name: str
    version: str
