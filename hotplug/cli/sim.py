"""`hotplug sim`: keep a simulated node running, and change it from another terminal."""

import json
import os
import shlex
import signal
from collections.abc import Callable
from typing import Any

import click
import msgspec
import yaml

from hotplug.host.sysroot import read_user_file
from hotplug.model.errors import InputError
from hotplug.model.quantity import parse_whole
from hotplug.sim import (
    FAULTS,
    Description,
    Device,
    Pod,
    SimNode,
    checks,
    control,
    orders,
    parse_description,
    summary,
)

_COUNT = click.IntRange(1, 1 << 16)
_node = click.option(
    "--sysroot",
    metavar="DIR",
    envvar="HOTPLUG_SYSROOT",
    help="The simulated node. Needed only if you run several.",
)
_cpus = click.option("--cpus", type=_COUNT, metavar="N", help="How many CPUs.")
_memory = click.option("--memory", metavar="SIZE", help="How much memory, such as 2Gi.")


class _Group(click.Group):
    """`hotplug sim` and `hotplug sim FILE` are short for `hotplug sim start`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0] if args else "--"
        is_file = first not in self.commands and ("." in first or "/" in first or os.path.isfile(first))
        if not ctx.resilient_parsing and (is_file or first in ("--", "--dry-run")):
            args = ["start", *args]
        return super().parse_args(ctx, args)


@click.group("sim", cls=_Group)
def command() -> None:
    """Run a simulated node to try the other commands on.

    `hotplug sim [FILE]` starts one. The other sub-commands change it from a second terminal.
    """


@command.command()
@click.argument("file", required=False)
@click.option("--dry-run", is_flag=True, help="Check FILE, print it with its defaults, and start nothing.")
def start(file: str | None, dry_run: bool) -> None:
    """Run the node that FILE describes, until Ctrl-C."""
    description = _describe(file)
    if dry_run:
        click.echo(yaml.safe_dump(msgspec.to_builtins(description), sort_keys=False), nl=False)
        return
    if description.container_count > 1000 or parse_whole(description.memory) > 1 << 40:
        click.echo("Building a large node, which takes some seconds...", err=True)
    # Blocked before any thread starts, so that none can interrupt the clean-up.
    endings = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    with SimNode(description) as node:
        listener = control.serve(node, lambda: os.kill(os.getpid(), signal.SIGTERM))
        paths = (node.sysroot, node.admin_kubeconfig, node.hypervisors_file)
        sysroot, admin, hypervisors = (shlex.quote(str(path)) for path in paths)
        click.echo(
            f"{summary.render(summary.summarise(node))}\n\n"
            "It runs until Ctrl-C. In other terminals, try:\n\n"
            "  hotplug sim plug --cpus 1 --memory 2Gi\n"
            f"  hotplug plan --sysroot {sysroot}\n"
            f"  hotplug run --sysroot {sysroot}\n"
            f"  hotplug resize {description.name} --cpus +1 --kubeconfig {admin}"
            f" --hypervisors {hypervisors}\n"
            "  hotplug sim show\n\n"
            f"Where an admin's credentials are needed, add --kubeconfig {admin}"
        )
        signal.sigwait(endings)
        listener.stop()


@command.command()
@_cpus
@_memory
@click.option("--numa-node", type=click.IntRange(0, 63), default=0, metavar="N", help="Where; it may be new.")
@click.option("--online/--offline", default=None, help="How they arrive. By default, as autoOnline says.")
@_node
def plug(
    cpus: int | None, memory: str | None, numa_node: int, online: bool | None, sysroot: str | None
) -> None:
    """Hot-add CPUs or memory."""
    _require(cpus or memory, "--cpus or --memory")
    _order(sysroot, "Plug", cpus or 0, memory or "", numa_node, online)


@command.command()
@_cpus
@_memory
@_node
def unplug(cpus: int | None, memory: str | None, sysroot: str | None) -> None:
    """Take the highest CPUs or memory away, with no warning."""
    _require(cpus or memory, "--cpus or --memory")
    _order(sysroot, "Unplug", cpus or 0, memory or "")


@command.command("set")
@click.option("--balloon", metavar="SIZE", help="How much memory the balloon holds; 0 deflates it.")
@click.option("--swap", metavar="SIZE", help="Total swap; 0 turns it off.")
@click.option("--disk", metavar="SIZE", help="The size of the kubelet's file system.")
@click.option("--hugepages", metavar="SIZE=N", multiple=True, help="A huge page pool, such as 2Mi=64.")
@_node
def set_(
    balloon: str | None, swap: str | None, disk: str | None, hugepages: tuple[str, ...], sysroot: str | None
) -> None:
    """Change what sends no event: balloon, swap, disk, huge pages."""
    _require(balloon or swap or disk or hugepages, "--balloon, --swap, --disk or --hugepages")
    given = {"--balloon": balloon, "--swap": swap, "--disk": disk}
    sizes = [_checked(checks.size, flag, text) if text else None for flag, text in given.items()]
    pools = {}
    for pool in hugepages:
        size, _, count = pool.partition("=")
        if not (count.isdecimal() and len(count) < 16):
            raise InputError(f'--hugepages: "{pool}" is not SIZE=N. Write it like 2Mi=64.')
        pools[size] = int(count)
    _order(sysroot, "Set", *sizes, pools)


@command.command("add-pod")
@click.argument("name")
@click.option("--cpu", metavar="N", help="Its CPU request, such as 500m.")
@click.option("--memory", metavar="SIZE", help="Its memory request.")
@click.option("--cpu-limit", metavar="N", help="Its CPU limit.")
@click.option("--memory-limit", metavar="SIZE", help="Its memory limit.")
@click.option("--memory-use", metavar="SIZE", default="0", help="How much memory it really uses.")
@click.option("--replicas", type=_COUNT, default=1, metavar="N", help="How many such pods.")
@click.option("--resource", metavar="NAME", help="A device plugin's resource, of which it asks for one.")
@click.option("--never-ready", is_flag=True, help="It runs, but never passes its readiness probe.")
@_node
def add_pod(
    name: str, memory_use: str, replicas: int, never_ready: bool, sysroot: str | None, **given: str | None
) -> None:
    """Create the pod [NAMESPACE/]NAME. It is Pending until it fits."""
    requests = {key: value for key in ("cpu", "memory") if (value := given[key])}
    limits = {key: value for key in ("cpu", "memory") if (value := given[f"{key}_limit"])}
    if resource := given["resource"]:
        limits[resource] = "1"
    namespace, _, name = name.rpartition("/")
    more = {"namespace": namespace or "default", "replicas": replicas, "memory_use": memory_use}
    _order(sysroot, "AddPod", _checked(Pod, name, requests, limits, ready=not never_ready, **more))


@command.command("delete-pod")
@click.argument("name")
@_node
def delete_pod(name: str, sysroot: str | None) -> None:
    """Delete the pod [NAMESPACE/]NAME."""
    _order(sysroot, "DeletePod", name)


@command.command("plug-device")
@click.argument("name")
@click.option("--count", type=_COUNT, metavar="N", help="Plug NAME0, NAME1 and so on.")
@click.option("--subsystem", default="misc", metavar="NAME", help="Such as tty or block.")
@click.option("--property", "properties", metavar="KEY=VALUE", multiple=True, help="A udev property.")
@click.option("--link", "links", metavar="PATH", multiple=True, help="A link to it, under /dev.")
@click.option("--numa-node", type=click.IntRange(0, 63), metavar="N", help="Where it is attached.")
@_node
def plug_device(
    name: str, properties: tuple[str, ...], links: tuple[str, ...], sysroot: str | None, **more: object
) -> None:
    """Hot-add the device /dev/NAME, for `hotplug devices` to find."""
    if bad := next((each for each in properties if "=" not in each), None):
        raise InputError(f'--property: "{bad}" is not KEY=VALUE. Write it like ID_VENDOR_ID=0403.')
    more["properties"] = dict(each.partition("=")[::2] for each in properties)
    more["links"] = tuple(link.removeprefix("/dev/") for link in links)
    _order(sysroot, "PlugDevice", _checked(Device, name.removeprefix("/dev/"), **more))


@command.command("unplug-device")
@click.argument("name")
@_node
def unplug_device(name: str, sysroot: str | None) -> None:
    """Take the device /dev/NAME away."""
    _order(sysroot, "UnplugDevice", name.removeprefix("/dev/"))


@command.command()
@click.argument("name", required=False)
@click.option("--times", type=_COUNT, metavar="N", help="Spoil only the next N calls.")
@click.option("--seconds", type=_COUNT, metavar="N", help="How late the kubelet is; 15 by default.")
@_node
def fault(name: str | None, times: int | None, seconds: int | None, sysroot: str | None) -> None:
    """Inject a fault. With no NAME, list them."""
    if name is None:
        for each, entry in FAULTS.items():
            takes = " (takes --times)" * entry.counted + " (takes --seconds)" * entry.timed
            click.echo(f"{each:<18}{entry.effect}{takes}")
    elif times and name in FAULTS and not FAULTS[name].counted:
        raise InputError(f"--times: {name} is not counted in calls. Leave the flag out.")
    elif seconds and name in FAULTS and not FAULTS[name].timed:
        raise InputError(f"--seconds: {name} is not measured in seconds. Leave the flag out.")
    else:
        _order(sysroot, "Inject", name, times or seconds)


@command.command()
@_node
def heal(sysroot: str | None) -> None:
    """End every fault."""
    _order(sysroot, "Heal")


@command.command()
@_node
def reboot(sysroot: str | None) -> None:
    """Reboot the node."""
    _order(sysroot, "Reboot")


@command.command()
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format.")
@_node
def show(output: str, sysroot: str | None) -> None:
    """Show the node, and how it differs from a fresh kubelet's."""
    found = control.send(sysroot, orders.Show())
    as_json = output == "json"
    click.echo(
        json.dumps(found, indent=2) if as_json else summary.render(msgspec.convert(found, summary.Summary))
    )


@command.command()
@_node
def stop(sysroot: str | None) -> None:
    """Stop the node and remove its files."""
    _order(sysroot, "Stop")


def _describe(file: str | None) -> Description:
    if file is None:
        web = Pod("web", {"cpu": "500m", "memory": "512Mi"}, {"memory": "1Gi"})
        return Description(pods=(web, Pod("big", {"cpu": "2200m", "memory": "2Gi"})))
    data = read_user_file(file, cure="Name a description of a node, or none for a small default one.")
    return parse_description(data, source=file)


def _order(sysroot: str | None, kind: str, *fields: object) -> None:
    click.echo(control.send(sysroot, getattr(orders, kind)(*fields)))


def _require(given: object, flags: str) -> None:
    if not given:
        raise click.UsageError(f"Give {flags}.")


def _checked(make: Callable[..., Any], *arguments: object, **more: object) -> Any:
    try:
        return make(*arguments, **more)
    except ValueError as error:
        raise InputError(f"{str(error).rstrip('.')}.") from None
