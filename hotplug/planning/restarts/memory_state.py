"""Rebuild the Static memory manager's tables around the blocks that it has assigned."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec

from hotplug.model.checkpoints import (
    MEMORY_FILE,
    Block,
    Checkpoint,
    Dropped,
    MemoryState,
    Migration,
    NumaState,
    Table,
    Topology,
)
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import MEMORY
from hotplug.model.resources import describe_move

_Nodes = Mapping[int, NumaState]
_UINT64 = 1 << 64


def migrate_memory(
    checkpoint: Checkpoint, state: MemoryState, topology: Topology, config: KubeletConfig
) -> Migration:
    claims = _claims(state)
    why = {owner: reason for owner, blocks in claims.items() if (reason := _loss(blocks, topology))}
    kept = [block for owner, blocks in claims.items() if owner not in why for block in blocks]
    nodes = _nodes(kept, topology, config)
    blank = not state.machine_state and not state.entries
    # Before 1.36 the kubelet refuses a checksum of 0 in this file.
    if checkpoint.sealed and not why and (blank or _compared(state.machine_state) == _compared(nodes)):
        return Migration(file=MEMORY_FILE, summary="fits the machine's memory")
    entries = {
        uid: {name: blocks for name, blocks in pod.items() if (uid, name) not in why and (uid, "") not in why}
        for uid, pod in state.entries.items()
    }
    migrated = MemoryState(
        policy_name=state.policy_name,
        machine_state=nodes,
        entries={uid: pod for uid, pod in entries.items() if pod},
        pod_entries={uid: pod for uid, pod in state.pod_entries.items() if (uid, "") not in why},
    )
    return Migration(
        file=MEMORY_FILE,
        result=replace(checkpoint, state=migrated, sealed=True),
        summary=_summary(state.machine_state, topology),
        dropped=tuple(Dropped(uid, name, reason) for (uid, name), reason in why.items()),
    )


def _claims(state: MemoryState) -> dict[tuple[str, str], tuple[Block, ...]]:
    """By pod and container. A pod with blocks of its own is one claim, as its containers divide those."""
    claims = {}
    for uid, containers in state.entries.items():
        if (pod := state.pod_entries.get(uid)) and pod.memory_blocks:
            claims[uid, ""] = pod.memory_blocks
        else:
            claims |= {(uid, name): blocks or () for name, blocks in containers.items()}
    return claims


def _loss(blocks: Iterable[Block], topology: Topology) -> str | None:
    for block in blocks:
        affinity = block.numa_affinity or ()
        for node in affinity:
            if node not in topology.nodes:
                return f"NUMA node {node} is gone"
            if block.type not in topology.nodes[node]:
                return f"NUMA node {node} no longer has {block.type}"
        if affinity and not any(topology.nodes[node][MEMORY] for node in affinity):
            return f"NUMA node {affinity[0]} has no memory left"
    return None


def _nodes(blocks: list[Block], topology: Topology, config: KubeletConfig) -> dict[int, NumaState]:
    tables = {
        node: _unused(totals, config.reserved_memory.get(node, {})) for node, totals in topology.nodes.items()
    }
    counts = dict.fromkeys(tables, 0)
    cells: dict[int, tuple[int, ...] | None] = {node: (node,) for node in tables}
    for block in blocks:
        wanted = block.size
        for node in block.numa_affinity or ():
            counts[node] += 1
            cells[node] = block.numa_affinity
            table = tables[node][block.type]
            share = min(wanted, table.free)
            wanted -= share
            tables[node][block.type] = msgspec.structs.replace(
                table, reserved=table.reserved + share, free=table.free - share
            )
    return {
        node: NumaState(number_of_assignments=counts[node], memory_map=tables[node], cells=cells[node])
        for node in tables
    }


def _unused(totals: Mapping[str, int], reserved: Mapping[str, int]) -> dict[str, Table]:
    pools = sum(total for name, total in totals.items() if name != MEMORY)
    tables = {}
    for name, total in totals.items():
        # The kubelet lets this wrap around, and then expects to find the wrapped figure.
        room = (total - reserved.get(name, 0) - (pools if name == MEMORY else 0)) % _UINT64
        tables[name] = Table(
            total=total, system_reserved=reserved.get(name, 0), allocatable=room, reserved=0, free=room
        )
    return tables


def _compared(nodes: _Nodes) -> object:
    """What the kubelet looks at. How a group's use is spread over its nodes depends on past order."""

    def figures(node: NumaState, name: str) -> tuple[int, ...]:
        maps = [nodes[cell].memory_map for cell in node.cells or () if cell in nodes]
        own, group = node.memory_map[name], [each[name] for each in maps if name in each]
        used, free = sum(table.reserved for table in group), sum(table.free for table in group)
        return own.total, own.system_reserved, own.allocatable, used, free

    return {
        number: (
            node.number_of_assignments,
            sorted(node.cells or ()),
            {n: figures(node, n) for n in node.memory_map},
        )
        for number, node in nodes.items()
    }


def _summary(before: _Nodes, topology: Topology) -> str:
    moves = []
    for node in sorted({*before, *topology.nodes}):
        if node not in before or node not in topology.nodes:
            moves.append(f"NUMA node {node} is {'gone' if node in before else 'new'}")
        elif move := describe_move(
            {n: t.total for n, t in before[node].memory_map.items()}, topology.nodes[node]
        ):
            moves.append(f"NUMA node {node}: {move}")
    return "; ".join(moves) or "tables rebuilt"
