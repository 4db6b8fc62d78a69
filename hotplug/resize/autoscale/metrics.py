"""The autoscaler's Prometheus metrics. docs/reference/monitoring.md lists them."""

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hotplug.planning.autoscaling.demands import SPARE, USE, WAITING_PODS
from hotplug.planning.autoscaling.plan import Plan
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.snapshot import Policy, Resize, Snapshot
from hotplug.planning.pools.membership import MINIMUM, SCHEDULE
from hotplug.planning.pools.status import PoolReport
from hotplug.planning.resizing.options import Result

_PREFIX = "hotplug_autoscaler_"
_SECONDS = (1, 2, 3, 5, 7.5, 10, 15, 30, 60, 120, 300)
_Series = dict[tuple[str, ...], float]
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
        self._left_alone = gauge("nodes_left_alone", "Autoscaled nodes that cannot be resized now.", "cause")
        self._cannot_grow = gauge(
            "node_cannot_grow", "1 if its use needs memory that it cannot get.", "node", "cause"
        )
        self._pool_nodes = gauge(
            "pool_nodes", "A pool's nodes, by whether they can be resized.", "pool", "state"
        )
        self._pool_cpus = gauge("pool_cpus", "A pool's total CPUs, and its limit.", "pool", "size")
        self._pool_memory = gauge(
            "pool_memory_bytes", "A pool's total memory, and its limit.", "pool", "size"
        )
        self._pool_condition = gauge("pool_condition", "1 if it is True.", "pool", "type", "reason")
        self._of_pools = (self._pool_nodes, self._pool_cpus, self._pool_memory, self._pool_condition)
        self._growths = counter("growths", "Growths begun or enlarged, by what asked for them.", "demand")
        self._donations = counter("donations", "Shrinks made at once, so that another node can grow.")
        for demand in (USE, WAITING_PODS, MINIMUM, SCHEDULE, SPARE):
            self._growths.labels(demand)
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
        self._shown: dict[Gauge, _Series] = {}

    def show_leading(self, leads: bool) -> None:
        self._leader.set(leads)
        if not leads:
            self._last_hour.set(0)
            for gauge in (self._waiting, self._left_alone, self._cannot_grow, self._usable, *self._of_pools):
                self._show(gauge, {})

    def show_pass(self, snapshot: Snapshot, plan: Plan, health: Mapping[str, bool]) -> None:
        self._last_pass.set(snapshot.now)
        self._show(self._waiting, {("coming",): plan.helped, ("none",): plan.unhelped})
        self._last_hour.set(plan.last_hour)
        self._hourly_limit.set(plan.hourly_limit)
        self._show(self._left_alone, {(cause,): count for cause, count in plan.left_alone.items()})
        self._show(self._cannot_grow, dict.fromkeys(plan.cannot_grow.items(), 1))
        self._show(self._usable, {(name,): ok and name not in plan.in_backoff for name, ok in health.items()})
        followed, self._followed = self._followed, {}
        for pod in (each for each in snapshot.pods if each.uid in followed) if followed else ():
            if pod.node and not pod.waits:
                self._wait.observe(snapshot.now - followed[pod.uid])
            else:
                self._followed[pod.uid] = followed[pod.uid]

    def show_pools(self, reports: Iterable[PoolReport]) -> None:
        nodes: _Series = {}
        cpus: _Series = {}
        memory: _Series = {}
        conditions: _Series = {}
        for report in reports:
            name, status, spec = report.pool.name, report.status, report.pool.spec
            nodes[name, "resizable"] = status.resizable_nodes
            nodes[name, "left_alone"] = status.nodes - status.resizable_nodes
            cpus[name, "total"], memory[name, "total"] = status.total.cpus, report.memory
            if spec and spec.limits.cpus:
                cpus[name, "limit"] = spec.limits.cpus
            if spec and spec.limits.memory:
                memory[name, "limit"] = spec.limits.memory
            for each in status.conditions:
                conditions[name, each.type, each.reason] = each.status == "True"
        for gauge, series in zip(self._of_pools, (nodes, cpus, memory, conditions), strict=True):
            self._show(gauge, series)

    def _show(self, gauge: Gauge, series: _Series) -> None:
        """Never by clearing it: a scrape in that instant would start an alert's clock again."""
        for labels, value in series.items():
            gauge.labels(*labels).set(value)
        for labels in self._shown.get(gauge, {}).keys() - series.keys():
            gauge.remove(*labels)
        self._shown[gauge] = series

    def count_causes(self, step: Resize) -> None:
        self._donations.inc(bool(step.donates_to))
        for demand in step.causes:
            self._growths.labels(demand).inc()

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
