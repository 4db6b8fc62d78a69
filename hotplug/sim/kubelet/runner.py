"""Starting and stopping a pod's cgroup and containers."""

import secrets

from hotplug.sim.containers import Host, SimContainer
from hotplug.sim.kernel.cgroups import CGROUPS, Cgroups, usage_files
from hotplug.sim.kubelet.pod import SimPod
from hotplug.sim.kubelet.rules import Rules
from hotplug.sim.runtime import Runtime


class Runner:
    def __init__(self, host: Host, cgroups: Cgroups, runtime: Runtime) -> None:
        self._host, self._cgroups, self._runtime = host, cgroups, runtime
        self._tree = host.world.tree

    def run(self, pod: SimPod, rules: Rules) -> bool:
        """Start whatever of `pod` is not running. Says whether there was any."""
        spec, started = pod.workload.spec, False
        if not pod.cgroup:
            level = () if pod.workload.qos == "Guaranteed" else (pod.workload.qos.lower(),)
            pod.cgroup = self._cgroups.name(*level, f"pod{pod.runtime_uid}")
            self._tree.add(
                f"{CGROUPS}/{pod.cgroup}", usage_files(pod.memory_use, pod.inactive_file, pod.active_file)
            )
            if pod.memory_use:
                self._cgroups.charge(pod.memory_use, pod.inactive_file, pod.active_file)
            pod.sandbox_id = secrets.token_hex(32)
            self._runtime.add_sandbox(pod.sandbox_id, spec.runtime_handler)
        for member in pod.workload.members:
            old = pod.containers.get(member.name)
            if member.kind == "init" or (old and old.running):
                continue
            if old:
                self._runtime.remove(old)
                pod.restarts[member.name] += 1
            name, limits = f"{pod.key}/{member.name}", rules.limits(pod.workload, member)
            container = SimContainer(self._host, name, pod.cgroup, spec.runtime_handler, limits)
            pod.containers[member.name] = container
            self._runtime.add(container, pod.sandbox_id, pod.runtime_uid, member.env)
            started = True
        return started

    def stop(self, pod: SimPod) -> None:
        if pod.cgroup:
            for container in pod.containers.values():
                self._runtime.remove(container)
            self._runtime.remove_sandbox(pod.sandbox_id)
            self._tree.remove(f"{CGROUPS}/{pod.cgroup}")
            if pod.memory_use:
                self._cgroups.charge(-pod.memory_use, -pod.inactive_file, -pod.active_file)
            pod.cgroup = ""

    def set_memory_use(self, pod: SimPod, used: int, inactive_file: int, active_file: int = 0) -> None:
        if pod.cgroup:
            self._cgroups.charge(
                used - pod.memory_use, inactive_file - pod.inactive_file, active_file - pod.active_file
            )
            for name, text in usage_files(used, inactive_file, active_file).items():
                self._tree.write(f"{CGROUPS}/{pod.cgroup}/{name}", text)
        pod.memory_use, pod.inactive_file, pod.active_file = used, inactive_file, active_file
