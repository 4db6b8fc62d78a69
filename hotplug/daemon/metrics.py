"""Prometheus metrics. docs/monitoring.md lists them."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hotplug import __version__
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import Condition
from hotplug.planning.sizes.assessment import Assessment

SOURCES = ("machine", "containers", "node-watch", "pod-watch", "uevents")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"hotplug_{name}", text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"hotplug_{name}", text, labels, registry=registry)

        gauge("info", "The running version.", "version").labels(__version__).set(1)
        self.resizes = counter("resizes", "Changes of the Node's capacity.")
        self.errors = counter("errors", "Failed attempts.", "source")
        self.container_updates = counter("container_updates", "Containers corrected.")
        self.latency = Histogram(
            "hotplug_resize_duration_seconds",
            "From the first sign of a change to the new capacity on the Node.",
            buckets=(0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
            registry=registry,
        )
        self.pending_containers = gauge("pending_containers", "Containers known to have stale values.")
        self.last_pass = gauge("last_pass_timestamp_seconds", "The last pass that had no error.", "loop")
        self._cpus = gauge("cpus", "CPUs: actual, stale, target or accepted.", "size")
        self._memory = gauge("memory_bytes", "Memory: actual, stale, target or accepted.", "size")
        self._condition = gauge("condition", "1 if the Node condition is True.", "type", "reason")
        self._reasons: dict[str, str] = {}
        for source in SOURCES:
            self.errors.labels(source)

    def show_sizes(self, sizes: Assessment) -> None:
        accepted = sizes.state.accepted.amounts()
        named = {
            "actual": sizes.actual,
            "stale": sizes.kubelet_size,
            "target": sizes.target,
            "accepted": accepted,
        }
        for name, size in named.items():
            self._cpus.labels(name).set(size.get(CPU, float("nan")) / 1000)
            self._memory.labels(name).set(size.get(MEMORY, float("nan")))

    def show_conditions(self, conditions: Iterable[Condition]) -> None:
        for condition in conditions:
            old = self._reasons.get(condition.type)
            self._condition.labels(condition.type, condition.reason).set(condition.active)
            if old not in (None, condition.reason):
                self._condition.remove(condition.type, old)
            self._reasons[condition.type] = condition.reason
