"""The kubelet's arithmetic. It shares no code with hotplug's, or it would check nothing."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from hotplug.model.idset import NONE, IdSet
from hotplug.model.quantity import format_binary, format_decimal, format_milli, parse_whole
from hotplug.sim.description import KubeletSettings
from hotplug.sim.kernel.cgroups import Kubepods
from hotplug.sim.kernel.machine import Machine
from hotplug.sim.kubelet.workload import Member, Workload, amounts


@dataclass(frozen=True, slots=True)
class Measurement:
    cpus: IdSet
    memory: int
    swap: int
    disk: int
    hugepages: Mapping[str, int]
    page_size: int

    @classmethod
    def of(cls, machine: Machine) -> "Measurement":
        memory, cpus = machine.memory, IdSet.of(machine.cpus.online)
        return cls(cpus, memory.total, memory.swap, machine.disk, dict(memory.hugepages), memory.page_size)


@dataclass(frozen=True, slots=True)
class Limits:
    """What the kubelet asks of the runtime for one container. None is no limit."""

    oom_score_adj: int
    swap_max: int
    memory_high: int | None
    memory_max: int | None


class Rules:
    """Everything that follows from a kubelet's settings and its one look at the machine."""

    def __init__(self, settings: KubeletSettings, machine: Measurement) -> None:
        self.settings, self.machine = settings, machine
        self.reserved = amounts(settings.kube_reserved) + amounts(settings.system_reserved)
        if reserved_cpus := IdSet.parse(str(settings.reserved_system_cpus)):
            self.reserved["cpu"] = len(reserved_cpus) * 1000
        cpus = len(machine.cpus)
        self.capacity = {
            "cpu": cpus * 1000,
            "ephemeral-storage": machine.disk,
            **{f"hugepages-{size}": parse_whole(size) * n for size, n in machine.hugepages.items()},
            "memory": machine.memory,
            "pods": min(settings.max_pods, cpus * settings.pods_per_core or settings.max_pods),
        }
        self.withheld = self.reserved.copy()
        self.withheld["memory"] += self.threshold("memory.available", machine.memory)
        self.withheld["ephemeral-storage"] += self.threshold("nodefs.available", machine.disk)
        self.allocatable = {name: max(0, size - self.withheld[name]) for name, size in self.capacity.items()}
        huge = sum(size for name, size in self.capacity.items() if name.startswith("hugepages-"))
        self.allocatable["memory"] = max(0, self.allocatable["memory"] - huge)

    def threshold(self, signal: str, capacity: int) -> int:
        text = str(self.settings.eviction_hard.get(signal, "0%"))
        if text in ("0%", "100%"):
            return 0
        if text.endswith("%"):
            return int(capacity * _float32(_float32(float(text[:-1])) / 100))
        return parse_whole(text)

    def kubepods(self) -> Kubepods:
        """The memory limit is as written, before the kernel rounds it."""
        milli, memory = (
            max(0, self.capacity[name] - (self.reserved[name] if self.settings.enforce_pods else 0))
            for name in ("cpu", "memory")
        )
        shares = min(max(milli * 1024 // 1000, 2), 262_144)
        cpus = self.machine.cpus if self.settings.cpu_manager_policy == "none" else NONE
        return Kubepods(memory, 1 + (shares - 2) * 9999 // 262_142, cpus)

    def limits(self, pod: Workload, member: Member) -> Limits:
        limit = member.limits["memory"] or pod.pod_limits["memory"] or None
        return Limits(self._score(pod, member), self._swap(pod, member), self._high(member), limit)

    def _score(self, pod: Workload, member: Member) -> int:
        if pod.qos == "Guaranteed" or (pod.critical and pod.spec.priority_class == "system-node-critical"):
            return -997
        if pod.qos == "BestEffort":
            return 1000
        request = member.requests["memory"]
        if member.kind == "sidecar" and self.settings.minor >= 32:
            smallest = min(each.requests["memory"] for each in pod.members if each.kind == "regular")
            request = max(request, smallest)
        if pod.pod_requests["memory"] and self.settings.minor >= 34:
            request += (pod.pod_requests["memory"] - pod.aggregate["memory"]) // len(pod.members)
        return min(max(1000 - 1000 * request // self.machine.memory, 3), 999)

    def _swap(self, pod: Workload, member: Member) -> int:
        request = member.requests["memory"]
        if (
            self.settings.swap_behavior != "LimitedSwap"
            or pod.qos != "Burstable"
            or (pod.critical and self.settings.minor >= 31)
            or request == member.limits["memory"]
            or request > self.machine.memory
        ):
            return 0
        return int(float(request) / float(self.machine.memory) * float(self.machine.swap))

    def _high(self, member: Member) -> int | None:
        request, limit = member.requests["memory"], member.limits["memory"]
        if not self.settings.memory_qos or request == limit:
            return None
        ceiling = limit or max(0, self.machine.memory - self.reserved["memory"])
        wanted = request + self.settings.memory_throttling_factor * (ceiling - request)
        high = int(wanted // self.machine.page_size) * self.machine.page_size
        return high if high > request else None


def spell(resources: Mapping[str, int]) -> dict[str, str]:
    """As the kubelet sends them. The API server may respell a plain number."""
    spellers = {"cpu": format_milli, "pods": format_decimal}
    return {
        name: spellers.get(name, format_decimal if "/" in name else format_binary)(size)
        for name, size in resources.items()
    }


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])
