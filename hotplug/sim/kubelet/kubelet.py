"""The kubelet's life: start, status steps, admission, eviction and stop."""

from collections import Counter
from collections.abc import Callable

from hotplug.model.idset import IdSet
from hotplug.sim.api.server import ApiServer
from hotplug.sim.containers import Host, SimContainer
from hotplug.sim.description import Description
from hotplug.sim.kernel.cgroups import Cgroups
from hotplug.sim.kernel.machine import Machine
from hotplug.sim.kernel.processes import Process
from hotplug.sim.kubelet import files
from hotplug.sim.kubelet.checkpoints import KubeletStartError, restore
from hotplug.sim.kubelet.downward import DownwardVolumes
from hotplug.sim.kubelet.pod import SimPod
from hotplug.sim.kubelet.preemption import victims
from hotplug.sim.kubelet.prompt import PromptReports
from hotplug.sim.kubelet.rules import Measurement, Rules
from hotplug.sim.kubelet.runner import Runner
from hotplug.sim.kubelet.status import Reporter
from hotplug.sim.kubelet.watch import NodeWatch
from hotplug.sim.kubelet.workload import amounts, shortfall
from hotplug.sim.runtime import Runtime
from hotplug.sim.systemd import Systemd

# Heartbeats are stamped in whole seconds. Letting this much time pass on each side of a start
# puts it clearly after the last kubelet's heartbeat, and before this one's.
_START_SECONDS = 3


