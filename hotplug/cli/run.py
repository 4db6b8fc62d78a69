import signal
from contextlib import suppress

import click
import structlog

from hotplug.cli.logs import configure_logging
from hotplug.cli.options import Invocation, unwind_on_signals
from hotplug.cli.preview import show_preview
from hotplug.cli.report import print_report
from hotplug.cli.wiring import Wiring, wired
from hotplug.daemon.readiness import Examination
from hotplug.daemon.service import Daemon
from hotplug.host import boot_memory
from hotplug.model.errors import HotplugError
from hotplug.model.plan_request import PlanRequest
from hotplug.model.preview import Preview
from hotplug.ops.doctor import examine_from_daemon, pod
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.install.release import leave_if_asked
from hotplug.ops.plan import local_preview
from hotplug.ops.status import with_kept_limits
from hotplug.reconcile.shrinking import RangeWatcher
from hotplug.reconcile.timers import SettleTimers

log = structlog.get_logger()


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
        if wiring.settings.pod:
            _check_pod(wiring)
        daemon = build_daemon(wiring, dry_run=dry_run)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()
        if wiring.settings.pod and not dry_run:
            leave_if_asked(wiring.observer, wiring.one_shot, did=log.info, note=log.warning)
    elif dry_run:
        preview = local_preview(
            wiring.observer, wiring.one_shot, trigger="asked" if restart_kubelet else "now"
        )
        by = "run --once --restart-kubelet" if restart_kubelet else "run --once"
        show_preview(preview, json=call.json, by=by)
    else:
        unwind_on_signals()
        report = wiring.restarter.run_once(asked=restart_kubelet)
        if report.changes or not report.errors:
            print_report(report, json=call.json, applied=True)
        report.raise_failure()


def _check_pod(wiring: Wiring) -> None:
    pod.require_host(wiring.sysroot)
    context = wiring.context()
    with suppress(HotplugError):  # the daemon waits for a kubelet, and says so
        context.found_kubelet = wiring.kubelets.current()
        for what, cure in pod.refusals(context):
            log.warning("refused", what=what, cure=cure)


def _cover_next_boot(context: DoctorContext) -> bool:
    """Whether it has changed anything. It does not wait for the API server, as a reboot would not."""
    if context.found_node and context.found_node.paused:
        return False
    try:
        done = boot_memory.keep_file(context.sysroot, context.settings)
    except HotplugError as error:
        log.warning("online_memory does not cover the next boot", error=str(error), once=True)
        return False
    if done:
        log.info(done)
    return bool(done)


def build_daemon(wiring: Wiring, *, dry_run: bool = False) -> Daemon:
    timers, ranges = SettleTimers(wiring.settings), RangeWatcher(wiring.sysroot)

    def examine() -> Examination:
        context = wiring.context()
        readiness, saw_node = examine_from_daemon(context, ranges)
        if not dry_run and _cover_next_boot(context):
            readiness, saw_node = examine_from_daemon(wiring.context(), ranges)
        return with_kept_limits(readiness, wiring.observer), saw_node

    def plan(request: PlanRequest) -> Preview:
        with wiring.afresh() as own:  # as the command would, so that the loops' caches learn nothing from it
            return local_preview(own.observer, own.one_shot, cpus=request.cpus, memory=request.memory)

    return Daemon(
        wiring.observer,
        *wiring.daemon_reconcilers(timers),
        timers,
        examine,
        plan,
        dry_run=dry_run,
    )
