import sys
from contextlib import closing

import click
import msgspec

from hotplug.cli.options import (
    CHANGES_PENDING,
    CPU_AMOUNT,
    MEMORY_AMOUNT,
    Invocation,
    takes_node,
    unwind_on_signals,
)
from hotplug.cli.preview import print_preview
from hotplug.cli.render import dump, warn
from hotplug.cli.wiring import Wiring, wired
from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.model.errors import HotplugError
from hotplug.model.preview import Preview
from hotplug.model.quantity import Amount
from hotplug.model.text import counted, some
from hotplug.ops.plan import local_preview, remote_preview
from hotplug.planning.autoscaling.pending import PendingPods
from hotplug.resize.autoscale.pending import pending_pods

_NO_RIGHTS = "that takes a kubeconfig that may list all nodes and pods."


@click.command()
@click.option("--cpus", type=CPU_AMOUNT, metavar="N", help="Suppose that it had N CPUs, or +N or -N.")
@click.option(
    "--memory", type=MEMORY_AMOUNT, metavar="SIZE", help="Suppose a size such as 32Gi, +8Gi or -8Gi."
)
@click.option("--verbose", "-v", is_flag=True, help="List every change and container, with no grouping.")
@click.option("--exit-code", is_flag=True, help="Exit 3 if any change is pending.")
@takes_node
@wired
def command(
    call: Invocation,
    wiring: Wiring,
    *,
    cpus: Amount | None,
    memory: Amount | None,
    verbose: bool,
    exit_code: bool,
) -> None:
    """Show what hotplug would change, now or on a machine of another size, and change nothing.

    For the NODE of another machine, it asks the daemon there.
    """
    node = wiring.node_elsewhere()
    if node:
        unwind_on_signals()
        with closing(Cluster(wiring.admin_api(), node.name)) as cluster:
            preview = remote_preview(cluster, node, wiring.clock, cpus=cpus, memory=memory)
    else:
        with wiring.suggesting_another_machine():
            preview = local_preview(wiring.observer, wiring.one_shot, cpus=cpus, memory=memory)
    pending = _pending_pods(wiring, preview, remote=node is not None)
    warn(preview.warnings)
    if call.json:
        known = pending if isinstance(pending, PendingPods) else None
        dump(msgspec.to_builtins(preview) | {"pending_pods": known})
    else:
        print_preview(
            preview,
            verbose=verbose,
            by=None if node else "run --once",
            pending_pods=_in_words(pending, verbose=verbose),
        )
    if exit_code and (preview.counts.changes or preview.fence):
        sys.exit(CHANGES_PENDING)


def _pending_pods(wiring: Wiring, preview: Preview, *, remote: bool) -> PendingPods | str | None:
    """The Pending pods, or why they are not known. None if the Node would offer them no more than now."""
    before, after = preview.sizes.allocatable, preview.sizes.target_allocatable
    if all(count <= before.get(name, 0) for name, count in after.items()):
        return None
    if wiring.settings.pod:  # a large cluster's pods would not fit under the memory limit of the daemon's pod
        return "run this from outside the daemon's pod."
    if not (remote or wiring.settings.kubeconfig or wiring.names_any_node):
        return _NO_RIGHTS
    try:
        with closing(wiring.admin_api()) as api:
            return pending_pods(api, preview.node, after)
    except HotplugError as error:
        return _NO_RIGHTS if isinstance(error, ApiError) and error.status == 403 else str(error)


def _in_words(pending: PendingPods | str | None, *, verbose: bool) -> str:
    if not isinstance(pending, PendingPods):
        return f"not known: {pending.rstrip('.')}" if pending else ""
    if not pending.total:
        return "none is waiting for a node"
    fit = pending.would_fit
    text = f"{len(fit) or 'none'} of {pending.total} would fit"
    if fit:
        text += f": {some(fit, len(fit) if verbose else 5)}"
    if pending.unjudged:
        text += f"; {counted(pending.unjudged, 'pod')} with a volume or a resource claim could not be judged"
    return text
