"""`hotplug machines`, and `hotplug machines prepare`."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import click

from hotplug.cli.options import CHANGES_PENDING, CPUS, MEMORY
from hotplug.cli.render import dump, say, table
from hotplug.cli.resize import load_hypervisors
from hotplug.cluster.api import Api
from hotplug.cluster.kubeconfig import admin_kubeconfigs
from hotplug.model.errors import HotplugError
from hotplug.model.preparation import Headroom, Preparation
from hotplug.model.text import human_bytes
from hotplug.model.vm import VmSize
from hotplug.planning.resizing.machines import MachineReport
from hotplug.resize.config import DEFAULT_PATH
from hotplug.resize.fleet import Fleet

_AT_ONCE = 4
_OPTIONS = (
    click.argument("node", required=False),
    click.option("-l", "--selector", metavar="LABELS", help="In place of NODE: the Nodes with these labels."),
    click.option("--hypervisors", "file", metavar="FILE", help=f"By default, {DEFAULT_PATH}."),
    click.option("--kubeconfig", metavar="FILE", help="Credentials, if not those that kubectl uses."),
    click.option("--context", metavar="NAME", help="The kubeconfig's context, if not its current one."),
    click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format."),
)


def _with_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


class _WithPrepare(click.Command):
    """A click group cannot take an optional argument in the place of its subcommand."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args[:1] == ["prepare"]:
            return prepare.make_context(f"{info_name} prepare", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(cls=_WithPrepare)
@click.option("--exit-code", is_flag=True, help="Exit 3 if a machine lacks anything.")
@_with_options
def command(*, exit_code: bool, output: str, **where: Any) -> None:
    """Show each node's machine, how far it can be resized, and what it lacks. It needs no daemon.

    `hotplug machines prepare` gives a machine room to grow.
    """
    with _fleet(**where) as (fleet, names), ThreadPoolExecutor(_AT_ONCE) as pool:
        reports = list(pool.map(fleet.report, names))
    if output == "json":
        dump({"nodes": reports})
    else:
        _print(reports)
    if exit_code and any(each.missing or each.awaits_power_cycle for each in reports):
        sys.exit(CHANGES_PENDING)


@click.command()
@click.option("--max-cpus", type=CPUS, metavar="N", help="The CPUs that it should be able to grow to.")
@click.option("--max-memory", type=MEMORY, metavar="SIZE", help="The same for memory, such as 64Gi.")
@click.option("--dry-run", is_flag=True, help="Make every check, and change nothing.")
@_with_options
def prepare(
    *, max_cpus: int | None, max_memory: int | None, dry_run: bool, output: str, **where: Any
) -> None:
    """Give a node's machine room to grow, from its next start on. It never reboots.

    It exits 4 if the machine might then not start, and changes nothing.
    """
    if not (where["node"] or where["selector"]):
        raise click.UsageError("Give either a NODE or --selector.")
    if not (max_cpus or max_memory):
        raise click.UsageError("Give --max-cpus, --max-memory or both.")
    wanted, facts, codes = Headroom(max_cpus=max_cpus, max_memory_bytes=max_memory), [], []
    with _fleet(**where) as (fleet, names):
        for name in names:
            preparation, problem = Preparation(), None
            try:
                vm, preparation = fleet.prepare(name, wanted, dry_run=dry_run)
                status = _status(preparation, waited=vm.awaits_power_cycle, dry_run=dry_run)
            except HotplugError as error:
                status, problem = "failed" if error.exit_code == 1 else "refused", str(error)
                say(f"error: {name}: {error}", err=True)
                codes.append(error.exit_code)
            steps = _power_cycle(name, preparation) if status not in ("ready", "failed", "refused") else []
            facts.append(
                {"node": name, "status": status, "changes": preparation.changes, "commands": steps}
                | {"notes": preparation.notes, "error": problem}
            )
            if output != "json" and not problem:
                _print_preparation(name, status, preparation, steps)
    if output == "json":
        dump({"nodes": facts})
    sys.exit(min(codes, default=0))


@contextmanager
def _fleet(
    *, node: str | None, selector: str | None, file: str | None, kubeconfig: str | None, context: str | None
) -> Iterator[tuple[Fleet, list[str]]]:
    if node is not None and selector is not None:
        raise click.UsageError("Give a NODE or --selector, but not both.")
    hypervisors = load_hypervisors(file)
    with (
        closing(Api(admin_kubeconfigs(kubeconfig), context=context)) as api,
        closing(Fleet(api, hypervisors)) as fleet,
    ):
        nodes = fleet.select(selector or "") if node is None else [fleet.fetch(node)]
        yield fleet, sorted(each.name for each in nodes)


def _print(reports: list[MachineReport]) -> None:
    def brief(size: VmSize | None) -> str:
        return f"{size.cpus} / {human_bytes(size.memory_bytes)}" if size else "unknown"

    rows = (
        (
            each.node,
            f"{each.hypervisor}/{each.machine}" if each.machine else "unknown",
            each.host or "-",
            *map(brief, (each.size, each.min, each.max)),
            {True: "safe", False: "unsafe", None: "unknown"}[each.reboot_safe],
            "awaits a power cycle" if each.awaits_power_cycle else "incomplete" if each.missing else "ready",
        )
        for each in reports
    )
    table(rows, header=("NODE", "MACHINE", "HOST", "CPUS / MEMORY", "MIN", "MAX", "REBOOT", "STATE"))
    nodes_by_problem: dict[str, list[str]] = {}
    for report in reports:
        for problem in report.missing:
            nodes_by_problem.setdefault(problem, []).append(report.node)
    if nodes_by_problem:
        say()
    for problem, nodes in nodes_by_problem.items():
        say(f"{', '.join(nodes)}: {problem}", fg="yellow")


def _status(preparation: Preparation, *, waited: bool, dry_run: bool) -> str:
    if not preparation.changes:
        return "waiting" if waited else "ready"
    if preparation.by_hand:
        return "manual"
    return "planned" if dry_run else "prepared"


def _power_cycle(node: str, preparation: Preparation) -> list[str]:
    return [f"kubectl drain {node} --ignore-daemonsets", *preparation.commands, f"kubectl uncordon {node}"]


def _print_preparation(node: str, status: str, preparation: Preparation, steps: list[str]) -> None:
    headings = {
        "ready": "has that much room already.",
        "waiting": "is prepared already, and waits for a power cycle.",
        "manual": "needs these settings, which its hypervisor takes only while it is off:",
        "planned": "would get these settings for its next start. Nothing was changed.",
        "prepared": "gets these settings at its next start:",
    }
    say(f"{node} {headings[status]}", bold=True)
    table(
        ((e.setting, e.before or "(none)", "->", e.after or "(none)") for e in preparation.changes), indent=2
    )
    for note in preparation.notes:
        say(note, fg="yellow")
    if steps and status != "planned":
        say("A reboot from inside the guest is not enough. When the node can be spared, run:")
        table(([each] for each in steps), indent=2)
