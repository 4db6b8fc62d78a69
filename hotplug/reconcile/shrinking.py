"""What only a shrink needs to know, and how far the machine can be resized."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from hotplug.cluster.api import ApiError
from hotplug.cluster.budgets import shared_budgets
from hotplug.cluster.client import Cluster
from hotplug.cluster.policy import can_probe, in_force
from hotplug.host.layout import read_layout
from hotplug.host.nominal import nominal_memory
from hotplug.host.numa import read_topology
from hotplug.host.offline import removable_cpus
from hotplug.host.parts import Inventory, block_size, blocks_stamp, online_bytes, possible_cpus
from hotplug.host.probes import CPUS, read_ids
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.pinned import pinned_cpus
from hotplug.model.errors import HotplugError
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU
from hotplug.model.memory import Layout, SizeRange
from hotplug.model.node import Node
from hotplug.model.pod import Pod
from hotplug.model.request import Request
from hotplug.planning.restarts.reserved_cpus import packed
from hotplug.planning.shrinking.memory import removable_bytes
from hotplug.planning.sizes.nominal import rounded
from hotplug.planning.snapshot import NodeSnapshot, ShrinkFacts


def read_shrink_facts(
    sysroot: Sysroot,
    cluster: Cluster,
    snapshot: NodeSnapshot,
    node: Node,
    request: Request,
    *,
    beginning: bool,
) -> ShrinkFacts:
    has_policy = not beginning or (can_probe(node) and in_force(cluster.api, node) != "none")
    config, online = snapshot.kubelet.config, snapshot.machine.online
    try:
        pinned = pinned_cpus(sysroot, config) if request.cpus or request.cpu_ids else {}
        reads_memory = beginning and (request.memory or request.slots)
        return ShrinkFacts(
            has_policy=has_policy,
            protected=reduce(IdSet.__or__, pinned.values(), reserved_cpus(sysroot, config)) & online,
            removable=removable_cpus(sysroot, online),
            layout=read_layout(sysroot, snapshot.present.blocks, every_zone=True)
            if reads_memory
            else Layout(block_size=block_size(sysroot) or 0),
        )
    except HotplugError as error:  # it fails the shrink, and not the pass
        return ShrinkFacts(has_policy=has_policy, unreadable=str(error))


def try_evictions(cluster: Cluster, facts: ShrinkFacts, pods: Sequence[Pod]) -> ShrinkFacts:
    refusals = {}
    for pod in pods:
        try:
            if cluster.evict(pod, dry_run=True) == "kept by a budget":
                refusals[pod.label] = ""
        except ApiError as error:
            if not error.status:
                raise
            refusals[pod.label] = str(error)
    return replace(facts, refusals=refusals, budgets=shared_budgets(cluster.api, pods) if pods[1:] else ())


def reserved_cpus(sysroot: Sysroot, config: KubeletConfig) -> IdSet:
    if config.static_cpus and not config.reserved_cpus:
        return packed(read_topology(sysroot), -(-config.reserved.get(CPU, 0) // 1000))
    return config.reserved_cpus


def read_range(sysroot: Sysroot, config: KubeletConfig) -> SizeRange:
    online, blocks = read_ids(sysroot, f"{CPUS}/online"), Inventory(sysroot).present().blocks
    layout, nominal = read_layout(sysroot, blocks), nominal_memory(sysroot, blocks)
    return SizeRange(
        min_cpus=len(online - (removable_cpus(sysroot, online) - reserved_cpus(sysroot, config))),
        max_cpus=len(possible_cpus(sysroot)),
        min_memory_bytes=rounded(nominal) - removable_bytes(layout) if nominal and layout.is_known else None,
        free_slots=layout.free_slots,
    )


class RangeWatcher:
    """For the daemon: on a large machine, reading the range costs too much to do at every check."""

    def __init__(self, sysroot: Sysroot) -> None:
        self._sysroot = sysroot
        self._marks: tuple[object, object] = (None, None)
        self._range: SizeRange | None = None

    def read(self, config: KubeletConfig) -> SizeRange | None:
        sysroot = self._sysroot
        mark = read_ids(sysroot, f"{CPUS}/online"), blocks_stamp(sysroot), online_bytes(sysroot), config
        # Twice after each change, as a DIMM is linked to its blocks only once they are online.
        if self._marks != (mark, mark):
            self._range, self._marks = read_range(sysroot, config), (self._marks[1], mark)
        return self._range
