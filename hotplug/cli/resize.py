"""`hotplug resize`. It runs on a laptop too, so it loads nothing that only a node has."""

import getpass
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import click

from hotplug.cli.options import CPU_AMOUNT, DURATION, MEMORY_AMOUNT, takes_node
from hotplug.cli.render import dump, say, table, warn
from hotplug.cluster.api import Api
from hotplug.cluster.kubeconfig import admin_kubeconfigs
from hotplug.host.sysroot import read_user_file
from hotplug.model.quantity import Amount
from hotplug.model.resize import Wanted
from hotplug.model.text import counted, human_bytes, some
from hotplug.planning.resizing.limits import memory_step
from hotplug.planning.resizing.options import Options, Result
from hotplug.resize.config import DEFAULT_PATH, parse_hypervisors
from hotplug.resize.fleet import Fleet, Survey, resize_each
from hotplug.resize.hypervisors import Hypervisor, from_entries

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def load_hypervisors(path: str | None) -> list[Hypervisor]:
    path = path or os.path.expanduser(DEFAULT_PATH)
    data = read_user_file(path, cure="List your hypervisors there, or name another file with --hypervisors.")
    return from_entries(parse_hypervisors(data, source=path))


@click.command()
@takes_node
@click.option("--node-name", metavar="NAME", help="The same as NODE.")
@click.option("--cpus", type=CPU_AMOUNT, metavar="N", help="The CPUs to have, or +N or -N.")
@click.option("--memory", type=MEMORY_AMOUNT, metavar="SIZE", help="Such as 32Gi, +8Gi or -8Gi.")
@click.option("-l", "--selector", metavar="LABELS", help="In place of NODE: every Node with these labels.")
@click.option(
    "--parallel", type=click.IntRange(1, 64), default=3, show_default=True, help="How many nodes at a time."
)
@click.option("--evict", is_flag=True, help="Evict the pods that would not fit.")
@click.option("--force", is_flag=True, help="Even those with no controller, or with emptyDir data.")
@click.option("--ignore-warnings", is_flag=True, help="Evict even for parts that may be unable to leave.")
@click.option("--timeout", type=DURATION, default="5m", show_default=True, help="For each step.")
@click.option("--dry-run", is_flag=True, help="Make every check, and change nothing.")
@click.option("--hypervisors", "file", metavar="FILE", help=f"By default, {DEFAULT_PATH}.")
@click.option("--kubeconfig", metavar="FILE", help="Credentials, if not those that kubectl uses.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context, if not its current one.")
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format.")
def command(
    *,
    node_name: str | None,
    cpus: Amount | None,
    memory: Amount | None,
    selector: str | None,
    parallel: int,
    file: str | None,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    **flags: Any,
) -> None:
    """Resize a node's machine in its hypervisor, and wait until the Node has followed.

    With no size, show the present one, the range and the steps. It exits 4 if a check refuses the resize,
    and 1 if it fails on the way.
    """
    if bool(node_name) == bool(selector):
        raise click.UsageError("Give either a NODE or --selector.")
    if flags["force"] and not flags["evict"]:
        raise click.UsageError("--force has no effect without --evict.")
    hypervisors, as_json = load_hypervisors(file), output == "json"
    with (
        closing(Api(admin_kubeconfigs(kubeconfig), context=context)) as api,
        closing(Fleet(api, hypervisors)) as fleet,
    ):
        nodes = [fleet.fetch(node_name)] if node_name else fleet.select(selector or "")
        wanted, names = Wanted(cpus=cpus, memory=memory), [each.name for each in nodes]
        if not (cpus or memory):
            _show({name: fleet.survey(name) for name in names}, as_json, many=bool(selector))
            return
        batch, picks_up = "", False
        if selector and any(each and each.relative for each in (cpus, memory)):
            batch, picks_up = fleet.batch_for(selector, nodes, wanted)
        if picks_up:
            say("Picking up the unfinished run. No node is changed twice.", err=as_json)
        options, cancel = Options(by=_who(), batch=batch, **flags), threading.Event()

        def resize(name: str) -> Result:
            prefix = f"{name}: " if selector else ""

            def progress(text: str) -> None:
                with suppress(OSError):  # a terminal that has gone is no reason to stop half-way
                    say(prefix + text, err=as_json)

            def caution(text: str) -> None:
                with suppress(OSError):
                    warn([prefix + text])

            result = fleet.resize(name, wanted, options, say=progress, warn=caution, cancel=cancel)
            with suppress(OSError):
                _print(result, prefix, as_json)
            return result

        restore = _cancel_on_signals(cancel)
        try:
            results = resize_each(
                names, resize, at_once=parallel, cancel=cancel, despite_failures=options.dry_run
            )
        finally:
            restore()
        complete = len(results) == len(names) and not any(each.error for each in results)
        if batch and complete and not options.dry_run and not fleet.end_batch(batch, names):
            warn(
                ["the run's end could not be recorded, so for an hour the same command will change nothing."]
            )
    skipped = [name for name in names if name not in {each.node for each in results}]
    if skipped:
        say(f"error: stopped, so these were not begun: {some(skipped, 20)}.", err=True)
    if batch and not complete and any(each.status == "resized" for each in results):
        warn(["within an hour, the same command goes on with the rest, and changes no node twice."])
    if as_json and (selector or results):
        facts = [_facts(each) for each in results]
        dump({"nodes": facts, "skipped": skipped} if selector else facts[0])
    sys.exit(min((each.error.exit_code for each in results if each.error), default=int(bool(skipped))))


