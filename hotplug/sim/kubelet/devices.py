"""The kubelet's device manager: a pod with a plugin's resource starts only once the plugin agrees."""

from contextlib import suppress

from hotplug.sim.kubelet.kubelet import Kubelet
from hotplug.sim.kubelet.pod import SimPod
from hotplug.sim.plugins import PluginError, Plugins
from hotplug.sim.world import World


class DeviceManager:
    """Each pod asks in a thread of its own, as a plugin may keep it waiting. One that is put off asks again
    at the kubelet's next step.
    """

    def __init__(self, world: World, kubelet: Kubelet, plugins: Plugins) -> None:
        self._world, self._kubelet, self._plugins = world, kubelet, plugins
        self._allocated: set[SimPod] = set()
        self._asking: set[SimPod] = set()
        self._allowed: set[SimPod] = set()

    def attach(self) -> None:
        self._kubelet.may_start, self._kubelet.on_released = self._may_start, self._release
        self._kubelet.on_running = self._plugins.follow_kubelet

    def _wanted(self, pod: SimPod) -> list[tuple[str, int, str]]:
        return [
            (resource, amount, member.name)
            for member in pod.workload.members
            for resource, amount in member.requests.items()
            if member.kind != "init" and resource in self._plugins.registrations
        ]

    def _may_start(self, pod: SimPod) -> bool:
        running = pod.containers and all(each.running for each in pod.containers.values())
        if running or pod in self._allowed or not self._wanted(pod):
            self._allowed.discard(pod)
            return True
        if pod not in self._asking:
            self._asking.add(pod)
            self._world.spawn(self._ask, pod)
        return False

    def _ask(self, pod: SimPod) -> None:
        refusal, allowed = self._allocate(pod), False
        if not refusal:
            with suppress(PluginError):
                self._plugins.pre_start(pod.key)
                allowed = True
        with self._world.lock:
            self._asking.discard(pod)
            if refusal or pod.uid not in self._kubelet.pods:
                self._release(pod)
            if pod.uid not in self._kubelet.pods or not self._plugins.serving:
                return
            if refusal:
                self._kubelet.fail(pod, "UnexpectedAdmissionError", refusal)
            elif allowed:
                self._allowed.add(pod)
                self._kubelet.run(pod)

    def _allocate(self, pod: SimPod) -> str:
        """Why the pod is rejected, if it is."""
        if pod not in self._allocated:
            self._allocated.add(pod)
            try:
                for resource, amount, container in self._wanted(pod):
                    self._plugins.admit(pod.key, resource, amount, container)
            except PluginError as error:
                return str(error)
        return ""

    def _release(self, pod: SimPod) -> None:
        if pod in self._allocated:
            self._allocated.discard(pod)
            self._plugins.release(pod.key)
