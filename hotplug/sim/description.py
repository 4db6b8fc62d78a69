"""What a simulated node is made of. The defaults are a real 2-CPU, 2 GiB virtual machine's."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import field

from hotplug.model.documents import LARGE, convert, parse_document
from hotplug.model.idset import IdSet
from hotplug.model.quantity import GIB, format_binary, parse_memory, parse_whole
from hotplug.sim import checks
from hotplug.sim.api.pools import check_pool
from hotplug.sim.checks import Amount

Resources = dict[str, Amount]
Policy = Literal["current", "older", "absent", "unserved"]


class _Part(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class Container(_Part, frozen=True):
    name: str
    requests: Resources = {}
    limits: Resources = {}
    kind: Literal["regular", "sidecar", "init"] = "regular"
    env: dict[str, str] = {}

    def __post_init__(self) -> None:
        checks.name("name", self.name)
        checks.requests_and_limits(self.requests, self.limits)


class Pod(_Part, frozen=True):
    """`requests` and `limits` are short for one container, named main."""

    name: str
    requests: Resources = {}
    limits: Resources = {}
    containers: tuple[Container, ...] = ()
    namespace: str = "default"
    replicas: int = 1
    pod_requests: Resources = {}
    pod_limits: Resources = {}
    static: bool = False
    priority: int = 0
    priority_class: str = ""
    owner: Literal["", "DaemonSet", "ReplicaSet", "StatefulSet", "Job"] = ""
    empty_dir: bool = False
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    runtime_handler: str = ""
    memory_use: Amount = 0
    disruptions_allowed: int | None = None
    ready: bool = True
    """False for a pod that runs but has not passed its readiness probe."""
    witness: bool = False
    """Whether it has the chart's Downward API volume, which refers to its first container."""

    def __post_init__(self) -> None:
        checks.name("name", self.name)
        checks.name("namespace", self.namespace)
        checks.within("replicas", self.replicas, 1, checks.MAX_CONTAINERS)
        checks.requests_and_limits(self.requests, self.limits)
        checks.requests_and_limits(self.pod_requests, self.pod_limits, ("podRequests", "podLimits"))
        checks.size("memoryUse", self.memory_use)
        checks.unique("containers", (container.name for container in self.containers))
        if self.containers and (self.requests or self.limits):
            raise ValueError("give either containers, or requests and limits, not both")
        if all(container.kind != "regular" for container in self.all_containers):
            raise ValueError("containers: a pod needs one container of kind regular")

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return self.containers or (Container("main", self.requests, self.limits),)

    @property
    def names(self) -> Iterator[str]:
        return (self.name if self.replicas == 1 else f"{self.name}-{n}" for n in range(self.replicas))


class Device(_Part, frozen=True):
    """With `count`, the names end in 0, 1, ... and so does `{n}` in a link or a property."""

    name: str
    """Under /dev, as links are."""
    count: int | None = None
    subsystem: str = "misc"
    properties: dict[str, str] = {}
    links: tuple[str, ...] = ()
    numa_node: int | None = None

    def __post_init__(self) -> None:
        for path in (self.name, *(link.replace("{n}", "0") for link in self.links)):
            if len(path) > 200 or not re.fullmatch(r"\w[\w:.+-]*(/\w[\w:.+-]*)*", path, re.ASCII):
                raise ValueError(f'"{path}" is not a name under /dev. Write it like ttyUSB0 or dri/card0')
        if not re.fullmatch(r"[a-z0-9_-]{1,64}", self.subsystem):
            raise ValueError(f'subsystem: "{self.subsystem}" is not a subsystem. Write it like tty or block')
        checks.within("count", 1 if self.count is None else self.count, 1, 100_000)
        checks.within("numaNode", self.numa_node or 0, 0, checks.MAX_NUMA_NODES - 1)

    @property
    def names(self) -> Iterator[str]:
        return iter([self.name]) if self.count is None else (f"{self.name}{n}" for n in range(self.count))


class KubeletSettings(_Part, frozen=True):
    version: str = "1.34.3"
    cgroup_driver: Literal["systemd", "cgroupfs"] = "systemd"
    cgroup_root: str = "/"
    system_reserved: Resources = field(default_factory=lambda: {"cpu": "100m", "memory": "200Mi"})
    kube_reserved: Resources = field(default_factory=lambda: {"cpu": "100m", "memory": "100Mi"})
    eviction_hard: Resources = field(default_factory=lambda: {"memory.available": "5%"})
    reserved_system_cpus: str | int = field(default="", name="reservedSystemCPUs")
    enforce_pods: bool = True
    max_pods: int = 110
    pods_per_core: int = 0
    swap_behavior: Literal["LimitedSwap", "NoSwap"] = "LimitedSwap"
    memory_qos: bool = field(default=False, name="memoryQoS")
    memory_throttling_factor: float = 0.9
    cpu_manager_policy: Literal["none", "static"] = "none"
    memory_manager_policy: Literal["None", "Static"] = "None"
    status_period: float = 10.0
    """Seconds between status updates. With 0 there is no timer, and only `step()` makes one."""
    watch_lag: float = 0.0
    """Seconds by which its copy of the Node is late."""

    def __post_init__(self) -> None:
        checks.version(self.version, "1.34.3")
        checks.cgroup_root(self.cgroup_root)
        checks.resources("systemReserved", self.system_reserved)
        checks.resources("kubeReserved", self.kube_reserved)
        checks.thresholds(self.eviction_hard)
        checks.parsed("reservedSystemCPUs", IdSet.parse, str(self.reserved_system_cpus))
        checks.within("maxPods", self.max_pods, 1, checks.MAX_CONTAINERS)
        checks.within("podsPerCore", self.pods_per_core, 0, checks.MAX_CONTAINERS)
        checks.within("memoryThrottlingFactor", self.memory_throttling_factor, 0.01, 1)
        checks.within("statusPeriod", self.status_period, 0, 3600)
        checks.within("watchLag", self.watch_lag, 0, 3600)

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])


