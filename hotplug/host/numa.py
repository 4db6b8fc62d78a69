"""Where each CPU and each byte sits, read as the kubelet's cAdvisor reads it."""

import re

from hotplug.host.probes import CPUS, NODES, read_size
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.checkpoints import Place, Topology
from hotplug.model.machine import HUGEPAGES, MEMORY, SWAP
from hotplug.model.quantity import KIB, format_binary


def read_topology(sysroot: Sysroot) -> Topology:
    online, size = read_size(sysroot)
    nodes = _numbered(sysroot, NODES, "node")
    node_of = {cpu: node for node in nodes for cpu in _numbered(sysroot, f"{NODES}/node{node}", "cpu")}
    cores: dict[tuple[int, int, int], int] = {}
    places = {}
    for cpu in online:
        socket = _topology(sysroot, cpu, "physical_package_id", default=0)
        # On a kernel without NUMA, cAdvisor takes each socket for a node that has no memory.
        node = node_of.get(cpu, 0) if nodes else socket
        core = cores.setdefault((node, socket, _topology(sysroot, cpu, "core_id", default=cpu)), cpu)
        places[cpu] = Place(node, socket, core)
    totals = {node: _totals(sysroot, f"{NODES}/node{node}") for node in nodes}
    return Topology(
        cpus=places,
        memory=size[MEMORY],
        swap=size[SWAP],
        nodes=totals or {place.node: {MEMORY: 0} for place in places.values()},
    )


def _numbered(sysroot: Sysroot, folder: str, before: str, after: str = "") -> list[int]:
    found = (re.fullmatch(f"{before}([0-9]+){after}", name) for name in sysroot.names(folder))
    return sorted(int(match[1]) for match in found if match)


def _topology(sysroot: Sysroot, cpu: int, file: str, *, default: int) -> int:
    name = f"{CPUS}/cpu{cpu}/topology/{file}"
    return sysroot.read_number(name) if sysroot.exists(name) else default


def _totals(sysroot: Sysroot, folder: str) -> dict[str, int]:
    total = re.search(r"MemTotal:\s*([0-9]+) kB", sysroot.read(f"{folder}/meminfo"))
    if not total:
        raise HostError(f"{sysroot.path(folder)}/meminfo: MemTotal is missing.")
    totals = {MEMORY: int(total[1]) * KIB}
    for kib in _numbered(sysroot, f"{folder}/hugepages", "hugepages-", "kB"):
        pages = sysroot.read_number(f"{folder}/hugepages/hugepages-{kib}kB/nr_hugepages")
        totals[HUGEPAGES + format_binary(kib * KIB)] = pages * kib * KIB
    return totals
