import sys
import textwrap
from contextlib import closing

import click

from hotplug.cli.options import Invocation, takes_node
from hotplug.cli.render import dump, hinted, say
from hotplug.cli.wiring import Wiring, wired
from hotplug.ops.doctor import Check, Verdict, examine, verdict_of
from hotplug.ops.doctor.fence import of_deschedulers
from hotplug.ops.doctor.remote import examine_node

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}
_WIDTH = 110


@click.command()
@takes_node
@wired
def command(call: Invocation, wiring: Wiring) -> None:
    """Check that a hot-add would reach the scheduler, and give the cure for whatever is in the way.

    Changes nothing. Exits 1 if a check fails; a warning is no failure.
    For the NODE of another machine, it shows what the daemon there has found.
    """
    if node := wiring.node_elsewhere():
        checks, verdict = examine_node(node)
        with closing(wiring.admin_api()) as api:
            checks.append(Check("descheduler", of_deschedulers(api, node.name)))
    else:
        checks = examine(wiring.context())
        verdict = verdict_of(checks)
    if call.json:
        rows = [
            {
                "name": c.name,
                "status": c.finding.status,
                "detail": c.finding.detail,
                "cure": hinted(c.finding.cure),
            }
            for c in checks
        ]
        dump({"checks": rows, "verdict": verdict})
    else:
        _print_checks(checks)
        say()
        print_verdict(verdict)
    sys.exit(0 if verdict.reaches_scheduler else 1)


def print_verdict(verdict: Verdict) -> None:
    say(
        f"{verdict.message} {verdict.cure}".strip(),
        fg="green" if verdict.reaches_scheduler else "red",
        bold=True,
    )


def _print_checks(checks: list[Check]) -> None:
    width = max(len(check.name) for check in checks)
    for check in checks:
        found = check.finding
        lines = [
            line
            for text in (found.detail, found.cure and f"→ {found.cure}")
            for line in textwrap.wrap(
                hinted(text), _WIDTH - width - 8, break_long_words=False, break_on_hyphens=False
            )
        ]
        status = click.style(f"{found.status:4}", fg=_COLOURS[found.status])
        click.echo(f"{status}  {check.name:{width}}  " + f"\n{'':{width + 8}}".join(lines))
