"""A pod's resources as numbers: millicores for CPU, whole units for the rest."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hotplug.model.quantity import parse_milli, parse_whole
from hotplug.sim.checks import Amount
from hotplug.sim.description import Pod

Qos = Literal["Guaranteed", "Burstable", "BestEffort"]
_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def amounts(resources: Mapping[str, Amount]) -> Counter[str]:
    return Counter(
        {name: (parse_milli if name == "cpu" else parse_whole)(value) for name, value in resources.items()}
    )


@dataclass(frozen=True, slots=True)
class Member:
    """One container."""

    name: str
    kind: str
    requests: Counter[str]
    limits: Counter[str]
    env: Mapping[str, str]


class Workload:
    def __init__(self, pod: Pod) -> None:
        self.spec = pod
        # The API server fills in a missing request from its limit.
        self.members = [
            Member(c.name, c.kind, amounts(c.limits | c.requests), amounts(c.limits), c.env)
            for c in pod.all_containers
        ]
        self.priority = pod.priority or _PRIORITIES.get(pod.priority_class, 0)
        self.critical = pod.static or self.priority >= 2_000_000_000
        self.aggregate = self._aggregate()
        self.pod_limits = amounts(pod.pod_limits)
        self.pod_requests = amounts(pod.pod_requests)
        if self.pod_limits:
            for name in ("cpu", "memory"):
                if default := self.aggregate[name] or self.pod_limits[name]:
                    self.pod_requests.setdefault(name, default)
        self.requests = +Counter({**self.aggregate, **self.pod_requests, "pods": 1})
        """What the scheduler and admission count."""
        self.qos = self._qos()

    def _aggregate(self) -> Counter[str]:
        sidecars: Counter[str] = Counter()
        regular: Counter[str] = Counter()
        peak: Counter[str] = Counter()
        for member in self.members:
            if member.kind == "init":
                peak |= member.requests + sidecars
            else:
                (sidecars if member.kind == "sidecar" else regular).update(member.requests)
        return peak | regular + sidecars

    def _qos(self) -> Qos:
        pairs = [(member.requests, member.limits) for member in self.members]
        if self.pod_requests:
            pairs = [(self.pod_requests, self.pod_limits)]
        figures = [(requests[name], limits[name]) for requests, limits in pairs for name in ("cpu", "memory")]
        if not any(request or limit for request, limit in figures):
            return "BestEffort"
        return "Guaranteed" if all(0 < limit == request for request, limit in figures) else "Burstable"


def shortfall(requests: Counter[str], used: Counter[str], allocatable: Counter[str]) -> str | None:
    """The first resource that does not fit."""
    ordered = sorted(requests, key=lambda name: (name != "pods", name != "cpu", name != "memory"))
    return next((name for name in ordered if used[name] + requests[name] > allocatable[name]), None)
