"""Whether a kubelet would start on this machine, and what must change first."""

from collections.abc import Iterator, Mapping

from hotplug.model.arithmetic import threshold_bytes
from hotplug.model.checkpoints import Checkpoint, CpuState, Migration, Repair, Topology
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY
from hotplug.model.quantity import format_binary
from hotplug.model.resources import describe
from hotplug.planning.restarts.cpu_state import migrate_cpus
from hotplug.planning.restarts.memory_state import migrate_memory


def plan_repair(found: Mapping[str, Checkpoint | str], topology: Topology, config: KubeletConfig) -> Repair:
    """`found` has each file that exists: what it holds, or why it cannot be used."""
    return Repair(
        migrations=tuple(_migrate(file, each, topology, config) for file, each in found.items()),
        misfits=(*_machine_misfits(topology, config), *_memory_misfits(topology, config)),
    )


def _migrate(file: str, checkpoint: Checkpoint | str, topology: Topology, config: KubeletConfig) -> Migration:
    if isinstance(checkpoint, str):
        return Migration(file=file, summary=checkpoint, fault=True)
    state = checkpoint.state
    if isinstance(state, CpuState):
        setting, policy = "cpuManagerPolicy", "static" if config.static_cpus else "none"
    else:
        setting, policy = "memoryManagerPolicy", "Static" if config.static_memory else "None"
    if state.policy_name != policy:
        # Not a resize: the running pods were placed under other rules.
        summary = (
            f'{config.root_dir}/{file}: written under policy "{state.policy_name}", but {setting} is '
            f'"{policy}". Change it back, or drain the node and delete the file.'
        )
        return Migration(file=file, summary=summary, fault=True)
    if policy.lower() == "none":
        return Migration(file=file, summary=f"policy {policy} fits any machine")
    if isinstance(state, CpuState):
        return migrate_cpus(checkpoint, state, topology, config)
    return migrate_memory(checkpoint, state, topology, config)


def _reservation(resource: str, capacity: int, config: KubeletConfig) -> int:
    eviction = 0 if config.ignore_eviction else threshold_bytes(config.eviction.get(resource), capacity)
    return config.reserved.get(resource, 0) + eviction


def _machine_misfits(topology: Topology, config: KubeletConfig) -> Iterator[str]:
    if topology.swap and config.fail_swap_on:
        yield "failSwapOn: the machine has swap. Write `failSwapOn: false`, or run `swapoff -a`."
    if gone := config.reserved_cpus - topology.online:
        left = config.reserved_cpus - gone or min(topology.cpus)
        yield f'reservedSystemCPUs: CPU {gone} is not online. Write "{left}", or bring it back.'
    for resource, capacity in ((CPU, len(topology.cpus) * 1000), (MEMORY, topology.memory)):
        needed = _reservation(resource, capacity, config)
        if needed > capacity and not (resource == CPU and gone):
            yield (
                f"kubeReserved and systemReserved: {describe(resource, needed)} is set aside, but the "
                f"machine has {describe(resource, capacity)}. Lower their `{resource}`."
            )


def _memory_misfits(topology: Topology, config: KubeletConfig) -> Iterator[str]:
    if not config.static_memory:
        return
    for node, limits in config.reserved_memory.items():
        if node not in topology.nodes:
            yield (
                f"reservedMemory: NUMA node {node} does not exist. "
                f"Add its limits to those of node {min(topology.nodes)}, and remove its entry."
            )
            continue
        totals = topology.nodes[node]
        room = totals[MEMORY] - sum(size for name, size in totals.items() if name.startswith(HUGEPAGES))
        if limits.get(MEMORY, 0) > room:
            yield (
                f"reservedMemory: NUMA node {node} has only {format_binary(max(room, 0))} to reserve from. "
                "Move the rest to another node."
            )
    amounts = {node: limits.get(MEMORY, 0) for node, limits in config.reserved_memory.items()}
    needed, given = _reservation(MEMORY, topology.memory, config), sum(amounts.values())
    if needed != given:
        node = max(amounts, key=amounts.__getitem__, default=min(topology.nodes))
        share = amounts.get(node, 0) + needed - given
        cure = f"Set the memory limit of NUMA node {node} to {format_binary(share)}"
        cure = cure if share > 0 else f"Make them add up to {format_binary(needed)}"
        threshold = config.eviction.get(MEMORY)
        if threshold and threshold.percent and not config.ignore_eviction:
            cure += f", or for good, change evictionHard memory.available from {threshold.percent:g}% to "
            fixed = given - config.reserved.get(MEMORY, 0)
            cure += format_binary(fixed) if fixed > 0 else "a quantity"
        yield (
            f"reservedMemory: its limits add up to {format_binary(given)}, but the reservations and the "
            f"eviction threshold come to {format_binary(needed)}. {cure}."
        )
