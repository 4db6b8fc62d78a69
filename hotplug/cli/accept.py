import click

from hotplug.cli.installed import like_the_daemon
from hotplug.cli.options import Invocation, unwind_on_signals
from hotplug.cli.render import dump, say


@click.command()
@like_the_daemon
def command(call: Invocation) -> None:
    """Take the machine's present size as normal, which clears HotUnplugDetected."""
    from hotplug.ops.accept import accept_size

    unwind_on_signals()
    name, lost = accept_size(call.edges)
    if call.json:
        dump({"node": name, "lost_cpus": lost.cpus, "lost_memory_bytes": lost.memory})
    else:
        say(f"Accepted the loss of {lost} on {name}." if lost else f"{name} has lost nothing.")
