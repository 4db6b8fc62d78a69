"""What only a shrink that is being prepared needs to know."""

from functools import reduce

from hotplug.cluster.client import Cluster
from hotplug.cluster.policy import can_probe, in_force
from hotplug.host.numa import read_topology
from hotplug.host.offline import online_zones, removable_cpus
from hotplug.host.parts import block_size
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.pinned import pinned_cpus
from hotplug.model.errors import HotplugError
from hotplug.model.idset import IdSet
from hotplug.model.machine import CPU
from hotplug.model.node import Node
from hotplug.model.request import Request
from hotplug.planning.restarts.reserved_cpus import packed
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
        reserved, pinned = config.reserved_cpus, pinned_cpus(sysroot, config) if request.cpus else {}
        if config.static_cpus and not reserved:
            reserved = packed(read_topology(sysroot), -(-config.reserved.get(CPU, 0) // 1000))
        blocks = request.offline and request.memory
        return ShrinkFacts(
            has_policy=has_policy,
            protected=reduce(IdSet.__or__, pinned.values(), reserved) & online,
            removable=removable_cpus(sysroot, online) if request.offline else online,
            block_size=block_size(sysroot) if blocks else None,
            zones=online_zones(sysroot, snapshot.present.blocks) if blocks else {},
        )
    except HotplugError as error:  # it fails the shrink, and not the pass
        return ShrinkFacts(has_policy=has_policy, unreadable=str(error))
