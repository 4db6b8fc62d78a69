import re
from contextlib import closing

import click

from hotplug.cli.installed import Account, as_installed, refuse_in_pod, refuse_with_cluster
from hotplug.cli.options import Invocation, common, unwind_on_signals
from hotplug.cli.render import dump
from hotplug.cli.wiring import Wiring
from hotplug.ops.install.cluster import uninstall_cluster
from hotplug.ops.install.daemonset import ChartRemoval
from hotplug.ops.install.removal import preview_uninstall, uninstall


@click.command()
@click.option("--cluster", is_flag=True, help="Remove the policies and roles instead, as a cluster admin.")
@click.option(
    "--daemonset",
    metavar="NAMESPACE/NAME",
    help="Remove the chart's DaemonSet and autoscaler instead, and release the Nodes.",
)
@click.option("--allow-unfit", is_flag=True, help="With --daemonset: only warn where pods would not fit.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen, or why it would be refused.")
@click.option("--force", is_flag=True, help="Go on where pods would not fit, or nodes are held.")
@click.option(
    "--restart-kubelet", is_flag=True, help="First restart the kubelet, so the node keeps its size."
)
@common
def command(
    call: Invocation,
    *,
    cluster: bool,
    daemonset: str | None,
    allow_unfit: bool,
    dry_run: bool,
    force: bool,
    restart_kubelet: bool,
) -> None:
    """Release this node's hold, and remove hotplug's conditions, annotations and files.

    Refuses if running pods would no longer fit the size that the kubelet started with.
    """
    refuse_in_pod(call, "uninstall", "Use `helm uninstall`.")
    if daemonset is None and allow_unfit:
        raise click.UsageError("--allow-unfit goes with --daemonset.")
    if cluster and dry_run:
        raise click.UsageError("--dry-run is for a node or for --daemonset, so not with --cluster.")
    unwind_on_signals()
    account = Account(quiet=call.json)
    if daemonset is not None:
        if cluster or restart_kubelet:
            raise click.UsageError("--daemonset goes with neither --cluster nor --restart-kubelet.")
        if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9][a-z0-9.-]*", daemonset):
            raise click.UsageError("Give --daemonset as NAMESPACE/NAME, such as kube-system/hotplug.")
        wiring = Wiring(call.sysroot, call.settings)
        with closing(wiring.admin_api()) as api:
            removal = ChartRemoval(
                api=api,
                daemonset=daemonset,
                allow_unfit=allow_unfit,
                force=force,
                clock=wiring.clock,
                did=account.did,
                note=account.note,
            )
            if dry_run:
                removal.preview()
            else:
                removal.run()
    elif cluster:
        refuse_with_cluster(restart_kubelet=restart_kubelet or None)
        with closing(Wiring(call.sysroot, call.settings).admin_api()) as api:
            uninstall_cluster(api, force=force, did=account.did, note=account.note)
    elif dry_run:
        with Wiring(call.sysroot, as_installed(call)) as wiring:
            preview_uninstall(
                wiring.observer,
                wiring.restarter,
                force=force,
                restart_kubelet=restart_kubelet,
                would=account.did,
                note=account.note,
            )
    else:
        with Wiring(call.sysroot, as_installed(call)) as wiring:
            uninstall(
                wiring.observer,
                wiring.one_shot,
                wiring.restarter,
                force=force,
                restart_kubelet=restart_kubelet,
                did=account.did,
                note=account.note,
            )
    if call.json:
        dump(account.as_json())
    else:
        account.finish()
