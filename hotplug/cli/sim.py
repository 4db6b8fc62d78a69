"""`hotplug sim`: keep a simulated node or cluster running, and change it from another terminal."""

import contextlib
import functools
import json
import os
import queue
import shlex
import signal
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import click
import msgspec
import yaml

from hotplug.cli.render import say, table
from hotplug.host.sysroot import read_user_file
from hotplug.model.errors import InputError
from hotplug.model.quantity import parse_memory, parse_whole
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
from hotplug.sim.cluster import hotplug_running, simulated_cluster, write_example_pool
from hotplug.sim.commands import Command

_COUNT = click.IntRange(1, 1 << 16)
_cpus = click.option("--cpus", type=_COUNT, metavar="N", help="How many CPUs.")
_memory = click.option("--memory", metavar="SIZE", help="How much memory, such as 2Gi.")


class _Where(NamedTuple):
    sysroot: str | None
    node: str


def _node(function: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that say which node is meant, and pass them as `where`."""

    @click.option("--node", default="", metavar="NAME", help="Which node of a simulated cluster.")
    @click.option(
        "--sysroot",
        metavar="DIR",
        envvar="HOTPLUG_SYSROOT",
        help="The simulated node, or a cluster's first. Needed only if you have started several.",
    )
    @functools.wraps(function)
    def wrapper(*, sysroot: str | None, node: str, **arguments: Any) -> None:
        function(where=_Where(sysroot, node), **arguments)

    return wrapper


class _Group(click.Group):
    """`hotplug sim` and `hotplug sim FILE` are short for `hotplug sim start`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0] if args else "--"
        is_file = first not in self.commands and ("." in first or "/" in first or os.path.isfile(first))
        if not ctx.resilient_parsing and (is_file or (first.startswith("--") and first != "--help")):
            args = ["start", *args]
        return super().parse_args(ctx, args)


@click.group("sim", cls=_Group)
def command() -> None:
    """Run a simulated node or cluster to try the other commands on.

    `hotplug sim [FILE]` starts a node, and `hotplug sim --nodes 3` a cluster with the autoscaler.
    The other sub-commands change it from a second terminal.
    """


@command.command()
@click.argument("file", required=False)
@click.option(
    "--nodes",
    type=click.IntRange(1, checks.MAX_NODES),
    metavar="N",
    help="Run so many on one host, with their daemons and the autoscaler.",
)
@click.option("--no-autoscaler", is_flag=True, help="Leave a cluster's autoscaler for you to run.")
@click.option("--dry-run", is_flag=True, help="Check FILE, print it with its defaults, and start nothing.")
def start(file: str | None, nodes: int | None, no_autoscaler: bool, dry_run: bool) -> None:
    """Run the node or the cluster that FILE describes, until Ctrl-C."""
    description = _describe(file, nodes)
    if dry_run:
        click.echo(yaml.safe_dump(msgspec.to_builtins(description), sort_keys=False), nl=False)
        return
    if description.container_count > 1000 or parse_whole(description.memory) > 1 << 40:
        click.echo("Building a large node, which takes some seconds...", err=True)
    # A signal is only noted, so that none can interrupt the clean-up.
    endings: queue.SimpleQueue[object] = queue.SimpleQueue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: endings.put(True))
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(
            simulated_cluster(description) if description.nodes else SimNode(description)
        )
        stack.callback(control.serve(node, lambda: endings.put(True)).stop)
        running = []
        if description.nodes:
            running = stack.enter_context(
                hotplug_running(node, autoscaler=not no_autoscaler, is_stopping=lambda: not endings.empty())
            )
            _introduce_cluster(node, None if no_autoscaler else running[-1])
        else:
            _introduce_node(node)
        shown = 0
        while endings.empty():
            for each in running:
                each.check()
            for event in node.api.events[shown:] if running else ():
                shown += 1
                about = event["involvedObject"]["name"]
                say(f"{time.strftime('%X')} {about}: {event['reason']}: {event['message']}")
            time.sleep(0.1)


def _introduce_node(node: SimNode) -> None:
    sysroot, admin = (shlex.quote(str(path)) for path in (node.sysroot, node.admin_kubeconfig))
    click.echo(
        f"{summary.render(summary.summarise(node))}\n\n"
        "It runs until Ctrl-C. In other terminals, try:\n\n"
        "  hotplug sim plug --cpus 1 --memory 2Gi\n"
        f"  hotplug plan --sysroot {sysroot}\n"
        f"  hotplug run --sysroot {sysroot}\n"
        f"  hotplug resize {node.description.name} --cpus +1 {shlex.join(node.access)}\n"
        "  hotplug sim show\n\n"
        f"For kubectl, and where an admin's credentials are needed, add --kubeconfig {admin}"
    )


