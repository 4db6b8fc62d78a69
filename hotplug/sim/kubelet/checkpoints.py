"""The static managers' checkpoints, which stop a kubelet from starting on a resized machine.

The simulated managers pin nothing. They only write the files, and check them at each start.
"""

import json
from collections.abc import Callable
from typing import Any

from hotplug.model.errors import HotplugError
from hotplug.model.idset import IdSet
from hotplug.model.quantity import parse_whole
from hotplug.sim.api.errors import Json
from hotplug.sim.kernel.machine import Machine
from hotplug.sim.kubelet.files import ROOT
from hotplug.sim.kubelet.rules import Rules
from hotplug.sim.tree import Tree

_TABLE = {
    "TotalMemSize": "total",
    "SystemReserved": "systemReserved",
    "Allocatable": "allocatable",
    "Reserved": "reserved",
    "Free": "free",
}


class KubeletStartError(HotplugError):
    """The real kubelet would exit with this message."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the simulated kubelet cannot start: {cause}")


def restore(tree: Tree, machine: Machine, rules: Rules) -> None:
    if rules.settings.cpu_manager_policy == "static":
        fresh: Json = {"policyName": "static", "defaultCpuSet": str(rules.machine.cpus)}
        state = _load(tree, "cpu_manager_state", fresh, cpu_checksum)
        pinned = [cpus for pod in state.get("entries", {}).values() for cpus in pod.values()]
        known = IdSet.parse(",".join([state["defaultCpuSet"], *pinned]))
        if known != rules.machine.cpus:
            raise KubeletStartError(
                f'current set of available CPUs "{rules.machine.cpus}" '
                f'doesn\'t match with CPUs in state "{known}"'
            )
    if rules.settings.memory_manager_policy == "Static":
        nodes = {str(numa): _numa_node(machine, rules, numa) for numa in machine.numa_nodes}
        fresh = {"policyName": "Static", "machineState": nodes}
        if _sizes(_load(tree, "memory_manager_state", fresh, memory_checksum)) != _sizes(fresh):
            raise KubeletStartError("the expected machine state is different from the real one")


def cpu_checksum(state: Json) -> int:
    return _fnv(
        f"(*state.CPUManagerCheckpoint){{PolicyName:(string){state['policyName']} "
        f"DefaultCPUSet:(string){state['defaultCpuSet']} "
        f"Entries:(map[string]map[string]string){_map(state.get('entries', {}), lambda pod: _map(pod, str))} "
        "Checksum:(checksum.Checksum)0}"
    )


def memory_checksum(state: Json) -> int:
    def table(row: Json) -> str:
        return "<*>{" + " ".join(f"{name}:(uint64){row[key]}" for name, key in _TABLE.items()) + "}"

    def node(entry: Json) -> str:
        return (
            f"<*>{{NumberOfAssignments:(int){entry['numberOfAssignments']} "
            f"MemoryMap:(map[v1.ResourceName]*state.MemoryTable){_map(entry['memoryMap'], table)} "
            f"Cells:([]int){_list(entry['cells'], str)}}}"
        )

    def block(entry: Json) -> str:
        return (
            f"{{NUMAAffinity:([]int){_list(entry['numaAffinity'], str)} "
            f"Type:(v1.ResourceName){entry['type']} Size:(uint64){entry['size']}}}"
        )

    nodes = _map({int(numa): entry for numa, entry in state["machineState"].items()}, node)
    entries = _map(state.get("entries", {}), lambda pod: _map(pod, lambda blocks: _list(blocks, block)))
    return _fnv(
        f"(*state.MemoryManagerCheckpoint){{PolicyName:(string){state['policyName']} "
        f"MachineState:(state.NUMANodeMap){nodes} Entries:(state.ContainerMemoryAssignments){entries} "
        "Checksum:(checksum.Checksum)0}"
    )


def _load(tree: Tree, name: str, fresh: Json, checksum: Callable[[Json], int]) -> Json:
    try:
        state: Json = json.loads(tree.read(f"{ROOT}/{name}"))
        if state["checksum"] == checksum(state):
            return state
    except FileNotFoundError:
        tree.write(f"{ROOT}/{name}", json.dumps(fresh | {"checksum": checksum(fresh)}, separators=(",", ":")))
        return fresh
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise KubeletStartError(f"could not restore state from checkpoint {name}: checkpoint is corrupted")


def _numa_node(machine: Machine, rules: Rules, numa: int) -> Json:
    def table(total: int, reserved: int = 0, taken: int = 0) -> Json:
        free = total - reserved - taken
        return {"total": total, "systemReserved": reserved, "allocatable": free, "reserved": 0, "free": free}

    pools = {size: 0 if numa else parse_whole(size) * n for size, n in rules.machine.hugepages.items()}
    tables = {f"hugepages-{size}": table(total) for size, total in pools.items()}
    reserved = 0 if numa else rules.withheld["memory"]
    tables["memory"] = table(machine.memory.node_total(numa), reserved, sum(pools.values()))
    return {"numberOfAssignments": 0, "memoryMap": tables, "cells": [numa]}


def _sizes(state: Json) -> dict[tuple[str, str], tuple[int, int, int]]:
    return {
        (numa, resource): (row["total"], row["systemReserved"], row["allocatable"])
        for numa, entry in state["machineState"].items()
        for resource, row in entry["memoryMap"].items()
    }


def _map(items: dict[Any, Any], show: Callable[[Any], str]) -> str:
    return "map[" + " ".join(f"{key}:{show(items[key])}" for key in sorted(items)) + "]"


def _list(items: list[Any] | None, show: Callable[[Any], str]) -> str:
    return "<nil>" if items is None else "[" + " ".join(map(show, items)) + "]"


def _fnv(text: str) -> int:
    value = 2166136261
    for byte in text.encode():
        value = (value ^ byte) * 16777619 % (1 << 32)
    return value
