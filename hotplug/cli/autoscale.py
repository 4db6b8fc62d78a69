"""`hotplug autoscale`. It runs on a laptop too, so it loads nothing that only a node has."""

import math
import os
import secrets
import signal
import socket
import threading
from contextlib import ExitStack, closing

import click

from hotplug.cli.autoscale_report import show_plan
from hotplug.cli.logs import configure_logging
from hotplug.cli.resize import load_hypervisors
from hotplug.cluster.api import Api
from hotplug.cluster.kubeconfig import admin_kubeconfigs
from hotplug.daemon.endpoint import Endpoint
from hotplug.model.quantity import format_binary, parse_memory
from hotplug.model.settings import Duration, Settings, split_address
from hotplug.planning.autoscaling.snapshot import Policy
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.loop import Autoscaler, Timing
from hotplug.resize.autoscale.preview import preview
from hotplug.resize.config import DEFAULT_PATH

_DEFAULTS = Policy()
_UTILIZATIONS = (0, *range(10, 96))


def _reserve(text: str) -> int:
    return 0 if text.strip() == "0" else parse_memory(text)


def _shrink_after(text: str) -> float:
    if text.strip().lower() == "never":
        return math.inf
    try:
        return Duration.parse(text)
    except ValueError as error:
        raise ValueError(f"{error} To only grow, write never.") from None


def _utilization(text: str) -> int:
    digits = str(text).strip().removesuffix("%")
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 4 and int(digits) in _UTILIZATIONS):
        raise ValueError(f'"{text}" is not a target. Write a whole percentage from 10 to 95, or 0 for none.')
    return int(digits)


def _address(text: str) -> str:
    if text:
        try:
            split_address(text)
        except ValueError:
            raise ValueError(f'"{text}" is not an address. Write it like :9954 or 127.0.0.1:9954.') from None
    return text


@click.command(context_settings={"show_default": True})
@click.option(
    "--shrink-after",
    type=_shrink_after,
    metavar="DURATION",
    default=f"{_DEFAULTS.shrink_after / 60:g}m",
    help="How long a node must have been too large. With never, nodes only grow.",
)
@click.option(
    "--target-memory-utilization",
    "target_utilization",
    type=_utilization,
    default=str(_DEFAULTS.target_utilization),
    metavar="PERCENT",
    help="A node grows to keep its memory in use under this. With 0, use grows nothing.",
)
@click.option(
    "--headroom",
    "headroom_percent",
    type=click.IntRange(0, 1000),
    default=_DEFAULTS.headroom_percent,
    metavar="PERCENT",
    help="What a shrink leaves above the peak of requests.",
)
@click.option(
    "--host-reserve",
    type=_reserve,
    default=format_binary(_DEFAULTS.host_reserve),
    metavar="SIZE",
    help="Memory that growth leaves free on each host.",
)
@click.option(
    "--max-concurrent",
    type=click.IntRange(1),
    default=_DEFAULTS.max_concurrent,
    metavar="N",
    help="The most resizes under way.",
)
@click.option(
    "--max-per-hour",
    type=click.IntRange(1),
    metavar="N",
    help="The most resizes begun in an hour. By default 12 for each autoscaled node, and at least 120.",
)
@click.option("--dry-run", is_flag=True, help="Print the decisions of one pass, and change nothing.")
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="Of --dry-run.")
@click.option("--hypervisors", "file", metavar="FILE", help=f"By default, {DEFAULT_PATH}.")
@click.option("--kubeconfig", metavar="FILE", help="Credentials, if not those that kubectl uses.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context, if not its current one.")
@click.option("--lease-namespace", default="kube-system", metavar="NAME", help="Where the leader is elected.")
@click.option(
    "--metrics-address",
    type=_address,
    default="",
    metavar="HOST:PORT",
    help="Where to serve /metrics and /healthz.",
)
def command(
    *,
    shrink_after: float,
    dry_run: bool,
    output: str,
    file: str | None,
    kubeconfig: str | None,
    context: str | None,
    lease_namespace: str,
    metrics_address: str,
    **limits: int,
) -> None:
    """Grow nodes for pods that wait or run short of memory, and give idle capacity back.

    It resizes only nodes that are in a ResizePool, or have a hotplug.internal/max-cpus or
    hotplug.internal/max-memory annotation. It never evicts a pod.
    """
    if output == "json" and not dry_run:
        raise click.UsageError("-o json is the format of --dry-run. Add that flag, or leave -o out.")
    policy, hypervisors = Policy(shrink_after=shrink_after, **limits), load_hypervisors(file)
    configure_logging(Settings())
    with ExitStack() as stack:
        api = stack.enter_context(closing(Api(admin_kubeconfigs(kubeconfig), context=context)))
        if dry_run:
            show_plan(preview(api, hypervisors, policy), json=output == "json")
            return
        identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}"
        election = Election(api, namespace=lease_namespace, identity=identity)
        autoscaler = Autoscaler(api, hypervisors, election, policy, Timing())
        if metrics_address:
            stack.enter_context(
                closing(Endpoint(metrics_address, autoscaler.metrics.registry, autoscaler.healthy))
            )
        for ending in (signal.SIGINT, signal.SIGTERM):
            # In a thread, as the interrupted one may hold the very lock that `stop` needs.
            signal.signal(ending, lambda *_: threading.Thread(target=autoscaler.stop).start())
        autoscaler.run()