def _introduce_cluster(node: SimNode, autoscaler: Command | None) -> None:
    _show_cluster(summary.summarise_cluster(node))
    admin, pool, hypervisors = (
        shlex.quote(str(path))
        for path in (node.admin_kubeconfig, write_example_pool(node), node.hypervisors_file)
    )
    own = "" if autoscaler else f"  hotplug autoscale --hypervisors {hypervisors} &\n"
    apply = "" if node.description.pools else f"  kubectl apply -f {pool}\n"
    log = f" The autoscaler logs to {autoscaler.log}" if autoscaler else ""
    click.echo(
        "\nEach node runs the real daemon, until Ctrl-C. In another terminal, try:\n\n"
        f"  export KUBECONFIG={admin}\n{own}{apply}"
        "  kubectl get resizepools\n"
        "  hotplug sim add-pod big --cpu 5 --memory 3Gi\n"
        "  hotplug sim load big --memory 6Gi\n"
        "  hotplug status --all-nodes\n"
        f"  hotplug autoscale --dry-run --hypervisors {hypervisors}\n\n"
        f"The cluster's Events follow here.{log}\n"
    )


def _show_cluster(cluster: summary.ClusterSummary) -> None:
    header, *rows = summary.cluster_rows(cluster)
    table(rows, header=[str(each) for each in header])
    click.echo()
    for note in summary.cluster_notes(cluster):
        say(note)


@command.command()
@_cpus
@_memory
@click.option("--numa-node", type=click.IntRange(0, 63), default=0, metavar="N", help="Where; it may be new.")
@click.option("--online/--offline", default=None, help="How they arrive. By default, as autoOnline says.")
@_node
def plug(cpus: int | None, memory: str | None, numa_node: int, online: bool | None, where: _Where) -> None:
    """Hot-add CPUs or memory."""
    _require(cpus or memory, "--cpus or --memory")
    _order(where, "Plug", cpus or 0, memory or "", numa_node, online)


@command.command()
@_cpus
@_memory
@_node
def unplug(cpus: int | None, memory: str | None, where: _Where) -> None:
    """Take the highest CPUs or memory away, with no warning."""
    _require(cpus or memory, "--cpus or --memory")
    _order(where, "Unplug", cpus or 0, memory or "")


@command.command("set")
@click.option("--balloon", metavar="SIZE", help="How much memory the balloon holds; 0 deflates it.")
@click.option("--swap", metavar="SIZE", help="Total swap; 0 turns it off.")
@click.option("--disk", metavar="SIZE", help="The size of the kubelet's file system.")
@click.option("--hugepages", metavar="SIZE=N", multiple=True, help="A huge page pool, such as 2Mi=64.")
@_node
def set_(
    balloon: str | None, swap: str | None, disk: str | None, hugepages: tuple[str, ...], where: _Where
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
    _order(where, "Set", *sizes, pools)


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
    name: str, memory_use: str, replicas: int, never_ready: bool, where: _Where, **given: str | None
) -> None:
    """Create the pod [NAMESPACE/]NAME. It is Pending until it fits a node, or the --node."""
    requests = {key: value for key in ("cpu", "memory") if (value := given[key])}
    limits = {key: value for key in ("cpu", "memory") if (value := given[f"{key}_limit"])}
    if resource := given["resource"]:
        limits[resource] = "1"
    namespace, _, name = name.rpartition("/")
    more = {"namespace": namespace or "default", "replicas": replicas, "memory_use": memory_use}
    _order(where, "AddPod", _checked(Pod, name, requests, limits, ready=not never_ready, **more))


@command.command()
@click.argument("name")
@click.option("--memory", metavar="SIZE", required=True, help="How much it is to use in the end.")
@click.option(
    "--rate", metavar="SIZE", default="100Mi", show_default=True, help="How much more or less a second."
)
@_node
def load(name: str, memory: str, rate: str, where: _Where) -> None:
    """Raise or lower the memory that the pod [NAMESPACE/]NAME uses."""
    size, speed = (
        _checked(checks.size, "--memory", memory),
        _checked(checks.parsed, "--rate", parse_memory, rate),
    )
    _order(where, "LoadPod", name, size, speed)


