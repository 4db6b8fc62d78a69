"""The kubelet's start-up checks on its checkpoints, on plain JSON. It shares no code with hotplug."""

import json

CPU_TYPES = {
    "policyName": "PolicyName:(string)",
    "defaultCpuSet": "DefaultCPUSet:(string)",
    "entries": "Entries:(map[string]map[string]string)",
    "podEntries": "PodEntries:(state.PodCPUAssignments)",
}
MEMORY_TYPES = {
    "policyName": "PolicyName:(string)",
    "machineState": "MachineState:(state.NUMANodeMap)",
    "entries": "Entries:(state.ContainerMemoryAssignments)",
    "podEntries": "PodEntries:(state.PodMemoryAssignments)",
}
STRUCTS = {  # by one telling key
    "cells": "<*>{{NumberOfAssignments:(int){numberOfAssignments} "
    "MemoryMap:(map[v1.ResourceName]*state.MemoryTable){memoryMap} Cells:([]int){cells}}}",
    "free": "<*>{{TotalMemSize:(uint64){total} SystemReserved:(uint64){systemReserved} "
    "Allocatable:(uint64){allocatable} Reserved:(uint64){reserved} Free:(uint64){free}}}",
    "numaAffinity": "{{NUMAAffinity:([]int){numaAffinity} Type:(v1.ResourceName){type} Size:(uint64){size}}}",
    "memoryBlocks": "{{MemoryBlocks:([]state.Block){memoryBlocks}}}",
}


class RefusedError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise RefusedError(message)


def cpus(text):
    spans = [[int(end) for end in part.split("-")] for part in text.split(",") if part]
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}


def fnv(text):
    digest = 0x811C9DC5
    for byte in text.encode():
        digest = ((digest ^ byte) * 0x01000193) % 2**32
    return digest


def spew(value):
    if isinstance(value, list):
        return "[" + " ".join(map(spew, value)) + "]"
    if not isinstance(value, dict):
        return "<nil>" if value is None else str(value)
    if "cpuSet" in value:
        members = " ".join(f"{cpu}:{{}}" for cpu in sorted(cpus(value["cpuSet"])))
        return "{CPUSet:(cpuset.CPUSet){elems:(map[int]struct {})map[" + members + "]}}"
    for key, template in STRUCTS.items():
        if key in value:
            return template.format(**{name: spew(item) for name, item in value.items()})
    keys = sorted(value, key=int if all(key.isdigit() for key in value) else str)
    return "map[" + " ".join(f"{key}:{spew(value[key])}" for key in keys) + "]"


def checksum(state, pod_entries):
    name, types = ("Memory", MEMORY_TYPES) if "machineState" in state else ("CPU", CPU_TYPES)
    fields = [types[key] + spew(state.get(key, {})) for key in types if pod_entries or key != "podEntries"]
    return fnv(f"(*state.{name}ManagerCheckpoint){{{' '.join(fields)} Checksum:(checksum.Checksum)0}}")


def store(state, form="struct"):
    """The file as a kubelet writes it."""
    state = {key: value for key, value in state.items() if value != {} or key == "machineState"}
    outer = state | {"checksum": checksum(state, form == "struct+podEntries")}
    if form == "data":
        data = json.dumps(state)
        outer = {key: value for key, value in outer.items() if key not in ("podEntries", "baselines")}
        outer |= {"data": data, "dataChecksum": fnv("(string)" + data)}
    return json.dumps(outer).encode()


def restore(data, form="struct"):
    """A 1.30 kubelet reads `struct`; 1.36 with pod-level managers `struct+podEntries`; 1.37 `data`."""
    outer = json.loads(data)
    if form == "data":
        require(outer["dataChecksum"] == fnv("(string)" + outer["data"]), "checkpoint is corrupted")
        return json.loads(outer["data"])
    require(outer["checksum"] == checksum(outer, form != "struct"), "checkpoint is corrupted")
    return {key: value for key, value in outer.items() if key != "podEntries" or form != "struct"}


def check_cpus(state, online, reserved, strict=False):
    shared = cpus(state["defaultCpuSet"])
    pinned = [cpus(text) for pod in state.get("entries", {}).values() for text in pod.values()]
    pinned += [cpus(pod["cpuSet"]) for pod in state.get("podEntries", {}).values()]
    if not shared:
        require(not pinned, "default cpuset cannot be empty")
        return
    if strict:
        require(not reserved & shared, "some of strictly reserved cpus are present in defaultCpuSet")
    else:
        require(reserved <= shared, "not all reserved cpus are present in defaultCpuSet")
    require(not any(each & shared for each in pinned), "overlaps with default cpuset")
    available = online - reserved if strict else online
    require(shared.union(*pinned) == available, "current set of available CPUs doesn't match")


def machine_state(nodes, reserved, state):
    """`nodes` and `reserved` are {node: {resource: bytes}}."""
    expected = {}
    for node, totals in nodes.items():
        tables = {}
        for kind, total in totals.items():
            aside = reserved.get(node, {}).get(kind, 0)
            huge = sum(totals.values()) - totals["memory"] if kind == "memory" else 0
            room = (total - aside - huge) & (2**64 - 1)
            tables[kind] = {"total": total, "systemReserved": aside, "allocatable": room}
            tables[kind] |= {"reserved": 0, "free": room}
        expected[str(node)] = {"numberOfAssignments": 0, "memoryMap": tables, "cells": [node]}
    # Go walks a map in any order; this one is not hotplug's.
    for uid, containers in sorted(state.get("entries", {}).items(), reverse=True):
        own = state.get("podEntries", {}).get(uid, {}).get("memoryBlocks")
        for block in own or [block for blocks in containers.values() for block in blocks]:
            left = block["size"]
            for node in map(str, block["numaAffinity"]):
                require(node in expected, "the memory assignment uses the NUMA that does not exist")
                expected[node]["numberOfAssignments"] += 1
                expected[node]["cells"] = block["numaAffinity"]
                table = expected[node]["memoryMap"].get(block["type"])
                require(table, "the memory assignment uses memory resource that does not exist")
                if table["free"] >= left:
                    table["reserved"], table["free"], left = table["reserved"] + left, table["free"] - left, 0
                else:
                    left -= table["free"]
                    table["reserved"], table["free"] = table["reserved"] + table["free"], 0
    return expected


def check_memory(state, nodes, reserved):
    found, expected = state["machineState"], machine_state(nodes, reserved, state)
    different = "the expected machine state is different from the real one"
    require(found.keys() == expected.keys(), different)
    for node, one in found.items():
        other = expected[node]
        require(one["numberOfAssignments"] == other["numberOfAssignments"], different)
        require(sorted(one["cells"]) == sorted(other["cells"]), different)
        require(one["memoryMap"].keys() == other["memoryMap"].keys(), different)
        for kind, table in one["memoryMap"].items():
            for key in ("total", "systemReserved", "allocatable"):
                require(table[key] == other["memoryMap"][kind][key], different)
            for key in ("free", "reserved"):
                sums = [
                    sum(side[str(cell)]["memoryMap"][kind][key] for cell in one["cells"])
                    for side in (found, expected)
                ]
                require(sums[0] == sums[1], different)
