"""The kubelet: which process it is, and the parts of its configuration that bear on size."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hotplug.model.idset import NONE, IdSet

Version = tuple[int, int]
OLDEST_KNOWN: Version = (1, 30)
NEWEST_KNOWN: Version = (1, 37)
_SELF_RESIZE_GATES = ("NodeResourceHotPlug", "InPlaceNodeResourceResize")
"""In no release yet, so AllAlpha does not turn them on."""
_GATES: dict[str, dict[Version, str]] = {
    # The release in which each stage began. All of these are on by default from beta.
    "MemoryQoS": {(1, 22): "Alpha", (1, 37): "Beta"},
    "NodeSwap": {(1, 22): "Alpha", (1, 30): "Beta", (1, 34): "GA"},
    "PodLevelResources": {(1, 32): "Alpha", (1, 34): "Beta"},
    "QOSReserved": {(1, 11): "Alpha"},
}


def parse_version(text: str) -> Version:
    """Major and minor. Text that is no version gets the newest rules."""
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", text)
    return (int(match[1]), int(match[2])) if match else NEWEST_KNOWN


def gate_enabled(gates: Mapping[str, bool], name: str, version: Version) -> bool:
    """A gate's own value comes first, then AllAlpha or AllBeta by its stage in that release."""
    stages = [stage for since, stage in _GATES[name].items() if since <= version]
    if not stages:
        return False
    return gates.get(name, gates.get(f"All{stages[-1]}", stages[-1] != "Alpha"))


@dataclass(frozen=True, slots=True)
class Threshold:
    """A hard eviction threshold: a quantity or a percentage."""

    quantity: int = 0
    percent: float = 0.0


@dataclass(frozen=True, kw_only=True, slots=True)
class KubeletConfig:
    reserved: Mapping[str, int] = field(default_factory=dict)
    """kubeReserved plus systemReserved, by resource."""
    eviction: Mapping[str, Threshold] = field(default_factory=dict)
    """Hard thresholds, by the resource they guard."""
    soft_memory_eviction: Threshold | None = None
    ignore_eviction: bool = False
    reserved_cpus: IdSet = NONE
    enforce_pods: bool = True
    merge_restores_enforcement: bool = False
    """Whether `enforce_pods` rests on a default that merging drop-ins restores only from 1.32."""
    max_pods: int = 110
    pods_per_core: int = 0
    cgroups_per_qos: bool = True
    cgroup_driver: str = "cgroupfs"
    cgroup_root: str = "/"
    limited_swap: bool = False
    """As asked for. `limits_swap` says whether it is in force."""
    fail_swap_on: bool = True
    throttling_factor: float | None = None
    qos_reserved_memory: bool = False
    static_cpus: bool = False
    cpu_policy_options: Mapping[str, str] = field(default_factory=dict)
    static_memory: bool = False
    reserved_memory: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    """The memory manager's reservations, by NUMA node and resource."""
    gates: Mapping[str, bool] = field(default_factory=dict)
    status_period: float = 10
    root_dir: str = "/var/lib/kubelet"
    cri_endpoint: str = "unix:///run/containerd/containerd.sock"
    kubeconfig: str | None = None
    rotated_certificate: str | None = None
    """Under rotateCertificates, the file in which it keeps its client certificate and key."""
    hostname_override: str | None = None

    @property
    def resizes_itself(self) -> bool:
        return any(self.gates.get(gate) for gate in _SELF_RESIZE_GATES)

    def limits_swap(self, version: Version) -> bool:
        return self.limited_swap and gate_enabled(self.gates, "NodeSwap", version)

    def for_version(self, version: Version) -> "KubeletConfig":
        return replace(self, enforce_pods=version >= (1, 32)) if self.merge_restores_enforcement else self


@dataclass(frozen=True, slots=True)
class ProcessId:
    """Within one boot, a PID and its start time in clock ticks name one process for good."""

    pid: int
    start: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Kubelet:
    config: KubeletConfig
    process: ProcessId | None = None
    """None while it is not running."""
    started_at: float = 0.0
    distribution: str = "kubeadm"
    unit: str | None = None
    hosts_control_plane: bool = False
    """Whether restarting its unit restarts an API server too."""
