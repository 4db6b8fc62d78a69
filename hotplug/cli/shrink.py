import sys

import click
from msgspec import structs

from hotplug.cli.options import CPUS, DURATION, IDS, MEMORY, Invocation, takes_node, unwind_on_signals
from hotplug.cli.render import dump, say, table, warn
from hotplug.cli.report import print_changes
from hotplug.cli.wiring import Wiring, wired
from hotplug.cluster.budgets import shared_budgets
from hotplug.cluster.nodes import timestamp
from hotplug.model import machine
from hotplug.model.errors import HotplugError
from hotplug.model.idset import IdSet
from hotplug.model.node_resources import format_quantity
from hotplug.model.quantity import format_binary
from hotplug.model.request import Request, Response, Verb
from hotplug.model.text import counted, human_bytes
from hotplug.ops.install.units import DAEMON
from hotplug.ops.requests import RequestClient


@click.group()
def command() -> None:
    """Give CPUs or memory back: prepare, unplug in the hypervisor, finish."""


@command.command()
@click.option("--cpus", type=CPUS, metavar="N", help="The CPUs to keep.")
@click.option("--memory", type=MEMORY, help="The nominal memory to keep, such as 16Gi.")
@click.option(
    "--remove-cpus",
    type=IDS,
    default="",
    metavar="LIST",
    help="In place of --cpus: the ones to go, such as 4-7.",
)
@click.option(
    "--remove-dimm",
    type=click.IntRange(0, 65535),
    multiple=True,
    metavar="SLOT",
    help="In place of --memory: a DIMM to go. Repeat it for more.",
)
@click.option("--evict", is_flag=True, help="Evict the pods that would not fit.")
@click.option(
    "--yes", "-y", is_flag=True, help="Do not ask before evicting a pod that would not come back whole."
)
@click.option("--ignore-warnings", is_flag=True, help="Evict even for parts that may be unable to leave.")
@click.option("--offline", is_flag=True, help="Also take the CPUs and memory blocks offline.")
@click.option("--timeout", type=DURATION, default="5m", show_default=True, help="For evicting and offlining.")
@click.option(
    "--deadline", type=DURATION, default="30m", show_default=True, help="Undo it if not finished by then."
)
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@takes_node
@wired
def prepare(
    call: Invocation,
    wiring: Wiring,
    *,
    cpus: int | None,
    memory: int | None,
    remove_cpus: IdSet,
    remove_dimm: tuple[int, ...],
    evict: bool,
    yes: bool,
    ignore_warnings: bool,
    offline: bool,
    timeout: float,
    deadline: float,
    dry_run: bool,
) -> None:
    """Make room. Unplug nothing unless this succeeds."""
    if not (cpus or memory or remove_cpus or remove_dimm):
        raise click.UsageError(
            "Give the size to keep: --cpus, --memory or both. Or name the parts to remove."
        )
    if (cpus and remove_cpus) or (memory and remove_dimm):
        raise click.UsageError(
            "For CPUs and for memory, give either the size to keep or the parts to remove."
        )
    request = Request(
        verb=Verb.PREPARE_SHRINK,
        cpus=cpus,
        memory=memory and min(memory, 1 << 61),
        cpu_ids=remove_cpus,
        slots=IdSet.of(remove_dimm),
        evict=evict,
        ignore_warnings=ignore_warnings,
        offline=offline,
        timeout=float(timeout),
        ttl_seconds=float(deadline),
        dry_run=dry_run,
    )
    unwind_on_signals()
    cluster = wiring.any_cluster()
    requests = wiring.requests(cluster)
    if evict:
        request = structs.replace(request, budgets=shared_budgets(cluster.api, cluster.pods.refresh()))
        if not (yes or dry_run) and sys.stdin.isatty():
            request = structs.replace(request, allowed_data_loss=_ask_about_losses(requests, request))
    answer = requests.send(request, say=lambda text: say(text, err=call.json))
    response = answer.response
    must_go = [pod.name for pod in response.must_go or ()]
    if not call.json:
        print_changes(response.changes)
        _print_pods(response)
    elif response.error and response.must_go is not None:
        dump({"ready": False, "must_go": must_go})
    warn(each for each in response.warnings if each not in response.error and each not in response.progress)
    answer.raise_failure()
    if requests.unattended and not dry_run:
        say(f"note: {DAEMON} is not running, and only a daemon enforces the deadline.", fg="yellow", err=True)
    if call.json:
        losses = {pod.name: pod.loses for pod in response.must_go or () if pod.loses}
        foreseen = {"changes": response.changes, "must_go": must_go, "losses": losses}
        pods = foreseen if dry_run else {"evicted": response.evicted}
        dump(_facts(response) | {"ready": True} | pods)
    elif dry_run:
        say()
        fit = "Those pods would be evicted." if must_go else "The running pods fit."
        say(f"{fit} Nothing was changed. After a real run: {_instruction(response)}.")
    else:
        say(f"Ready. {_instruction(response)}, then run `hotplug shrink finish`.", bold=True)