class Kubelet:
    def __init__(
        self,
        description: Description,
        *,
        host: Host,
        machine: Machine,
        cgroups: Cgroups,
        systemd: Systemd,
        runtime: Runtime,
        api: ApiServer,
    ) -> None:
        self._description, self._world, self._processes = description, host.world, host.processes
        self._machine, self._cgroups, self._systemd = machine, cgroups, systemd
        self._runtime, self._api = runtime, api
        self.runner = Runner(host, cgroups, runtime)
        self.watch: NodeWatch = NodeWatch(api, description.kubelet.watch_lag)
        self._volumes = DownwardVolumes(self._world.tree)
        self.rules = self.measure()
        """What the running kubelet, or the last one, works from."""
        self.process: Process | None = None
        self.starts = 0
        self.pods: dict[str, SimPod] = {}
        """The admitted pods by UID, oldest first."""
        self.evicted: list[str] = []
        """Pods that it evicted because kubepods neared its memory limit."""
        self.refused: list[str] = []
        """Pods that it failed because they did not fit its copy of the Node."""
        self.preempted: list[str] = []
        """Pods that it killed to fit a critical one in."""
        self.on_failed: Callable[[SimPod], object] = lambda pod: None
        self.on_released: Callable[[SimPod], object] = lambda pod: None
        self.may_start: Callable[[SimPod], bool] = lambda pod: True
        self.on_running: Callable[[bool], object] = lambda running: None
        self._used: Counter[str] = Counter()
        self._arrived: dict[str, SimPod] = {}
        self._changed: list[SimPod] = []
        self._deleted: list[SimPod] = []
        self.prompt_delay = 0.0
        """Seconds by which a prompt status write trails its marker. Set it before `prompt`."""
        self._prompt: PromptReports | None = None
        files.install(self._world.tree, description, self.rules)

    @property
    def prompt(self) -> bool:
        """Whether a marker in its copy of the Node brings a status write at once, as if a period passed."""
        return self._prompt is not None

    @prompt.setter
    def prompt(self, on: bool) -> None:
        with self._world.lock:
            if self._prompt:
                self._prompt.close()
            self._prompt = (
                PromptReports(self._api, self.watch, self.report, self.prompt_delay) if on else None
            )

    def close(self) -> None:
        self.prompt = False

    def measure(self) -> Rules:
        """The rules of a kubelet started now."""
        self._machine.sync()
        return Rules(self._description.kubelet, Measurement.of(self._machine))

    def start(self, *, report: bool = True) -> None:
        """With `report=False` the Node hears nothing of it until the next step."""
        with self._world.lock:
            if self.process:
                return
            rules = self.measure()
            _check(rules)
            restore(self._world.tree, self._machine, rules)
            self.rules = rules
            self.starts += 1
            self._world.clock.advance(_START_SECONDS)
            self.process = self._processes.start(files.COMMAND, "system.slice/kubelet.service", -999)
            self._world.clock.advance(_START_SECONDS)
            self._reporter = Reporter(self._api, self._description, rules, self._machine)
            self._may_register = True
            top = rules.kubepods()
            self._systemd.apply(
                [("memory.max", top.memory_max), ("cpu.weight", top.cpu_weight), ("cpuset.cpus", top.cpus)]
            )
            self.on_running(True)
            self.watch.relist()
            # Every pod is admitted again, against the Node as it stands before the first report.
            again, self.pods, self._used = self.pods, {}, Counter()
            for pod in again.values():
                if pod not in self._deleted:
                    self._admit(pod)
            if report:
                self.step()

    def stop(self) -> None:
        with self._world.lock:
            if self.process:
                self._processes.end(self.process)
                self.process = None
                self.on_running(False)

    def restart(self, *, report: bool = True) -> None:
        with self._world.lock:
            self.stop()
            self.start(report=report)

    def register(self) -> None:
        """Create the Node again if it was deleted."""
        with self._world.lock:
            if self.process and not self._api.registered:
                self._reporter.register()
                self.watch.relist()

    def report(self) -> bool:
        """Only the status write of a step. Says whether it was able to make one."""
        with self._world.lock:
            if not (self.process and self._api.up):
                return False
            if self._may_register:
                self._may_register = False
                self.register()
            node = self.watch.node
            if node is None or not self._api.registered:
                return False
            self._reporter.report(node, runtime_up=self._runtime.up)
            return True

    def step(self) -> None:
        """One status period: report, restart what has exited, and evict under memory pressure."""
        with self._world.lock:
            if not self.process:
                return
            self.report()
            self.sync_pods()
            if self._runtime.up:
                for pod in self.pods.values():
                    self.run(pod)
                self._evict()

    def restart_container(self, name: str) -> SimContainer:
        """`name` is namespace/pod/container. The new one gets this kubelet's values."""
        key, _, member = name.rpartition("/")
        with self._world.lock:
            pod = {pod.key: pod for pod in self.pods.values()}[key]
            pod.containers[member].exit()
            self.run(pod)
            return pod.containers[member]

    def take(self, pod: SimPod) -> None:
        self._arrived[pod.uid] = pod
        self.sync_pods()

    def update(self, pod: SimPod) -> None:
        self._changed.append(pod)
        self.sync_pods()

    def drop(self, pod: SimPod) -> None:
        self._arrived.pop(pod.uid, None)
        self._deleted.append(pod)
        self.sync_pods()

    def sync_pods(self) -> None:
        """Catch up with the pods that were bound, changed or deleted, if it can see them."""
        if not (self.process and self._api.up and self._runtime.up):
            return
        while self._deleted:
            self._release(self._deleted.pop())
        while self._arrived:
            self._admit(self._arrived.pop(next(iter(self._arrived))))
        while self._changed:
            if (pod := self._changed.pop()).uid in self.pods:
                self._volumes.sync(pod, self._allocatable())

    def publish(self, pod: SimPod) -> None:
        self._api.pods.put(pod.key, pod.render(self._description.runtime.name))

    def _allocatable(self) -> Counter[str]:
        """By its copy of the Node, or with none, by its own size."""
        node = self.watch.node
        return amounts(node["status"]["allocatable"]) if node else Counter(self.rules.allocatable)

    def _admit(self, pod: SimPod) -> None:
        allocatable, requests = self._allocatable(), pod.workload.requests
        if pod.workload.critical:
            self._preempt(pod, allocatable)
        if name := shortfall(requests, self._used, allocatable):
            figures = f"requested: {requests[name]}, used: {self._used[name]}, capacity: {allocatable[name]}"
            self.refused.append(pod.key)
            self.fail(pod, f"OutOf{name}", f"Node didn't have enough resource: {name}, {figures}")
            return
        self.pods[pod.uid] = pod
        self._used.update(requests)
        self._volumes.sync(pod, allocatable)
        if self._runtime.up:
            self.run(pod)

    def _preempt(self, pod: SimPod, allocatable: Counter[str]) -> None:
        requests = pod.workload.requests
        lacking = +Counter({name: self._used[name] + requests[name] - allocatable[name] for name in requests})
        if lacking:
            for victim in victims(pod.workload, lacking, self.pods.values()):
                self.preempted.append(victim.key)
                self.fail(victim, "Preempting", "Preempted in order to admit critical pod")

    def run(self, pod: SimPod) -> None:
        if pod not in self._deleted and self.may_start(pod) and self.runner.run(pod, self.rules):
            pod.phase = "Running"
            self.publish(pod)

    def _release(self, pod: SimPod) -> None:
        if self.pods.pop(pod.uid, None):
            self._used.subtract(pod.workload.requests)
        self.runner.stop(pod)
        self.on_released(pod)

    def fail(self, pod: SimPod, reason: str, message: str) -> None:
        self._release(pod)
        pod.phase, pod.reason, pod.message = "Failed", reason, message
        pod.containers.clear()
        self.publish(pod)
        self.on_failed(pod)

    def _evict(self) -> None:
        if not self._cgroups.used or not self.rules.settings.enforce_pods:
            return
        limit = self._cgroups.read().memory_max
        if limit is None or limit - self._cgroups.working_set >= self.rules.threshold(
            "memory.available", limit
        ):
            return

        def rank(pod: SimPod) -> tuple[bool, int, int]:
            excess = pod.memory_use - pod.inactive_file - pod.workload.requests["memory"]
            return excess <= 0, pod.workload.priority, -excess

        candidates = [
            pod for pod in self.pods.values() if not pod.workload.critical and pod not in self._deleted
        ]
        if victim := min(candidates, key=rank, default=None):
            self.evicted.append(victim.key)
            self.fail(victim, "Evicted", "The node was low on resource: memory.")


def _check(rules: Rules) -> None:
    for name, size in rules.capacity.items():
        if rules.withheld[name] > size:
            raise KubeletStartError(
                "invalid Node Allocatable configuration. "
                f"It reserves more {name} than there is: reserve less, or give the node more."
            )
    reserved = IdSet.parse(str(rules.settings.reserved_system_cpus))
    if reserved - rules.machine.cpus:
        raise KubeletStartError(
            f"reserved-cpus: {reserved} is not a subset of online-cpus: {rules.machine.cpus}"
        )
