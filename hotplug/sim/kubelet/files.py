"""The kubelet's unit and configuration file, laid out as kubeadm does."""

import yaml

from hotplug.sim.api.server import KUBECONFIG
from hotplug.sim.description import Description
from hotplug.sim.kubelet.rules import Rules
from hotplug.sim.runtime import SOCKETS
from hotplug.sim.tree import Tree

ROOT = "var/lib/kubelet"
CONFIG = f"{ROOT}/config.yaml"
_UNIT = "usr/lib/systemd/system/kubelet.service"
COMMAND = ("/usr/bin/kubelet", f"--kubeconfig=/{KUBECONFIG}", f"--config=/{CONFIG}")


def install(tree: Tree, description: Description, rules: Rules) -> None:
    tree.write(CONFIG, _configuration(description, rules))
    tree.write(_UNIT, f"[Service]\nExecStart={' '.join(COMMAND)}\nRestart=always")
    tree.link("etc/systemd/system/multi-user.target.wants/kubelet.service", f"../../../../{_UNIT}")


def _configuration(description: Description, rules: Rules) -> str:
    settings = description.kubelet
    config: dict[str, object] = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": settings.cgroup_driver,
        "containerRuntimeEndpoint": f"unix:///{SOCKETS[description.runtime.name]}",
        "failSwapOn": False,
        "memorySwap": {"swapBehavior": settings.swap_behavior},
        "systemReserved": {name: str(value) for name, value in settings.system_reserved.items()},
        "kubeReserved": {name: str(value) for name, value in settings.kube_reserved.items()},
        "evictionHard": {name: str(value) for name, value in settings.eviction_hard.items()},
        "maxPods": settings.max_pods,
    }
    if settings.status_period:
        config["nodeStatusUpdateFrequency"] = f"{settings.status_period:f}".rstrip("0").rstrip(".") + "s"
        config["nodeStatusReportFrequency"] = "5m"  # It would otherwise follow the line above.
    if settings.cgroup_root.strip("/"):
        config["cgroupRoot"] = settings.cgroup_root
    if settings.reserved_system_cpus != "":
        config["reservedSystemCPUs"] = str(settings.reserved_system_cpus)
    if settings.pods_per_core:
        config["podsPerCore"] = settings.pods_per_core
    if not settings.enforce_pods:
        config["enforceNodeAllocatable"] = ["none"]
    if settings.memory_qos:
        config["featureGates"] = {"MemoryQoS": True}
        config["memoryThrottlingFactor"] = settings.memory_throttling_factor
    if settings.cpu_manager_policy == "static":
        config["cpuManagerPolicy"] = "static"
    if settings.memory_manager_policy == "Static":
        config["memoryManagerPolicy"] = "Static"
        config["reservedMemory"] = [{"numaNode": 0, "limits": {"memory": str(rules.withheld["memory"])}}]
    return yaml.safe_dump(config, sort_keys=False).rstrip()