class RuntimeSettings(_Part, frozen=True):
    name: Literal["containerd", "cri-o", "docker"] = "containerd"
    version: str = "1.7.24"
    oci: Literal["runc", "crun"] = "runc"

    def __post_init__(self) -> None:
        checks.version(self.version, "1.7.24")


class Description(_Part, frozen=True):
    name: str = "sim"
    cpus: int = 2
    memory: Amount = "2Gi"
    """The nominal size. The kernel keeps some, so MemTotal is less."""
    swap: Amount = "2097148Ki"
    swap_peak: bool = True
    """Whether the kernel keeps memory.swap.peak, as Linux does from 6.5."""
    disk: Amount = "8Gi"
    hugepages: dict[str, int] = {}
    numa_nodes: int = 1
    max_cpus: int = 1024
    block_size: Amount = "128Mi"
    page_size: Literal[4096, 16384, 65536] = 4096
    auto_online: bool = True
    policy: Policy = "current"
    fence_rights: bool = True
    """Whether the kubelet's token may set hotplug's taint, as after `install --cluster`."""
    kubelet: KubeletSettings = field(default_factory=KubeletSettings)
    runtime: RuntimeSettings = field(default_factory=RuntimeSettings)
    pods: tuple[Pod, ...] = ()
    devices: tuple[Device, ...] = ()
    labels: dict[str, str] = {}
    nodes: int | None = None
    """With it, `hotplug sim` runs so many alike, with their daemons and the autoscaler."""
    host_memory: Amount | None = None
    pools: dict[str, dict[str, Any]] = {}
    """The spec of each ResizePool, by its name."""

    def __post_init__(self) -> None:
        checks.name("name", self.name)
        checks.within("maxCpus", self.max_cpus, 1, 8192)
        checks.within("cpus", self.cpus, 1, self.max_cpus)
        checks.within("numaNodes", self.numa_nodes, 1, checks.MAX_NUMA_NODES)
        block_size = checks.parsed("blockSize", parse_memory, self.block_size)
        checks.parsed("memory", lambda memory: checks.blocks(memory, block_size), self.memory)
        checks.size("swap", self.swap)
        checks.parsed("disk", parse_memory, self.disk)
        checks.hugepages(self.hugepages, parse_whole(self.memory))
        checks.within("pods: containers in all", self.container_count, 0, checks.MAX_CONTAINERS)
        checks.unique("pods", (f"{pod.namespace}/{name}" for pod in self.pods for name in pod.names))
        checks.within("devices in all", sum(device.count or 1 for device in self.devices), 0, 100_000)
        checks.unique("devices", (name for device in self.devices for name in device.names))
        checks.within("nodes", 1 if self.nodes is None else self.nodes, 1, checks.MAX_NODES)
        if (
            self.host_memory
            and checks.parsed("hostMemory", parse_memory, self.host_memory) < self._all_memory
        ):
            raise ValueError(f"hostMemory: the nodes start with {format_binary(self._all_memory)}. Give more")
        for name, spec in self.pools.items():
            checks.parsed(f"pools.{name}", partial(check_pool, name), spec)

    @property
    def _all_memory(self) -> int:
        return (self.nodes or 1) * parse_whole(self.memory)

    @property
    def host_bytes(self) -> int | None:
        """None for a single node whose host has no limit."""
        if self.host_memory:
            return parse_whole(self.host_memory)
        return 2 * self._all_memory + 16 * GIB if self.nodes else None

    @property
    def container_count(self) -> int:
        return sum(pod.replicas * len(pod.all_containers) for pod in self.pods)


def parse_description(data: bytes, *, source: str, nodes: int | None = None) -> Description:
    """`nodes` goes over the file's."""
    document = parse_document(data, source=source, limits=LARGE) | ({"nodes": nodes} if nodes else {})
    return convert(_tidy(document), Description, source=source)


def _tidy(value: object, name: object = "") -> object:
    """A field left empty has its default. Where text belongs, what YAML took for a number is text again."""
    if name == "pools":  # as the API server would get them
        return value
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    if isinstance(value, dict) and name in ("env", "annotations", "labels", "nodeSelector"):
        return {key: _tidy("" if item is None else item, "name") for key, item in value.items()}
    if isinstance(value, dict):
        return {key: _tidy(item, key) for key, item in value.items() if item is not None}
    if name in ("name", "namespace", "version") and isinstance(value, int | float):
        return str(value).lower()
    return value.strip() if isinstance(value, str) else value
