from contextlib import suppress
from typing import TYPE_CHECKING

import click

from hotplug.cli.installed import like_the_daemon
from hotplug.cli.options import CPUS, DURATION, MEMORY, Invocation, unwind_on_signals
from hotplug.cli.render import dump, say, table
from hotplug.cli.report import print_changes
from hotplug.model import machine
from hotplug.model.arithmetic import pod_request
from hotplug.model.errors import HotplugError
from hotplug.model.node_resources import format_quantity
from hotplug.model.resources import describe
from hotplug.model.text import human_bytes

if TYPE_CHECKING:
    from hotplug.ops.shrink import Prepared, Rehearsal
    from hotplug.ops.shrink_fit import Fit


@click.group()
def command() -> None:
    """Give CPUs or memory back: prepare, unplug in the hypervisor, finish."""


@command.command()
@click.option("--cpus", type=CPUS, metavar="N", help="The CPUs to keep.")
@click.option("--memory", type=MEMORY, help="The nominal memory to keep, such as 16Gi.")
@click.option("--evict", is_flag=True, help="Evict the pods that would not fit.")
@click.option("--offline", is_flag=True, help="Also take the CPUs and memory blocks offline.")
@click.option("--timeout", type=DURATION, default="5m", show_default=True, help="For evicting and offlining.")
@click.option(
    "--deadline", type=DURATION, default="30m", show_default=True, help="Undo it if not finished by then."
)
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@like_the_daemon
def prepare(
    call: Invocation,
    *,
    cpus: int | None,
    memory: int | None,
    evict: bool,
    offline: bool,
    timeout: float,
    deadline: float,
    dry_run: bool,
) -> None:
    """Make room. Unplug nothing unless this succeeds."""
    if cpus is None and memory is None:
        raise click.UsageError("Give the size to keep: --cpus, --memory or both.")
    call.edges.kubelet()  # fail before the slow imports
    from hotplug.ops import shrink
    from hotplug.ops.shrink_fit import NoFitError

    request = shrink.Request(
        cpus=cpus, memory=memory, evict=evict, offline=offline, timeout=timeout, lasts=deadline
    )
    try:
        if dry_run:
            rehearsal = shrink.rehearse(call.edges, request)
            if rehearsal.fit.victims is None or (rehearsal.fit.victims and not evict):
                if not call.json:
                    print_changes(rehearsal.changes)
                raise NoFitError(rehearsal.fit)
            _print_rehearsal(rehearsal, json=call.json)
            return
        unwind_on_signals()
        prepared = shrink.prepare(call.edges, request, say=lambda text: say(text, err=call.json))
    except NoFitError as error:
        if call.json:
            dump({"ready": False, "must_go": [pod.label for pod in error.fit.victims or ()]})
        else:
            _print_pods(error.fit)
        raise
    _warn_if_unattended(call)
    if call.json:
        dump(_facts(prepared) | {"ready": True, "evicted": [pod.label for pod in prepared.evicted]})
    else:
        say(f"Ready. {_instruction(prepared)}, then run `hotplug shrink finish`.", bold=True)


@command.command()
@like_the_daemon
def finish(call: Invocation) -> None:
    """Confirm the new size, once the hypervisor has taken the resources."""
    call.edges.kubelet()
    from hotplug.ops import shrink

    unwind_on_signals()
    size = shrink.finish(call.edges).plan.sizes.actual
    if call.json:
        dump({"cpus": size[machine.CPU] // 1000, "memory_bytes": size[machine.MEMORY]})
    else:
        say(f"The node now has {' and '.join(describe(n, size[n]) for n in (machine.CPU, machine.MEMORY))}.")


@command.command()
@like_the_daemon
def abort(call: Invocation) -> None:
    """Put back everything that prepare changed, except evicted pods."""
    call.edges.kubelet()
    from hotplug.ops import shrink

    unwind_on_signals()
    aborted = shrink.abort(call.edges)
    if call.json:
        dump({"aborted": aborted})
    else:
        say("The shrink is undone." if aborted else "No shrink is prepared.")


def _warn_if_unattended(call: Invocation) -> None:
    from hotplug.host.daemons import unit_state
    from hotplug.ops.install.units import DAEMON

    with suppress(HotplugError):
        if not unit_state(call.edges.sysroot, DAEMON).running:
            say(
                f"note: {DAEMON} is not running, and only a daemon enforces the deadline.",
                fg="yellow",
                err=True,
            )


def _facts(prepared: "Prepared") -> dict[str, object]:
    from hotplug.cluster.nodes import timestamp

    return {
        "cpus": prepared.to.cpus,
        "memory_bytes": prepared.to.memory,
        "unplug": prepared.parts,
        "keep_cpus": prepared.protected,
        "deadline": prepared.deadline and timestamp(prepared.deadline),
    }


def _instruction(prepared: "Prepared") -> str:
    if prepared.parts:
        return f"Unplug {prepared.parts}"
    keep = f", but leave it {machine.Parts(cpus=prepared.protected)}" if prepared.protected else ""
    return f"Shrink the machine in the hypervisor{keep}"


def _print_pods(fit: "Fit") -> None:
    rows = [
        (
            pod.label,
            pod.priority,
            format_quantity(machine.CPU, pod_request(pod, machine.CPU)),
            human_bytes(pod_request(pod, machine.MEMORY)),
            human_bytes(fit.usage.get(pod.uid, 0)),
        )
        for pod in fit.victims or ()
    ]
    if rows:
        say()
        table(rows, header=("WOULD HAVE TO GO", "PRIORITY", "CPU", "MEMORY", "IN USE"), indent=2)


def _print_rehearsal(rehearsal: "Rehearsal", *, json: bool) -> None:
    if json:
        must_go = [pod.label for pod in rehearsal.fit.victims or ()]
        dump(_facts(rehearsal.prepared) | {"ready": True, "changes": rehearsal.changes, "must_go": must_go})
        return
    print_changes(rehearsal.changes)
    _print_pods(rehearsal.fit)
    say()
    fit = "Those pods would be evicted." if rehearsal.fit.victims else "The running pods fit."
    say(f"{fit} Nothing was changed. After a real run: {_instruction(rehearsal.prepared)}.")
