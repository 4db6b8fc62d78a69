"""`hotplug autoscale`. It runs on a laptop too, so it loads nothing that only a node has."""

import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing

import click

from hotplug.cli.logs import configure_logging
from hotplug.cli.options import DURATION
from hotplug.cli.render import say
from hotplug.cli.resize import load_hypervisors
from hotplug.cluster.api import Api
from hotplug.cluster.kubeconfig import admin_kubeconfigs
from hotplug.daemon.endpoint import Endpoint
from hotplug.model.quantity import format_binary, parse_memory
from hotplug.model.settings import Settings, split_address
from hotplug.model.text import counted, some
from hotplug.planning.autoscaling.plan import Plan
from hotplug.planning.autoscaling.snapshot import Explain, Policy, Resize
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.loop import Autoscaler, Timing
from hotplug.resize.autoscale.preview import preview
from hotplug.resize.config import DEFAULT_PATH

_DEFAULTS = Policy()


def _reserve(text: str) -> int:
    return 0 if text.strip() == "0" else parse_memory(text)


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
    type=DURATION,
    default=f"{_DEFAULTS.shrink_after / 60:g}m",
    help="How long a node must have been too large.",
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
    help="The most resizes begun in an hour. By default 12 for each annotated node, and at least 120.",
)
@click.option("--dry-run", is_flag=True, help="Print the decisions of one pass, and change nothing.")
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
    file: str | None,
    kubeconfig: str | None,
    context: str | None,
    lease_namespace: str,
    metrics_address: str,
    **limits: int,
) -> None:
    """Grow nodes for pods that wait for room, and give idle capacity back.

    It resizes only nodes with a hotplug.internal/max-cpus or hotplug.internal/max-memory annotation,
    and never evicts a pod.
    """
    policy, hypervisors = Policy(shrink_after=shrink_after, **limits), load_hypervisors(file)
    configure_logging(Settings())
    with ExitStack() as stack:
        api = stack.enter_context(closing(Api(admin_kubeconfigs(kubeconfig), context=context)))
        if dry_run:
            for line in _describe(preview(api, hypervisors, policy), policy):
                say(line)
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


def _describe(plan: Plan, policy: Policy) -> Iterator[str]:
    resizes = [step for step in plan.steps if isinstance(step, Resize)]
    for step in resizes:
        move = f"from {step.attempt.start} to {step.attempt.to}"
        if step.resumed:
            yield f"{step.node} is being resized {move}."
        elif step.pods:
            yield f"{step.node} would grow {move}, for {some([pod.label for pod in step.pods])}."
        else:
            minutes = policy.shrink_after / 60
            yield f"{step.node} would shrink {move}, if its requests stay so for {minutes:g} min."
        if step.warning:
            yield f"{step.node}: {step.warning.message}"
    for each in plan.steps:
        if isinstance(each, Explain):
            subject = each.subject if isinstance(each.subject, str) else each.subject.label
            yield f"{subject}: {each.event.message}"
    for cause, count in sorted(plan.left_alone.items()):
        yield f"Left alone: {counted(count, 'node')} {cause}."
    nodes = counted(len(plan.demand), "annotated node")
    yield f"{nodes}, {counted(len(resizes), 'resize')}. Nothing was changed."
