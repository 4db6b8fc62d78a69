"""Which CPUs the static policy reserves when the configuration gives only their number."""

from collections.abc import Sequence

from hotplug.model.checkpoints import Topology
from hotplug.model.idset import IdSet


def packed(topology: Topology, count: int) -> IdSet:
    """The kubelet's default order: whole NUMA nodes and sockets, then whole cores, then threads."""
    everything = sorted(topology.cpus)
    sockets, nodes = (_groups(topology, everything, [level]) for level in ("socket", "node"))
    levels = ["node", "socket", "core"] if len(sockets) >= len(nodes) else ["socket", "node", "core"]
    taken: list[int] = []
    for depth, level in enumerate(levels, start=1):
        wholes = _groups(topology, everything, [level])
        for group in _groups(topology, [cpu for cpu in everything if cpu not in taken], levels[:depth]):
            # It takes every socket and core to be of the average size, which a hot-add makes untrue.
            free = group in wholes if level == "node" else len(group) == len(everything) // len(wholes)
            if free and len(group) <= count - len(taken):
                taken += group
    cores = _groups(topology, [cpu for cpu in everything if cpu not in taken], levels)
    return IdSet.of([*taken, *(cpu for core in cores for cpu in core)][:count])


def _groups(topology: Topology, cpus: list[int], levels: Sequence[str]) -> list[list[int]]:
    """`cpus` split by each level in turn, the smallest group first."""
    if not levels:
        return [cpus]
    members: dict[int, list[int]] = {}
    for cpu in cpus:
        members.setdefault(getattr(topology.cpus[cpu], levels[0]), []).append(cpu)
    order = sorted(members, key=lambda number: (len(members[number]), number))
    return [group for number in order for group in _groups(topology, members[number], levels[1:])]