@command.command("delete-pod")
@click.argument("name")
@_node
def delete_pod(name: str, where: _Where) -> None:
    """Delete the pod [NAMESPACE/]NAME."""
    _order(where, "DeletePod", name)


@command.command("plug-device")
@click.argument("name")
@click.option("--count", type=_COUNT, metavar="N", help="Plug NAME0, NAME1 and so on.")
@click.option("--subsystem", default="misc", metavar="NAME", help="Such as tty or block.")
@click.option("--property", "properties", metavar="KEY=VALUE", multiple=True, help="A udev property.")
@click.option("--link", "links", metavar="PATH", multiple=True, help="A link to it, under /dev.")
@click.option("--numa-node", type=click.IntRange(0, 63), metavar="N", help="Where it is attached.")
@_node
def plug_device(
    name: str, properties: tuple[str, ...], links: tuple[str, ...], where: _Where, **more: object
) -> None:
    """Hot-add the device /dev/NAME, for `hotplug devices` to find."""
    if bad := next((each for each in properties if "=" not in each), None):
        raise InputError(f'--property: "{bad}" is not KEY=VALUE. Write it like ID_VENDOR_ID=0403.')
    more["properties"] = dict(each.partition("=")[::2] for each in properties)
    more["links"] = tuple(link.removeprefix("/dev/") for link in links)
    _order(where, "PlugDevice", _checked(Device, name.removeprefix("/dev/"), **more))


@command.command("unplug-device")
@click.argument("name")
@_node
def unplug_device(name: str, where: _Where) -> None:
    """Take the device /dev/NAME away."""
    _order(where, "UnplugDevice", name.removeprefix("/dev/"))


@command.command()
@click.argument("name", required=False)
@click.option("--times", type=_COUNT, metavar="N", help="Spoil only the next N calls.")
@click.option("--seconds", type=_COUNT, metavar="N", help="How late the kubelet is; 15 by default.")
@_node
def fault(name: str | None, times: int | None, seconds: int | None, where: _Where) -> None:
    """Inject a fault. With no NAME, list them."""
    if name is None:
        for each, entry in FAULTS.items():
            takes = " (takes --times)" if entry.counted else ""
            if entry.timed:
                takes += " (takes --seconds)"
            click.echo(f"{each:<18}{entry.effect}{takes}")
    elif times and name in FAULTS and not FAULTS[name].counted:
        raise InputError(f"--times: {name} is not counted in calls. Leave the flag out.")
    elif seconds and name in FAULTS and not FAULTS[name].timed:
        raise InputError(f"--seconds: {name} is not measured in seconds. Leave the flag out.")
    else:
        _order(where, "Inject", name, times or seconds)


@command.command()
@_node
def heal(where: _Where) -> None:
    """End every fault."""
    _order(where, "Heal")


@command.command()
@_node
def reboot(where: _Where) -> None:
    """Reboot the node."""
    _order(where, "Reboot")


@command.command()
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format.")
@_node
def show(output: str, where: _Where) -> None:
    """Show the cluster; or a node, and how it differs from a fresh kubelet's."""
    found = control.send(where.sysroot, orders.Show(node=where.node))
    if output == "json":
        click.echo(json.dumps(found, indent=2))
    elif "nodes" in found:
        _show_cluster(msgspec.convert(found, summary.ClusterSummary))
    else:
        click.echo(summary.render(msgspec.convert(found, summary.Summary)))


@command.command()
@_node
def stop(where: _Where) -> None:
    """Stop the node or the cluster, and remove its files."""
    _order(where, "Stop")


def _describe(file: str | None, nodes: int | None) -> Description:
    if file is None:
        web = Pod("web", {"cpu": "500m", "memory": "512Mi"}, {"memory": "1Gi"}, replicas=nodes or 1)
        big = Pod("big", {"cpu": "2200m", "memory": "2Gi"})
        return Description(nodes=nodes, pods=(web,) if nodes else (web, big))
    data = read_user_file(file, cure="Name a description of a node, or none for a small default one.")
    return parse_description(data, source=file, nodes=nodes)


def _order(where: _Where, kind: str, *fields: object) -> None:
    click.echo(control.send(where.sysroot, getattr(orders, kind)(*fields, node=where.node)))


def _require(given: object, flags: str) -> None:
    if not given:
        raise click.UsageError(f"Give {flags}.")


def _checked(make: Callable[..., Any], *arguments: object, **more: object) -> Any:
    try:
        return make(*arguments, **more)
    except ValueError as error:
        raise InputError(f"{str(error).rstrip('.')}.") from None