def _ask_about_losses(requests: RequestClient, request: Request) -> tuple[str, ...]:
    """The pods that may be evicted though they would not come back whole."""
    response = requests.send(structs.replace(request, dry_run=True)).response
    fragile = [pod for pod in response.must_go or () if pod.loses]
    if fragile or (response.must_go and response.warnings and not response.error):
        warn(response.warnings)
        if not click.confirm("Evict all the same?", err=True):
            raise HotplugError("nothing was changed.")
    return tuple(pod.name for pod in fragile)


@command.command()
@takes_node
@wired
def finish(call: Invocation, wiring: Wiring) -> None:
    """Confirm the new size, once the hypervisor has taken the resources."""
    size = _send(wiring, Request(verb=Verb.FINISH_SHRINK))
    warn(size.warnings)
    if call.json:
        dump({"cpus": size.cpus, "memory_bytes": size.memory, "warnings": size.warnings})
    else:
        say(f"The node now has {counted(size.cpus or 0, 'CPU')} and {human_bytes(size.memory or 0)}.")


@command.command()
@takes_node
@click.option("--force", is_flag=True, help="Even if a resize has begun to unplug.")
@wired
def abort(call: Invocation, wiring: Wiring, *, force: bool) -> None:
    """Put back everything that prepare changed, except evicted pods."""
    aborted = _send(wiring, Request(verb=Verb.ABORT_SHRINK, force=force)).aborted
    if call.json:
        dump({"aborted": aborted})
    else:
        say("The shrink is undone." if aborted else "No shrink is prepared.")


def _send(wiring: Wiring, request: Request) -> Response:
    unwind_on_signals()
    answer = wiring.requests(wiring.any_cluster()).send(request)
    answer.raise_failure()
    return answer.response


def _facts(response: Response) -> dict[str, object]:
    return {
        "cpus": response.cpus,
        "memory_bytes": response.memory,
        "unplug": response.parts,
        "dimms": response.memory_parts.dimms,
        "virtio_mem": response.memory_parts.virtio_mem,
        "kernel_zone_blocks": response.memory_parts.kernel_blocks,
        "warnings": response.warnings,
        "keep_cpus": response.protected,
        "deadline": response.deadline and timestamp(response.deadline),
    }


def _instruction(response: Response) -> str:
    memory = response.memory_parts
    named = bool(memory.dimms or memory.virtio_mem)
    parts = machine.Parts(cpus=response.parts.cpus) if named else response.parts
    going = [*filter(None, [str(parts)]), *map(str, memory.dimms)]
    orders = [f"unplug {' and '.join(going)}"] if going else []
    if virtio := memory.virtio_mem:
        size, less = format_binary(virtio.request_bytes), format_binary(virtio.reduce_by_bytes)
        orders.append(f"request {size} of virtio-mem, which is {less} less")
    if not orders or (response.cpus and not response.parts.cpus):
        keep = f", but leave it {machine.Parts(cpus=response.protected)}" if response.protected else ""
        what = (
            f"the machine to {counted(response.cpus, 'CPU')}"
            if response.cpus
            else "the machine in the hypervisor"
        )
        orders.append(f"shrink {what}{keep}")
    text = ", and ".join(orders)
    return text[0].upper() + text[1:]


def _print_pods(response: Response) -> None:
    rows = [
        (
            pod.name,
            pod.priority,
            format_quantity(machine.CPU, pod.cpu),
            human_bytes(pod.memory),
            human_bytes(pod.memory_in_use),
            pod.loses or "-",
        )
        for pod in response.must_go or ()
    ]
    if rows:
        say()
        table(rows, header=("WOULD HAVE TO GO", "PRIORITY", "CPU", "MEMORY", "IN USE", "DESTROYS"), indent=2)
