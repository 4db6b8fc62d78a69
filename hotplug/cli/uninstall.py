from contextlib import closing

import click

from hotplug.cli.installed import Account, as_installed, refuse_with_cluster
from hotplug.cli.options import Invocation, common, unwind_on_signals
from hotplug.cli.render import dump
from hotplug.cli.wiring import Wiring
from hotplug.ops.install.cluster import uninstall_policy
from hotplug.ops.install.removal import uninstall


@click.command()
@click.option("--cluster", is_flag=True, help="Remove the hold policy instead, as a cluster admin.")
@click.option("--force", is_flag=True, help="Go on where pods would not fit, or nodes are held.")
@click.option(
    "--restart-kubelet", is_flag=True, help="First restart the kubelet, so the node keeps its size."
)
@common
def command(call: Invocation, *, cluster: bool, force: bool, restart_kubelet: bool) -> None:
    """Release this node's hold, and remove hotplug's conditions, annotations and files.

    Refuses if running pods would no longer fit the size that the kubelet started with.
    """
    unwind_on_signals()
    account = Account(quiet=call.json)
    if cluster:
        refuse_with_cluster(restart_kubelet=restart_kubelet or None)
        with closing(Wiring(call.sysroot, call.settings).admin_api()) as api:
            uninstall_policy(api, force=force, did=account.did)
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
