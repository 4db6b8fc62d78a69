"""The autoscaler's Prometheus metrics. docs/monitoring.md lists them."""

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hotplug.planning.autoscaling.plan import Plan
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.snapshot import Policy, Snapshot
from hotplug.planning.resizing.options import Result

_PREFIX = "hotplug_autoscaler_"
_SECONDS = (1, 2, 3, 5, 7.5, 10, 15, 30, 60, 120, 300)
_RESULTS = ("resized", "unchanged", "refused", "cancelled", "failed")


class Metrics:
    def __init__(self, policy: Policy) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(_PREFIX + name, text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, text, labels, registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(_PREFIX + name, text, labels, buckets=_SECONDS, registry=registry)

        self._leader = gauge("leader", "1 while this process leads.")
        self._last_pass = gauge("last_pass_timestamp_seconds", "The last decision.")
        self._waiting = gauge("waiting_pods", "Pods that wait, by whether there will be room.", "room")
        self._left_alone = gauge("nodes_left_alone", "Annotated nodes that cannot be resized now.", "cause")
        self._cannot_grow = gauge(
            "node_cannot_grow", "1 if its use needs memory that it cannot get.", "node", "cause"
        )
        self._usable = gauge("hypervisor_usable", "0 if it fails, hangs or is in backoff.", "hypervisor")
        self._last_hour = gauge("resizes_last_hour", "Resizes begun in the last hour.")
        self._hourly_limit = gauge("max_resizes_per_hour", "The limit on those.")
        self._hourly_limit.set(policy.hourly_limit(0))
        self._wait = histogram("pod_wait_seconds", "Until a pod that a node grew for had its room.")
        self._duration = histogram("resize_duration_seconds", "Of resizes that succeeded.", "direction")
        self._resizes = counter("resizes", "Resizes that have ended.", "direction", "result")
        self._cpus = counter("cpus", "CPUs added, or given back.", "direction")
        self._memory = counter("memory_bytes", "Memory added, or given back.", "direction")
        for direction in ("grow", "shrink"):
            self._cpus.labels(direction)
            self._memory.labels(direction)
            for result in _RESULTS:
                self._resizes.labels(direction, result)
        self._followed: dict[str, float] = {}

    def show_leading(self, leads: bool) -> None:
        self._leader.set(leads)
        if not leads:
            self._last_hour.set(0)
            for gauge in (self._waiting, self._left_alone, self._cannot_grow, self._usable):
                gauge.clear()

    def show_pass(self, snapshot: Snapshot, plan: Plan, health: Mapping[str, bool]) -> None:
        self._last_pass.set(snapshot.now)
        self._waiting.labels("coming").set(plan.helped)
        self._waiting.labels("none").set(plan.unhelped)
        self._last_hour.set(plan.last_hour)
        self._hourly_limit.set(plan.hourly_limit)
        self._left_alone.clear()
        for cause, count in plan.left_alone.items():
            self._left_alone.labels(cause).set(count)
        self._cannot_grow.clear()
        for name, cause in plan.cannot_grow.items():
            self._cannot_grow.labels(name, cause).set(1)
        for name, healthy in health.items():
            self._usable.labels(name).set(healthy and name not in plan.in_backoff)
        followed, self._followed = self._followed, {}
        for pod in (each for each in snapshot.pods if each.uid in followed) if followed else ():
            if pod.node and not pod.waits:
                self._wait.observe(snapshot.now - followed[pod.uid])
            else:
                self._followed[pod.uid] = followed[pod.uid]

    def follow(self, pods: Iterable[Pod], now: float) -> None:
        for pod in pods:
            self._followed.setdefault(pod.uid, pod.since or now)

    def show_resize(self, result: Result, *, grows: bool, seconds: float) -> None:
        direction = "grow" if grows else "shrink"
        self._resizes.labels(direction, result.status).inc()
        if result.status == "resized":
            self._duration.labels(direction).observe(seconds)
        if result.before and result.after:
            self._cpus.labels(direction).inc(abs(result.after.cpus - result.before.cpus))
            self._memory.labels(direction).inc(abs(result.after.memory_bytes - result.before.memory_bytes))
