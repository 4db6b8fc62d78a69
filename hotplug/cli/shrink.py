import click

from hotplug.cli.options import CPUS, DURATION, MEMORY, Invocation, unwind_on_signals
from hotplug.cli.render import dump, say, table
from hotplug.cli.report import print_changes
from hotplug.cli.wiring import Wiring, wired
from hotplug.cluster.nodes import timestamp
from hotplug.model import machine
from hotplug.model.node_resources import format_quantity
from hotplug.model.request import Request, Response, Verb
from hotplug.model.text import counted, human_bytes
from hotplug.ops.install.units import DAEMON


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
@wired
def prepare(
    call: Invocation,
    wiring: Wiring,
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
    request = Request(
        verb=Verb.PREPARE_SHRINK,
        cpus=cpus,
        memory=memory and min(memory, 1 << 61),
        evict=evict,
        offline=offline,
        timeout=float(timeout),
        lasts=float(deadline),
        dry_run=dry_run,
    )
    unwind_on_signals()
    requests = wiring.requests(wiring.any_cluster())
    answer = requests.send(request, say=lambda text: say(text, err=call.json))
    response = answer.response
    must_go = [pod.name for pod in response.must_go or ()]
    if not call.json:
        print_changes(response.changes)
        _print_pods(response)
    elif response.error and response.must_go is not None:
        dump({"ready": False, "must_go": must_go})
    answer.raise_failure()
    if requests.unattended and not dry_run:
        say(f"note: {DAEMON} is not running, and only a daemon enforces the deadline.", fg="yellow", err=True)
    if call.json:
        pods = {"changes": response.changes, "must_go": must_go} if dry_run else {"evicted": response.evicted}
        dump(_facts(response) | {"ready": True} | pods)
    elif dry_run:
        say()
        fit = "Those pods would be evicted." if must_go else "The running pods fit."
        say(f"{fit} Nothing was changed. After a real run: {_instruction(response)}.")
    else:
        say(f"Ready. {_instruction(response)}, then run `hotplug shrink finish`.", bold=True)


@command.command()
@wired
def finish(call: Invocation, wiring: Wiring) -> None:
    """Confirm the new size, once the hypervisor has taken the resources."""
    size = _send(wiring, Verb.FINISH_SHRINK)
    if call.json:
        dump({"cpus": size.cpus, "memory_bytes": size.memory})
    else:
        say(f"The node now has {counted(size.cpus or 0, 'CPU')} and {human_bytes(size.memory or 0)}.")


@command.command()
@wired
def abort(call: Invocation, wiring: Wiring) -> None:
    """Put back everything that prepare changed, except evicted pods."""
    aborted = _send(wiring, Verb.ABORT_SHRINK).aborted
    if call.json:
        dump({"aborted": aborted})
    else:
        say("The shrink is undone." if aborted else "No shrink is prepared.")


def _send(wiring: Wiring, verb: Verb) -> Response:
    unwind_on_signals()
    answer = wiring.requests(wiring.any_cluster()).send(Request(verb=verb))
    answer.raise_failure()
    return answer.response


def _facts(response: Response) -> dict[str, object]:
    return {
        "cpus": response.cpus,
        "memory_bytes": response.memory,
        "unplug": response.parts,
        "keep_cpus": response.protected,
        "deadline": response.deadline and timestamp(response.deadline),
    }


def _instruction(response: Response) -> str:
    if response.parts:
        return f"Unplug {response.parts}"
    keep = f", but leave it {machine.Parts(cpus=response.protected)}" if response.protected else ""
    return f"Shrink the machine in the hypervisor{keep}"


def _print_pods(response: Response) -> None:
    rows = [
        (
            pod.name,
            pod.priority,
            format_quantity(machine.CPU, pod.cpu),
            human_bytes(pod.memory),
            human_bytes(pod.memory_in_use),
        )
        for pod in response.must_go or ()
    ]
    if rows:
        say()
        table(rows, header=("WOULD HAVE TO GO", "PRIORITY", "CPU", "MEMORY", "IN USE"), indent=2)
