"""What a kubelet puts on its Node for a machine of a given size, and such sizes in words."""

from hotplug.model.arithmetic import allocatable
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY, PODS, SWAP, Parts, ResourceList
from hotplug.model.node_resources import NodeResources
from hotplug.model.text import counted, human_bytes


def pooled(size: ResourceList) -> int:
    """The memory that is set aside as huge pages."""
    return sum(count for name, count in size.items() if name.startswith(HUGEPAGES))


def resources_for(size: ResourceList, config: KubeletConfig) -> NodeResources:
    capacity = {}
    for name, amount in size.items():
        if name != SWAP:
            capacity[name] = amount
        if name == CPU:
            capacity[PODS] = min(amount // 1000 * config.pods_per_core or config.max_pods, config.max_pods)
    for_pods = {name: allocatable(name, amount, config) for name, amount in capacity.items()}
    if MEMORY in for_pods:
        for_pods[MEMORY] = max(0, for_pods[MEMORY] - pooled(size))
    return NodeResources.of(capacity=capacity, allocatable=for_pods, swap=size.get(SWAP))


def describe(resource: str, count: int) -> str:
    if resource == CPU:
        return f"{count}m CPU" if count % 1000 else counted(count // 1000, "CPU")
    if resource == PODS:
        return counted(count, "pod")
    return human_bytes(count) + ("" if resource == MEMORY else f" of {resource}")


def describe_move(old: ResourceList, new: ResourceList) -> str:
    """`2 CPUs → 3 CPUs, 1.86 GiB → 3.86 GiB`"""
    moves = []
    for name in new:
        if name in old and old[name] != new[name]:
            before, after = describe(name, old[name]), describe(name, new[name])
            if before == after:
                before, after = f"{old[name]}", f"{new[name]} bytes of {name}"
            moves.append(f"{before.removesuffix(f' of {name}')} → {after}")
    return ", ".join(moves)


def describe_parts(parts: Parts, block_size: int) -> str:
    return (
        f"{parts} ({human_bytes(len(parts.blocks) * block_size)})"
        if parts.blocks and block_size
        else str(parts)
    )
