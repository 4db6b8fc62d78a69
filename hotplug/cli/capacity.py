import click

from hotplug.cli.options import Invocation, common
from hotplug.cli.render import dump, say, table
from hotplug.host.probes import MachineReader, numa_nodes, read_size
from hotplug.model.errors import NoKubeletError
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY, PODS, SWAP
from hotplug.model.node_resources import NO_RESOURCES, format_quantity
from hotplug.model.quantity import parse_whole
from hotplug.model.resources import resources_for
from hotplug.model.text import human_bytes


@click.command()
@common
def command(call: Invocation) -> None:
    """Show what this machine has online and, given a kubelet's configuration, what pods could use."""
    try:
        kubelet = call.kubelets().current()
    except NoKubeletError:
        kubelet = None
    online, size = MachineReader(call.sysroot).size(kubelet.config) if kubelet else read_size(call.sysroot)
    pools = {
        name.removeprefix(HUGEPAGES): count for name, count in size.items() if name.startswith(HUGEPAGES)
    }
    pages = {page: count // parse_whole(page) for page, count in pools.items()}
    nodes = len(numa_nodes(call.sysroot))
    resources = resources_for(size, kubelet.config) if kubelet else NO_RESOURCES
    allocatable = {name: format_quantity(name, amount) for name, amount in resources.allocatable.items()}

    if call.json:
        facts = {
            "cpus": len(online),
            "online": str(online),
            "memory_bytes": size[MEMORY],
            "swap_bytes": size[SWAP],
            "numa_nodes": nodes,
            "hugepages": pages,
        }
        dump(facts | {"allocatable": allocatable} if kubelet else facts)
        return
    table(
        [
            ("CPUs", f"{len(online)} ({online})"),
            ("Memory", human_bytes(size[MEMORY])),
            ("Swap", human_bytes(size[SWAP]) if size[SWAP] else "none"),
            ("NUMA nodes", nodes),
            (
                "Huge pages",
                ", ".join(f"{count} × {page}" for page, count in pages.items() if count) or "none",
            ),
        ]
    )
    if kubelet:
        say()
        say("Allocatable, for a kubelet started now:")
        rows = (
            (name, text, "" if name in (CPU, PODS) or text == "0" else f"({human_bytes(parse_whole(text))})")
            for name, text in allocatable.items()
        )
        table(rows, indent=2)