def _who() -> str:
    with suppress(KeyError, OSError):
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


def _cancel_on_signals(cancel: threading.Event) -> Callable[[], None]:
    """The first signal ends the resize at its next safe point, and the second ends the process."""
    before = {
        each: signal.getsignal(each) for each in _ENDINGS if signal.getsignal(each) is not signal.SIG_IGN
    }

    def stop(*_: object) -> None:
        cancel.set()
        for each in before:
            signal.signal(each, signal.SIG_DFL)
        with suppress(OSError):
            os.write(
                2, b"Stopping at the next safe point. If you stop it again, the same command picks up.\n"
            )

    def restore() -> None:
        for each, handler in before.items():
            signal.signal(each, handler)

    for each in before:
        signal.signal(each, stop)
    return restore


def _print(result: Result, prefix: str, as_json: bool) -> None:
    if result.error:
        say(f"error: {prefix}{result.error}", err=True)
    elif as_json:
        return
    elif result.status == "planned":
        evictions = f", evicting {some([pod.name for pod in result.must_go], 50)}" if result.must_go else ""
        move = f"would go from {result.before} to" if result.before != result.target else "already has"
        say(f"{result.node} {move} {result.target}{evictions}. Nothing was changed.")
    else:
        say(
            f"{result.node} {'now' if result.status == 'resized' else 'already'} has {result.after}.",
            bold=True,
        )


def _facts(result: Result) -> dict[str, object]:
    names = ("node", "status", "hypervisor", "machine", "before", "target", "after", "evicted", "warnings")
    return {name: getattr(result, name) for name in names} | {
        "must_go": [pod.name for pod in result.must_go],
        "error": str(result.error) if result.error else None,
    }


def _show(surveys: dict[str, Survey], as_json: bool, *, many: bool) -> None:
    facts, rows = [], list[tuple[object, ...]]()
    for name, found in surveys.items():
        warn(found.warnings)
        vm, cpus, memory = found.vm, found.limits.cpus, found.limits.memory
        steps = cpus.step_at(vm.size.cpus)[1], memory_step(vm, found.limits.block_size)
        facts.append(
            {
                "node": name,
                "hypervisor": found.hypervisor,
                "machine": vm.name,
                "host": vm.host or None,
                "host_free_memory_bytes": vm.host_free_memory,
                "size": vm.size,
                "next_start": vm.next_start,
                "min": {"cpus": cpus.least, "memory_bytes": memory.least},
                "max": {"cpus": cpus.most, "memory_bytes": memory.most},
                "step": {"cpus": steps[0], "memory_bytes": steps[1]},
            }
        )
        where = (name, f"{found.hypervisor}/{vm.name}")
        sizes = (vm.size.memory_bytes, memory.least, memory.most, steps[1])
        rows.append((*where, "cpus", vm.size.cpus, cpus.least, cpus.most, counted(steps[0], "CPU")))
        rows.append(("", "", "memory", *map(human_bytes, sizes)))
        if vm.next_start != vm.size:
            warn([f"A power cycle would give {name} {vm.next_start}."])
    if as_json:
        dump({"nodes": facts} if many else facts[0])
    else:
        table(rows, header=("NODE", "MACHINE", "RESOURCE", "NOW", "MIN", "MAX", "STEP"))
