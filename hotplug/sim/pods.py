"""The cluster's pods, and a scheduler that binds each one as soon as it fits a Node."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hotplug.model.errors import InputError
from hotplug.model.quantity import parse_whole
from hotplug.sim.api.errors import ApiError, Json
from hotplug.sim.api.server import ApiServer
from hotplug.sim.checks import Amount
from hotplug.sim.containers import SimContainer
from hotplug.sim.description import Pod
from hotplug.sim.kubelet.downward import volume_path
from hotplug.sim.kubelet.kubelet import Kubelet
from hotplug.sim.kubelet.pod import SimPod
from hotplug.sim.kubelet.workload import Workload, amounts, shortfall


class Pods:
    """A pod is named `namespace/name`, or just `name` in the default namespace."""

    def __init__(self, api: ApiServer, kubelet: Kubelet, beside: "Pods | None" = None) -> None:
        """Each node has one of these. Any of them finds every pod by its name, but lists no other node's."""
        self._api, self._kubelet, self._lock = api, kubelet, api.world.lock
        self._nodes: dict[str, Pods] = beside._nodes if beside else {}
        self._nodes[api.node_name] = self
        self._all: dict[str, SimPod] = beside._all if beside else {}
        self._pending: dict[str, SimPod] = beside._pending if beside else {}
        self._budgets: dict[tuple[str, str], int] = beside._budgets if beside else {}
        self._requested: Counter[str] = Counter()
        self.evictions: list[str] = []
        """Pods that went through the Eviction API."""
        api.evict, api.budgets, kubelet.on_failed = self._evict, self._list_budgets, self._vacate
        api.annotate_pod, api.delete_pod = self._annotate, self.delete
        api.node_handlers.append(lambda _: self._schedule())

    def __iter__(self) -> Iterator[SimPod]:
        with self._lock:
            return iter([pod for pod in self._all.values() if self._home(pod) is self])

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._all

    def get(self, name: str) -> SimPod:
        if name not in self:
            raise InputError(f"there is no pod {_key(name)}.")
        return self._all[_key(name)]

    def container(self, name: str) -> SimContainer:
        """By `namespace/pod/container`, or by the name of a pod for its last one."""
        key, _, member = name.rpartition("/") if name.count("/") == 2 else (name, "", "")
        containers = self.get(key).containers
        if not containers or (member and member not in containers):
            raise InputError(f"there is no running container {name}.")
        return containers[member or next(reversed(containers))]

    def add(self, spec: Pod, *, bound: bool = False) -> SimPod:
        """Returns the last replica. `bound` skips the scheduler, as a nodeName in the spec does."""
        workload = Workload(spec)
        with self._lock:
            for name in spec.names:
                if f"{spec.namespace}/{name}" in self._all:
                    raise InputError(f"there is a pod {spec.namespace}/{name} already. Choose another name.")
            if spec.disruptions_allowed is not None:
                self._budgets[spec.namespace, spec.name] = spec.disruptions_allowed
            rooms = self._rooms()
            for name in spec.names:
                pod = SimPod(workload, name, self._api.world.clock.stamp())
                self._all[pod.key] = pod
                if chosen := self if bound or spec.static else _choose(pod, rooms):
                    chosen._bind(pod)
                else:
                    self._pending[pod.key] = pod
                    self._kubelet.publish(pod)
            return pod

    def delete(self, name: str) -> None:
        with self._lock:
            pod = self._all.pop(self.get(name).key)
            self._api.pods.delete(pod.key)
            if not self._pending.pop(pod.key, None) and pod.phase != "Failed":
                self._home(pod)._kubelet.drop(pod)
                self._home(pod)._vacate(pod)
                self._schedule()

    def set_memory_use(
        self, name: str, size: Amount, *, inactive_file: Amount = 0, active_file: Amount = 0
    ) -> None:
        with self._lock:
            pod = self.get(name)
            self._home(pod)._kubelet.runner.set_memory_use(
                pod, parse_whole(size), parse_whole(inactive_file), parse_whole(active_file)
            )

    def set_ready(self, name: str, ready: bool = True) -> None:
        with self._lock:
            self.get(name).ready = ready
            self._kubelet.publish(self.get(name))

    def terminate(self, name: str) -> None:
        """Begin its deletion. It runs on, and its volumes are no longer written, until `delete`."""
        with self._lock:
            self.get(name).terminating = True
            self._kubelet.publish(self.get(name))

    def witness_volume(self, name: str) -> str:
        """The folder to give a daemon as its `witness` setting."""
        return self._api.world.tree.locate(volume_path(self.get(name)))

    def set_budget(self, name: str, disruptions_allowed: int) -> None:
        """A PodDisruptionBudget over the pod and its fellow replicas."""
        spec = self.get(name).workload.spec
        self._budgets[spec.namespace, spec.name] = disruptions_allowed

    def _annotate(self, key: str, annotations: Json) -> None:
        pod = self._all[key]
        merged = {name: text for name, text in (pod.annotations | annotations).items() if text is not None}
        if merged != pod.annotations:
            pod.annotations = merged
            self._kubelet.publish(pod)
            self._kubelet.update(pod)

    def _home(self, pod: SimPod) -> "Pods":
        return self._nodes.get(pod.node_name, self)

    def _rooms(self) -> list["_Room"]:
        found = ((each, each._api.node) for each in self._nodes.values() if each._api.registered)
        return [
            _Room(
                each,
                node["metadata"].get("labels", {}),
                amounts(node["status"]["allocatable"]),
                each._requested,
            )
            for each, node in found
            if schedulable(node)
        ]

    def _schedule(self) -> None:
        if self._pending:
            rooms = self._rooms()
            for pod in list(self._pending.values()):
                if chosen := _choose(pod, rooms):
                    chosen._bind(self._pending.pop(pod.key))

    def _bind(self, pod: SimPod) -> None:
        pod.node_name = self._api.node_name
        self._requested.update(pod.workload.requests)
        self._kubelet.publish(pod)
        self._kubelet.take(pod)

    def _vacate(self, pod: SimPod) -> None:
        self._requested.subtract(pod.workload.requests)

    def _list_budgets(self, namespace: str) -> list[Json]:
        return [
            {
                "metadata": {"name": name},
                "spec": {"selector": {"matchLabels": {"app": name}}},
                "status": {"disruptionsAllowed": allowed},
            }
            for (where, name), allowed in self._budgets.items()
            if where == namespace
        ]

    def _evict(self, key: str, dry_run: bool) -> None:
        pod = self._all[key]
        budget = (pod.workload.spec.namespace, pod.workload.spec.name)
        guarded = budget in self._budgets and pod.phase == "Running"
        if guarded and self._budgets[budget] <= 0:
            message = "Cannot evict pod as it would violate the pod's disruption budget."
            raise ApiError(429, message, cause="DisruptionBudget")
        if not dry_run:
            if guarded:
                self._budgets[budget] -= 1
            self.evictions.append(key)
            if not pod.workload.spec.static:  # Only its mirror would go, and come back.
                self.delete(key)


class _Room(NamedTuple):
    pods: Pods
    labels: dict[str, str]
    allocatable: Counter[str]
    requested: Counter[str]

    def fullness(self) -> float:
        return sum(
            self.requested[name] / max(1, self.allocatable[name]) for name in ("cpu", "memory", "pods")
        )


def _choose(pod: SimPod, rooms: list[_Room]) -> Pods | None:
    """Of the nodes that it fits, the emptiest."""
    workload = pod.workload
    fitting = [
        each
        for each in rooms
        if workload.spec.node_selector.items() <= each.labels.items()
        and not shortfall(workload.requests, each.requested, each.allocatable)
    ]
    return min(fitting, key=_Room.fullness).pods if fitting else None


def schedulable(node: Json) -> bool:
    """No simulated pod tolerates a cordon or a taint."""
    taints = node["spec"].get("taints", ())
    return not node["spec"].get("unschedulable") and all(t["effect"] == "PreferNoSchedule" for t in taints)


def _key(name: str) -> str:
    return name if "/" in name else f"default/{name}"
