import click

from hotplug.cli.options import Invocation, common
from hotplug.cli.render import say
from hotplug.cli.wiring import Wiring
from hotplug.model.errors import InputError
from hotplug.ops.restart_steps import RestartSteps
from hotplug.reconcile.restart import under_way


@click.command(hidden=True)
@click.option("--size", help="The size that has settled. Without it, a person asked.")
@common
def command(call: Invocation, *, size: str | None) -> None:
    """The inside of a guarded restart. Use `hotplug run --once --restart-kubelet`."""
    if not under_way(call.sysroot):
        raise InputError("this only runs inside its own unit. Use `hotplug run --once --restart-kubelet`.")
    with Wiring(call.sysroot, call.settings) as wiring:
        steps = RestartSteps(
            sysroot=call.sysroot,
            settings=call.settings,
            systemd=wiring.systemd,
            kubelets=wiring.kubelets,
            machines=wiring.observer.machines,
            cluster=wiring.cluster,
            machine=wiring.one_shot.machine,
            unit=wiring.restarter.unit,
            say=say,
        )
        steps.carry_out(size=size)
