import sys

import click

from hotplug.cli.options import CHANGES_PENDING, CPUS, MEMORY, Invocation, takes_node
from hotplug.cli.render import warn
from hotplug.cli.report import print_report
from hotplug.cli.wiring import Wiring, wired
from hotplug.host.parts import block_size, possible_cpus
from hotplug.model.text import counted
from hotplug.planning.snapshot import Onlining


@click.command()
@click.option("--exit-code", is_flag=True, help="Exit 3 if any change is pending.")
@click.option("--cpus", type=CPUS, metavar="N", help="Suppose that the machine had this many CPUs.")
@click.option("--memory", type=MEMORY, help="Suppose that it had this nominal memory, such as 32Gi.")
@takes_node
@wired
def command(
    call: Invocation, wiring: Wiring, *, exit_code: bool, cpus: int | None, memory: int | None
) -> None:
    """Show what `hotplug run --once` would change, and change nothing."""
    if cpus and cpus > (most := len(possible_cpus(call.sysroot))):
        warn([f"This machine has room for only {counted(most, 'CPU')}, until it boots with a higher limit."])
    if memory and block_size(call.sysroot) is None:
        warn(["This kernel has no memory hot-plug."])
    if show_plan(call, wiring, cpus=cpus, memory=memory) and exit_code:
        sys.exit(CHANGES_PENDING)


def show_plan(
    call: Invocation,
    wiring: Wiring,
    *,
    cpus: int | None = None,
    memory: int | None = None,
    restart: bool = False,
    online: Onlining = None,
    by: str = "run --once",
) -> bool:
    """Whether any change is pending."""
    _, report = wiring.one_shot.preview(
        cpus=cpus, memory=memory, trigger="asked" if restart else "now", online=online
    )
    if report.errors:  # half a plan would read as a whole one
        raise report.errors[0]
    print_report(
        report,
        json=call.json,
        applied=False,
        what_if=bool(cpus or memory),
        by=by + " --restart-kubelet" * restart,
    )
    return bool(report.changes or (report.node and report.node.fence_kind))
