import click
from msgspec import structs

from hotplug.cli.installed import like_the_daemon
from hotplug.cli.options import Invocation, unwind_on_signals
from hotplug.cli.plan import show_plan
from hotplug.cli.render import dump, say
from hotplug.cli.report import print_report
from hotplug.model.errors import HotplugError
from hotplug.model.node import Reason


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would come online.")
@click.option("--leave-offline", is_flag=True, help="Leave them offline, and stop reporting them.")
@like_the_daemon
def command(call: Invocation, *, dry_run: bool, leave_offline: bool) -> None:
    """Bring up the CPUs and memory blocks that hotplug saw arrive offline, and no others."""
    if dry_run and leave_offline:
        raise click.UsageError("Give --dry-run or --leave-offline, not both.")
    unwind_on_signals()
    edges = call.edges
    edges.kubelet()  # fail before the slow imports
    from hotplug.ops.accept import accept_offline
    from hotplug.reconcile.once import run_once

    edges.settings = structs.replace(
        edges.settings, online_cpus=not leave_offline, online_memory=not leave_offline
    )
    if dry_run:
        show_plan(call, by="online")
    elif leave_offline:
        parts = accept_offline(edges)
        if call.json:
            dump({"left_offline": parts})
        else:
            say(f"Left offline: {parts}." if parts else "Nothing has arrived offline.")
    else:
        report = run_once(edges)
        if report.changes or not report.errors:
            print_report(report, json=call.json, applied=True)
        report.raise_failure()
        for problem in report.problems:
            if problem.reason is Reason.PAUSED:
                raise HotplugError(problem.message)
