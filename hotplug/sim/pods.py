"""The cluster's pods, and a scheduler that binds each one as soon as it fits the Node."""

from collections import Counter
from collections.abc import Iterator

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

    def __init__(self, api: ApiServer, kubelet: Kubelet) -> None:
        self._api, self._kubelet, self._lock = api, kubelet, api.world.lock
        self._all: dict[str, SimPod] = {}
        self._pending: dict[str, SimPod] = {}
        self._requested: Counter[str] = Counter()
        self._budgets: dict[tuple[str, str], int] = {}
        self.evictions: list[str] = []
        """Pods that went through the Eviction API."""
        api.evict, api.budgets, kubelet.on_failed = self._evict, self._list_budgets, self._vacate
        api.annotate_pod = self._annotate
        api.node_handlers.append(lambda _: self._schedule())

    def __iter__(self) -> Iterator[SimPod]:
        with self._lock:
            return iter(list(self._all.values()))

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
            room = self._room()
            for name in spec.names:
                pod = SimPod(workload, name, self._api.world.clock.stamp())
                self._all[pod.key] = pod
                if bound or spec.static or not shortfall(workload.requests, self._requested, room):
                    self._bind(pod)
                else:
                    self._pending[pod.key] = pod
                    self._kubelet.publish(pod)
            return pod

    def delete(self, name: str) -> None:
        with self._lock:
            pod = self._all.pop(self.get(name).key)
            self._api.pods.delete(pod.key)
            if not self._pending.pop(pod.key, None) and pod.phase != "Failed":
                self._kubelet.drop(pod)
                self._vacate(pod)
                self._schedule()

    def set_memory_use(
        self, name: str, size: Amount, *, inactive_file: Amount = 0, active_file: Amount = 0
    ) -> None:
        with self._lock:
            self._kubelet.runner.set_memory_use(
                self.get(name), parse_whole(size), parse_whole(inactive_file), parse_whole(active_file)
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

    def _room(self) -> Counter[str]:
        if not self._api.registered or not schedulable(self._api.node):
            return Counter()
        return amounts(self._api.node["status"]["allocatable"])

    def _schedule(self) -> None:
        if self._pending:
            room = self._room()
            for pod in list(self._pending.values()):
                if not shortfall(pod.workload.requests, self._requested, room):
                    self._bind(self._pending.pop(pod.key))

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


def schedulable(node: Json) -> bool:
    """No simulated pod tolerates a cordon or a taint."""
    taints = node["spec"].get("taints", ())
    return not node["spec"].get("unschedulable") and all(t["effect"] == "PreferNoSchedule" for t in taints)


def _key(name: str) -> str:
    return name if "/" in name else f"default/{name}"
