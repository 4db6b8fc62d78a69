import click

from hotplug.cli.options import Invocation, takes_node, unwind_on_signals
from hotplug.cli.render import dump, say, warn
from hotplug.cli.wiring import Wiring, wired
from hotplug.ops.accept import accept_size


@click.command()
@takes_node
@wired
def command(call: Invocation, wiring: Wiring) -> None:
    """Take the machine's present size as normal, which clears HotUnplugDetected."""
    unwind_on_signals()
    cluster = wiring.any_cluster()
    name, (lost, warnings) = cluster.node_name, accept_size(wiring.requests(cluster))
    warn(warnings)
    if call.json:
        dump({"node": name, "lost_cpus": lost.cpus, "lost_memory_bytes": lost.memory, "warnings": warnings})
    else:
        say(f"Accepted the loss of {lost} on {name}." if lost else f"{name} has lost nothing.")
