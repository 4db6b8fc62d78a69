import signal

import click

from hotplug.cli.logs import configure_logging
from hotplug.cli.options import Invocation, unwind_on_signals
from hotplug.cli.plan import show_plan
from hotplug.cli.report import print_report
from hotplug.cli.wiring import Wiring, wired
from hotplug.daemon.service import Daemon
from hotplug.ops.doctor import examine_from_daemon
from hotplug.reconcile.shrinking import RangeWatcher
from hotplug.reconcile.timers import SettleTimers


@click.command()
@click.option("--once", is_flag=True, help="Make one pass and exit.")
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@click.option(
    "--restart-kubelet", is_flag=True, help="With --once: restart it at the new size, if that is safe."
)
@wired
def command(call: Invocation, wiring: Wiring, *, once: bool, dry_run: bool, restart_kubelet: bool) -> None:
    """Keep the Node, kubepods and the containers in step with the machine's size."""
    if restart_kubelet and not once:
        raise click.UsageError("--restart-kubelet goes with --once. For the daemon, set restart_kubelet.")
    if not once:
        configure_logging(wiring.settings, json=call.json)
        daemon = build_daemon(wiring, dry_run=dry_run)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()
    elif dry_run:
        show_plan(call, wiring, restart=restart_kubelet)
    else:
        unwind_on_signals()
        report = wiring.restarter.run_once(asked=restart_kubelet)
        if report.changes or not report.errors:
            print_report(report, json=call.json, applied=True)
        report.raise_failure()


def build_daemon(wiring: Wiring, *, dry_run: bool = False) -> Daemon:
    timers, ranges = SettleTimers(wiring.settings), RangeWatcher(wiring.sysroot)
    return Daemon(
        wiring.observer,
        *wiring.reconcilers(timers),
        timers,
        lambda: examine_from_daemon(wiring.context(), ranges),
        dry_run=dry_run,
    )
