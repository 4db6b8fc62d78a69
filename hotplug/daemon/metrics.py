"""Prometheus metrics. docs/reference/monitoring.md lists them."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hotplug import __version__
from hotplug.model.changes import KeptLimit
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import Condition
from hotplug.model.pod import MEMORY_HIGH, SWAP_MAX
from hotplug.model.state import ResizeCapabilities
from hotplug.model.witness import Proof
from hotplug.planning.node.outcome import NodePlan
from hotplug.planning.snapshot import NodeSnapshot, is_paused

SOURCES = (
    "machine",
    "containers",
    "node-watch",
    "pod-watch",
    "uevents",
    "readiness",
    "plan",
    "witness",
    "events",
    "usage",
)
_UNKNOWN = float("nan")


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
        self._kept = gauge("kept_limits", "Limits of containers that stay higher on purpose.", "file")
        self.last_pass = gauge("last_pass_timestamp_seconds", "The last pass that had no error.", "loop")
        self._cpus = gauge("cpus", "CPUs: actual, stale, target, accepted, min or max.", "size")
        self._memory = gauge("memory_bytes", "Memory: actual, stale, target, accepted or min.", "size")
        self._condition = gauge("condition", "1 if the Node condition is True.", "type", "reason")
        self._paused = gauge("paused", "1 while the Node has the paused annotation.")
        self._offline_cpus = gauge("offline_cpus", "CPUs that are plugged in but offline.")
        self._offline_memory = gauge("offline_memory_bytes", "Memory that is plugged in but offline.")
        self._refused = gauge("refused_pods", "Running pods that a restarted kubelet would fail.")
        self._free_slots = gauge("free_memory_slots", "Empty slots for DIMMs.")
        self._ready = gauge("hot_add_ready", "1 if a hot-add would reach the scheduler.")
        self._policy = gauge("hold_policy", "1 if a hold policy is in force.")
        self._proof = gauge("fence_proof", "1 for the proof that ends a fence, and why.", "proof", "reason")
        self.memory_in_use = gauge(
            "memory_in_use_ratio", "The share of memory in use. At 1 pods are evicted."
        )
        for unknown in (self._ready, self._policy, self._free_slots, self.memory_in_use):
            unknown.set(_UNKNOWN)
        self._reasons: dict[str, str] = {}
        for source in SOURCES:
            self.errors.labels(source)

    def show_pass(self, snapshot: NodeSnapshot, plan: NodePlan) -> None:
        sizes = plan.sizes
        self.show_conditions(plan.conditions)
        self._refused.set(sizes.state.refused_pods)
        self._paused.set(is_paused(snapshot.node, snapshot.checkpoint))
        self._offline_cpus.set(len(snapshot.offline.cpus))
        self._offline_memory.set(len(snapshot.offline.blocks) * sizes.state.block_size)
        named = {
            "actual": snapshot.machine.size,
            "stale": sizes.kubelet_size,
            "target": sizes.target,
            "accepted": sizes.state.accepted.amounts(),
        }
        for name, size in named.items():
            self._cpus.labels(name).set(size.get(CPU, _UNKNOWN) / 1000)
            self._memory.labels(name).set(size.get(MEMORY, _UNKNOWN))

    def show_kept_limits(self, kept: Sequence[KeptLimit]) -> None:
        for file in (SWAP_MAX, MEMORY_HIGH):
            self._kept.labels(file).set(sum(each.field == file for each in kept))

    def show_readiness(self, readiness: ResizeCapabilities) -> None:
        self._ready.set(readiness.verdict.reaches_scheduler)
        self._policy.set(readiness.policy != "none" if readiness.policy else _UNKNOWN)
        if limits := readiness.range:
            self._cpus.labels("min").set(limits.min_cpus)
            self._cpus.labels("max").set(limits.max_cpus)
            self._memory.labels("min").set(limits.min_memory_bytes or _UNKNOWN)
            self._free_slots.set(_UNKNOWN if limits.free_slots is None else limits.free_slots)

    def show_proof(self, proof: Proof) -> None:
        self._proof.clear()
        self._proof.labels(proof.by, proof.reason).set(1)

    def show_conditions(self, conditions: Iterable[Condition]) -> None:
        for condition in conditions:
            old = self._reasons.get(condition.type)
            self._condition.labels(condition.type, condition.reason).set(condition.active)
            if old not in (None, condition.reason):
                self._condition.remove(condition.type, old)
            self._reasons[condition.type] = condition.reason
