import click

from hotplug.cli.options import Invocation, takes_node, unwind_on_signals
from hotplug.cli.preview import show_preview
from hotplug.cli.render import dump, say
from hotplug.cli.report import print_report
from hotplug.cli.wiring import Wiring, wired
from hotplug.cluster.api import ApiError
from hotplug.model.errors import HotplugError
from hotplug.model.node import Reason
from hotplug.model.request import Request, Verb
from hotplug.ops.plan import local_preview
from hotplug.ops.requests import RequestClient
from hotplug.planning.snapshot import Onlining
from hotplug.reconcile.report import Report


@click.command()
@click.option(
    "--all", "everything", is_flag=True, help="Also those that were offline already, or were taken offline."
)
@click.option("--dry-run", is_flag=True, help="Only say what would come online.")
@click.option("--leave-offline", is_flag=True, help="Leave them offline, and stop reporting them.")
@takes_node
@wired
def command(
    call: Invocation, wiring: Wiring, *, everything: bool, dry_run: bool, leave_offline: bool
) -> None:
    """Bring up the CPUs and memory blocks that hotplug saw arrive offline."""
    if leave_offline and (dry_run or everything):
        raise click.UsageError(f"Give {'--dry-run' if dry_run else '--all'} or --leave-offline, not both.")
    which: Onlining = "all" if everything else "arrivals"
    by = "online --all" if everything else "online"
    unwind_on_signals()
    try:
        requests: RequestClient | None = wiring.requests(wiring.any_cluster())
    except ApiError:
        if leave_offline or wiring.names_any_node:
            raise
        requests = None  # the parts themselves need no API server
    if requests and leave_offline:
        _leave_offline(call, requests)
    elif dry_run and not (requests and requests.is_remote):
        show_preview(local_preview(wiring.observer, wiring.one_shot, online=which), json=call.json, by=by)
    elif requests and not requests.unattended:
        answer = requests.send(Request(verb=Verb.ONLINE_ALL if everything else Verb.ONLINE, dry_run=dry_run))
        print_report(
            Report.of_answer(answer.node, answer.response), json=call.json, applied=not dry_run, by=by
        )
        answer.raise_failure()
    else:
        report = wiring.one_shot.run_once(online=which)
        if report.changes or not report.errors:
            print_report(report, json=call.json, applied=True)
        report.raise_failure()
        for problem in report.problems:
            if problem.reason is Reason.PAUSED:
                raise HotplugError(problem.message)


def _leave_offline(call: Invocation, requests: RequestClient) -> None:
    answer = requests.send(Request(verb=Verb.LEAVE_OFFLINE))
    answer.raise_failure()
    parts = answer.response.parts
    if call.json:
        dump({"left_offline": parts})
    else:
        say(f"Left offline: {parts}." if parts else "Nothing has arrived offline.")
