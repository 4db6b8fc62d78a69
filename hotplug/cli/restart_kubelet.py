import click

from hotplug.cli.options import Invocation, common
from hotplug.cli.render import say
from hotplug.model.errors import InputError
from hotplug.ops.restart_steps import carry_out
from hotplug.reconcile.restart import under_way


@click.command(hidden=True)
@click.option("--size", help="The size that has settled. Without it, a person asked.")
@common
def command(call: Invocation, *, size: str | None) -> None:
    """The inside of a guarded restart. Use `hotplug run --once --restart-kubelet`."""
    if not under_way(call.edges.sysroot):
        raise InputError("this only runs inside its own unit. Use `hotplug run --once --restart-kubelet`.")
    carry_out(call.edges, size=size, say=say)
