"""A checkpoint's checksum: FNV-1a of the state as Go's `spew` prints it, type names and all."""

from collections.abc import Callable, Mapping
from typing import Any

from hotplug.model.checkpoints import Block, Blocks, CpuState, Ids, MemoryState, NumaState, PodCpus, Table
from hotplug.model.idset import IdSet


def state_checksum(state: CpuState | MemoryState, *, pod_entries: bool) -> int:
    fields = _cpu(state) if isinstance(state, CpuState) else _memory(state)
    name = "CPUManagerCheckpoint" if isinstance(state, CpuState) else "MemoryManagerCheckpoint"
    shown = " ".join(fields if pod_entries else fields[:-1])
    return _fnv(
        f"(*state.{name}){{PolicyName:(string){state.policy_name} {shown} Checksum:(checksum.Checksum)0}}"
    )


def data_checksum(data: str) -> int:
    return _fnv(f"(string){data}")


def _fnv(text: str) -> int:
    digest = 2166136261
    for byte in text.encode():
        digest = (digest ^ byte) * 16777619 & 0xFFFFFFFF
    return digest


def _map(items: Mapping[Any, Any], show: Callable[[Any], str] = str) -> str:
    return f"map[{' '.join(f'{key}:{show(items[key])}' for key in sorted(items))}]"


def _list(items: Ids | Blocks, show: Callable[[Any], str] = str) -> str:
    return "<nil>" if items is None else f"[{' '.join(map(show, items))}]"


def _cpu(state: CpuState) -> list[str]:
    return [
        f"DefaultCPUSet:(string){state.default_cpu_set}",
        f"Entries:(map[string]map[string]string){_map(state.entries, _map)}",
        f"PodEntries:(state.PodCPUAssignments){_map(state.pod_entries, _pod_cpus)}",
    ]


def _pod_cpus(entry: PodCpus) -> str:
    members = _map(dict.fromkeys(IdSet.parse(entry.cpu_set), "{}"))
    return f"{{CPUSet:(cpuset.CPUSet){{elems:(map[int]struct {{}}){members}}}}}"


def _memory(state: MemoryState) -> list[str]:
    pods = _map(
        state.pod_entries, lambda pod: f"{{MemoryBlocks:([]state.Block){_blocks(pod.memory_blocks)}}}"
    )
    return [
        f"MachineState:(state.NUMANodeMap){_map(state.machine_state, _node)}",
        f"Entries:(state.ContainerMemoryAssignments){_map(state.entries, lambda pod: _map(pod, _blocks))}",
        f"PodEntries:(state.PodMemoryAssignments){pods}",
    ]


def _node(node: NumaState) -> str:
    return (
        f"<*>{{NumberOfAssignments:(int){node.number_of_assignments} "
        f"MemoryMap:(map[v1.ResourceName]*state.MemoryTable){_map(node.memory_map, _table)} "
        f"Cells:([]int){_list(node.cells)}}}"
    )


def _table(table: Table) -> str:
    return (
        f"<*>{{TotalMemSize:(uint64){table.total} SystemReserved:(uint64){table.system_reserved} "
        f"Allocatable:(uint64){table.allocatable} Reserved:(uint64){table.reserved} "
        f"Free:(uint64){table.free}}}"
    )


def _blocks(blocks: Blocks) -> str:
    return _list(blocks, _block)


def _block(block: Block) -> str:
    return (
        f"{{NUMAAffinity:([]int){_list(block.numa_affinity)} Type:(v1.ResourceName){block.type} "
        f"Size:(uint64){block.size}}}"
    )
