import signal
import threading

import click

from hotplug.cli.installed import refuse_in_pod, vital
from hotplug.cli.logs import configure_logging
from hotplug.cli.options import Invocation
from hotplug.cli.render import dump, say, table
from hotplug.devices.inventory import scan
from hotplug.devices.occupancy import Occupancy, read_occupancy
from hotplug.devices.plugin import serve
from hotplug.devices.rules import SlotRule, load_rules
from hotplug.host.notify import notify
from hotplug.host.probes import CPUS, read_ids
from hotplug.host.sysroot import BusyError
from hotplug.model.errors import HotplugError
from hotplug.model.text import counted

_rules = click.option(
    "--rules", "rules_file", metavar="FILE", help="The rules, if not /etc/hotplug/devices.yaml."
)


@click.group()
def command() -> None:
    """Offer hot-plugged devices and startup slots to pods, as a kubelet device plugin."""


@command.command("list")
@_rules
@vital
def list_(call: Invocation, *, rules_file: str | None) -> None:
    """Check the rules, and show what each matches and who holds or awaits a slot. Needs no kubelet."""
    sysroot = call.sysroot
    rules = load_rules(sysroot, rules_file)
    inventory = scan(sysroot, rules)
    cpus = len(read_ids(sysroot, f"{CPUS}/online")) if any(rule.per_cpu for rule in rules.slots) else 0
    for warning in inventory.warnings:
        say(f"warning: {warning}", fg="yellow", err=True)
    if call.json:
        devices = [{"resource": rule.resource, "matches": found} for rule, found in inventory.matches]
        slots = [_slots_json(rule, cpus, read_occupancy(sysroot, rule.resource)) for rule in rules.slots]
        dump({"devices": devices, "slots": slots, "warnings": inventory.warnings})
        return
    rows: list[tuple[object, ...]] = []
    for rule, found in inventory.matches:
        rows += [
            (rule.resource, each.id, each.file, "-" if each.numa_node is None else each.numa_node, each.count)
            for each in found
        ] or [(rule.resource, "-", "-", "-", 0)]
    if rows:
        table(rows, header=("RESOURCE", "ID", "FILE", "NUMA", "COUNT"), right=(3, 4))
    if rows and rules.slots:
        say()
    for each in rules.slots:
        basis = f" ({each.per_cpu:g} per CPU, {counted(cpus, 'CPU')})" if each.per_cpu else ""
        limit = counted(each.limit(cpus), "startup slot")
        say(f"{each.resource}: {limit}{basis}, deadline {each.deadline:g} s")
        _say_occupancy(read_occupancy(sysroot, each.resource))


def _slots_json(rule: SlotRule, cpus: int, occupancy: Occupancy | None) -> dict[str, object]:
    return {
        "resource": rule.resource,
        "slots": rule.limit(cpus),
        "deadline_seconds": float(rule.deadline),
        "occupancy": occupancy,
    }


def _say_occupancy(occupancy: Occupancy | None) -> None:
    if occupancy is None:
        say("  Who is starting is shown to root, while `hotplug devices run` is running.")
        return
    say(f"  Starting: {', '.join(occupancy.starting) or 'none'}")
    say(f"  Waiting:  {', '.join(occupancy.waiting) or 'none'}")
    if occupancy.problem:
        say(f"  No slot can be given for now: {occupancy.problem}", fg="yellow")


@command.command()
@_rules
@vital
def run(call: Invocation, *, rules_file: str | None) -> None:
    """Serve the rules to the kubelet until stopped."""
    refuse_in_pod(call, "the device plugin", "Run `hotplug install --devices` on the host itself.")
    rules = load_rules(call.sysroot, rules_file)
    configure_logging(call.settings, json=call.json)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    try:
        serve(call.sysroot, call.settings, call.kubelets(), rules, stop=stop, ready=lambda: notify("READY=1"))
    except BusyError:
        raise HotplugError(
            "`hotplug devices run` is running already. Stop it first: systemctl stop hotplug-devices."
        ) from None
