import gc
import signal
import sys

import click

from hotplug.cli.installed import like_the_daemon
from hotplug.cli.options import Invocation, unwind_on_signals
from hotplug.cli.plan import show_plan
from hotplug.cli.report import print_report


@click.command()
@click.option("--once", is_flag=True, help="Make one pass and exit.")
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@click.option(
    "--restart-kubelet", is_flag=True, help="With --once: restart it at the new size, if that is safe."
)
@like_the_daemon
def command(call: Invocation, *, once: bool, dry_run: bool, restart_kubelet: bool) -> None:
    """Keep the Node, kubepods and the containers in step with the machine's size."""
    if restart_kubelet and not once:
        raise click.UsageError("--restart-kubelet goes with --once. For the daemon, set restart_kubelet.")
    if not once:
        _serve(call, dry_run=dry_run)
    elif dry_run:
        show_plan(call, restart=restart_kubelet)
    else:
        unwind_on_signals()
        call.edges.kubelet()  # fail before the slow imports
        from hotplug.ops.restart import run_once_restarting

        report = run_once_restarting(call.edges, asked=restart_kubelet)
        if report.changes or not report.errors:
            print_report(report, json=call.json, applied=True)
        report.raise_failure()


def _serve(call: Invocation, *, dry_run: bool) -> None:
    # structlog imports rich wherever it is installed, for tracebacks that we do not use: 13 MiB.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    from hotplug.cli.logs import configure_logging
    from hotplug.daemon.service import Daemon

    configure_logging(call.edges.settings, json=call.json)
    daemon = Daemon(call.edges, dry_run=dry_run)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: daemon.stop())
    gc.freeze()  # the imports' objects never die, and a collection that walks them stalls a resize
    daemon.run()
