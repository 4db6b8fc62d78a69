"""The kubelet's formulas, to the byte."""

import struct

from hotplug.model.kubelet import KubeletConfig, Threshold, Version, gate_enabled
from hotplug.model.machine import MEMORY
from hotplug.model.pod import ContainerSpec, Pod

GUARANTEED_SCORE, BEST_EFFORT_SCORE = -997, 1000


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def threshold_bytes(threshold: Threshold | None, capacity: int) -> int:
    if threshold is None:
        return 0
    # The kubelet keeps a percentage in float32, so 5% of 10Gi is 8 bytes over a twentieth.
    return threshold.quantity or int(capacity * _float32(_float32(threshold.percent) / 100))


def less_reserved(resource: str, capacity: int, config: KubeletConfig) -> int:
    return max(0, capacity - config.reserved.get(resource, 0))


def allocatable(resource: str, capacity: int, config: KubeletConfig) -> int:
    eviction = 0 if config.ignore_eviction else threshold_bytes(config.eviction.get(resource), capacity)
    return max(0, less_reserved(resource, capacity, config) - eviction)


def kubepods_share(resource: str, capacity: int, config: KubeletConfig) -> int:
    """Not allocatable: neither the eviction threshold nor huge pages come off."""
    return less_reserved(resource, capacity, config) if config.enforce_pods else capacity


def cpu_weight(milli: int) -> int:
    shares = min(max(milli * 1024 // 1000, 2), 262144)
    return 1 + (shares - 2) * 9999 // 262142


def containers_request(pod: Pod, resource: str) -> int:
    """The most that the pod's containers ask for at any one stage of its life."""
    sidecars = peak = regular = 0
    for container in pod.containers:
        request = container.requests.get(resource, 0)
        if container.kind == "sidecar":
            sidecars += request
        elif container.kind == "init":
            peak = max(peak, sidecars + request)
        else:
            regular += request
    return max(peak, regular + sidecars)


def pod_request(pod: Pod, resource: str) -> int:
    return (pod.requests.get(resource) or containers_request(pod, resource)) + pod.overhead.get(resource, 0)


def oom_score(pod: Pod, container: ContainerSpec, *, memory: int, version: Version) -> int:
    if pod.qos == "Guaranteed" or (pod.critical and pod.priority_class == "system-node-critical"):
        return GUARANTEED_SCORE
    if pod.qos == "BestEffort":
        return BEST_EFFORT_SCORE
    request = container.requests.get(MEMORY, 0)
    if container.kind == "sidecar" and version >= (1, 32):
        # A sidecar must not be killed before the containers that it serves.
        served = (each.requests.get(MEMORY, 0) for each in pod.containers if each.kind == "regular")
        request = max(request, min(served, default=0))
    if pod.requests.get(MEMORY):
        unclaimed = pod.requests[MEMORY] - containers_request(pod, MEMORY)
        request += max(0, unclaimed) // sum(each.kind != "ephemeral" for each in pod.containers)
    return min(max(1000 - 1000 * request // memory, 3), 999)


def swap_limit(pod: Pod, container: ContainerSpec, *, memory: int, swap: int, version: Version) -> int:
    request = container.requests.get(MEMORY, 0)
    if pod.qos != "Burstable" or (pod.critical and version >= (1, 31)):
        return 0
    if request == container.memory_limit or request > memory:
        return 0
    proportion = request / memory  # rounded to a double, as in Go, which can cost the result a byte
    return int(proportion * swap)


def throttling_factor(config: KubeletConfig, version: Version) -> float | None:
    """None where the kubelet sets no memory.high."""
    if not gate_enabled(config.gates, "MemoryQoS", version):
        return None
    return config.throttling_factor if version >= (1, 37) else config.throttling_factor or 0.9


def memory_high(
    pod: Pod, container: ContainerSpec, *, room: int, factor: float, page_size: int, version: Version
) -> int | None:
    """`room` is the node's memory less its reservations. None is no throttling."""
    request, limit = container.requests.get(MEMORY, 0), container.memory_limit
    if version >= (1, 37):
        if (limit and request == limit) or (not limit and pod.memory_limit):
            return None
    elif request == limit:
        return None
    high = int((request + factor * ((limit or room) - request)) // page_size) * page_size
    return high if high > request else None
