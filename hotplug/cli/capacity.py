import os
from dataclasses import dataclass

import click

from hotplug.cli.options import Invocation, common, takes_node
from hotplug.cli.render import dump, say, table, warn
from hotplug.host.probes import MachineReader, numa_nodes, read_size
from hotplug.model.errors import HotplugError, NoKubeletError
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import Kubelet
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY, PODS, SWAP, ResourceList
from hotplug.model.node import Node
from hotplug.model.node_resources import format_quantity
from hotplug.model.quantity import parse_whole
from hotplug.model.resources import resources_for
from hotplug.model.text import human_bytes


@dataclass(frozen=True, kw_only=True, slots=True)
class _Capacity:
    online: IdSet
    size: ResourceList
    numa_nodes: int | None
    allocatable: ResourceList | None
    heading: str


@click.command()
@takes_node
@common
def command(call: Invocation) -> None:
    """Show what a machine has online and, given a kubelet's configuration, what pods could use.

    For the NODE of another machine, it shows what the daemon there has put on the Node.
    """
    try:
        kubelet = call.kubelets().current()
    except NoKubeletError:
        kubelet = None
    node = _other_node(call, kubelet)
    _print(_of_node(node) if node else _of_this_machine(call, kubelet), json=call.json)


def _other_node(call: Invocation, kubelet: Kubelet | None) -> Node | None:
    """A name in the settings file is this machine's own, so only one given to the command counts."""
    name = click.get_current_context().params["node_name"] or os.environ.get("HOTPLUG_NODE_NAME")
    hostname = call.sysroot.read_optional("/proc/sys/kernel/hostname") or ""
    own = (kubelet and kubelet.config.hostname_override) or hostname.lower()
    in_own_pod = call.settings.pod and name == os.environ.get("HOTPLUG_NODE_NAME")
    if not name or name == own or in_own_pod:
        return None
    from hotplug.cli.wiring import Wiring  # most of a second, which this machine's figures do not need

    with Wiring(call.sysroot, call.settings) as wiring:
        node = wiring.any_cluster().fetch_node()
        return None if wiring.is_this_machine(node) else node


def _of_this_machine(call: Invocation, kubelet: Kubelet | None) -> _Capacity:
    online, size = MachineReader(call.sysroot).size(kubelet.config) if kubelet else read_size(call.sysroot)
    return _Capacity(
        online=online,
        size=size,
        numa_nodes=len(numa_nodes(call.sysroot)),
        allocatable=resources_for(size, kubelet.config).allocatable if kubelet else None,
        heading="Allocatable, for a kubelet started now:",
    )


def _of_node(node: Node) -> _Capacity:
    state = node.current_state
    if state is None:
        raise HotplugError(
            f"hotplug has not run on {node.name} since it booted, so only that machine knows its size. "
            "Run this there."
        )
    if state.stopped or not state.daemon:
        warn([f"No daemon is running on {node.name}, so these figures may be old."])
    return _Capacity(
        online=state.actual.cpus,
        size={**node.resources.size, **state.size},
        numa_nodes=None,
        allocatable=node.resources.allocatable,
        heading=f"Allocatable, as {node.name} advertises it:",
    )


def _print(found: _Capacity, *, json: bool) -> None:
    size, swap = found.size, found.size.get(SWAP)
    pools = {
        name.removeprefix(HUGEPAGES): count for name, count in size.items() if name.startswith(HUGEPAGES)
    }
    pages = {page: count // parse_whole(page) for page, count in pools.items()}
    allocatable = {name: format_quantity(name, amount) for name, amount in (found.allocatable or {}).items()}
    if json:
        facts = {
            "cpus": len(found.online),
            "online": str(found.online),
            "memory_bytes": size[MEMORY],
            "swap_bytes": swap,
            "numa_nodes": found.numa_nodes,
            "hugepages": pages,
        }
        dump(facts if found.allocatable is None else facts | {"allocatable": allocatable})
        return
    table(
        [
            ("CPUs", f"{len(found.online)} ({found.online})"),
            ("Memory", human_bytes(size[MEMORY])),
            ("Swap", "unknown" if swap is None else human_bytes(swap) if swap else "none"),
            ("NUMA nodes", "unknown" if found.numa_nodes is None else found.numa_nodes),
            (
                "Huge pages",
                ", ".join(f"{count} × {page}" for page, count in pages.items() if count) or "none",
            ),
        ]
    )
    if found.allocatable is not None:
        say()
        say(found.heading)
        rows = (
            (name, text, "" if name in (CPU, PODS) or text == "0" else f"({human_bytes(parse_whole(text))})")
            for name, text in allocatable.items()
        )
        table(rows, indent=2)
