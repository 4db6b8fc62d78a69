"""Which pods the kubelet kills to admit a critical one."""

from collections import Counter
from collections.abc import Iterable

from hotplug.sim.kubelet.pod import SimPod
from hotplug.sim.kubelet.workload import Workload

_QOS_ORDER = ("BestEffort", "Burstable", "Guaranteed")


def victims(critical: Workload, lacking: Counter[str], pods: Iterable[SimPod]) -> list[SimPod]:
    """Pods that together free what is `lacking`, from the lowest QoS classes. Empty if none can."""
    chosen = [pod for pod in pods if not pod.workload.critical or pod.workload.priority < critical.priority]
    freed = sum((pod.workload.requests for pod in chosen), Counter[str]())
    if lacking - freed:
        return []

    def value(pod: SimPod) -> tuple[int, int, int]:
        requests = pod.workload.requests
        return _QOS_ORDER.index(pod.workload.qos), requests["memory"], requests["cpu"]

    for pod in sorted(chosen, key=value, reverse=True):
        if not lacking - (freed - pod.workload.requests):
            freed -= pod.workload.requests
            chosen.remove(pod)
    return chosen
