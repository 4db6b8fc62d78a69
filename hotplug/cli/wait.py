import itertools
import shutil
import sys
from contextlib import suppress

import click

from hotplug.cli.options import CHANGES_PENDING, CPUS, MEMORY, TIMEOUT, Invocation, takes_node
from hotplug.cli.render import dump, say
from hotplug.cli.wiring import Wiring, wired
from hotplug.host.probes import read_machine
from hotplug.model import machine
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node
from hotplug.model.resources import describe
from hotplug.model.text import printable
from hotplug.ops.wait import wait_for_size
from hotplug.planning.node.waiting import Progress
from hotplug.planning.sizes.rules import actual_size

_CLEAR = "\r\x1b[K"


def _shown(node: Node) -> str:
    size = node.resources.size
    return " and ".join(describe(name, size.get(name, 0)) for name in (machine.CPU, machine.MEMORY))


@click.command()
@click.option("--cpus", type=CPUS, metavar="N", help="At least this many CPUs.")
@click.option("--memory", type=MEMORY, help="At least this nominal memory, such as 32Gi.")
@click.option("--timeout", type=TIMEOUT, default="60s", show_default=True, help="Then exit 3. 0 looks once.")
@takes_node
@wired
def command(
    call: Invocation, wiring: Wiring, *, cpus: int | None, memory: int | None, timeout: float
) -> None:
    """Return once pods can use a size. Fail at once, with the cause, if the resize is blocked."""
    if cpus is None and memory is None:
        raise click.UsageError("Give --cpus, --memory or both.")
    terminal, spinner = sys.stderr.isatty(), itertools.cycle("|/-\\")

    def show(node: Node, progress: Progress) -> None:
        if terminal:
            line = f"{next(spinner)} {node.name} has {_shown(node)}. {progress.waiting_for}"
            width = max(shutil.get_terminal_size().columns - 1, 20)
            click.echo(_CLEAR + printable(line, width), err=True, nl=False)

    def plugged(node: Node) -> machine.ResourceList:
        """On the node itself: with no daemon, the state may be old."""
        with suppress(HotplugError):
            if (here := read_machine(call.sysroot)).boot == node.boot:
                return actual_size(here, node.current_state, wiring.settings).size
        return {}

    cluster = wiring.any_cluster()
    try:
        node, progress = wait_for_size(
            cluster, cpus=cpus, memory=memory, timeout=timeout, machine=plugged, show=show
        )
    finally:
        click.echo(_CLEAR * terminal, err=True, nl=False)
    if call.json:
        size = node.resources.size
        amounts = {"cpus": size.get(machine.CPU, 0) // 1000, "memory_bytes": size.get(machine.MEMORY, 0)}
        dump({"node": node.name, "reached": progress.reached, **amounts})
    elif progress.reached:
        when = ", once it is uncordoned" if node.unschedulable else ""
        say(f"Pods can use {_shown(node)} on {node.name}{when}.")
    if not progress.reached:
        say(f"error: timed out: {node.name} has {_shown(node)}. {progress.waiting_for}", err=True)
        sys.exit(CHANGES_PENDING)
