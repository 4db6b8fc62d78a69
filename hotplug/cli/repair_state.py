import signal

import click

from hotplug.cli.installed import vital
from hotplug.cli.options import TIMEOUT, Invocation
from hotplug.cli.render import dump, say
from hotplug.host.podlogs import pod_names
from hotplug.kubelet.checkpoints import BACKUP, checkpoint_path
from hotplug.kubelet.process import find_running
from hotplug.kubelet.unit import next_kubelet
from hotplug.model.checkpoints import Dropped, Migration
from hotplug.model.errors import HotplugError
from hotplug.ops.repair import repair_state


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would change. The kubelet may be running.")
@click.option("--unit", metavar="NAME", help="The kubelet's systemd unit, if it has an unusual name.")
@click.option("--if-stopped", is_flag=True, help="Do nothing, rather than fail, if the kubelet is running.")
@click.option("--timeout", type=TIMEOUT, help="End the process after this long. 0 sets no limit.")
@vital
def command(
    call: Invocation, *, dry_run: bool, unit: str | None, if_stopped: bool, timeout: float | None
) -> None:
    """Fit cpu_manager_state and memory_manager_state to this machine, so that the kubelet starts.

    Pinned containers keep their CPUs and memory. It needs no API server and no container runtime.
    """
    if timeout:  # no handler: the signal ends even a blocked read, and every write is atomic
        signal.setitimer(signal.ITIMER_REAL, timeout)
    sysroot = call.sysroot
    if if_stopped and find_running(sysroot):
        return
    config = next_kubelet(sysroot, main_file=call.settings.kubelet_config, unit=unit).config
    repair = repair_state(sysroot, config, dry_run=dry_run)
    names = pod_names(sysroot) if repair.dropped else {}

    def owner(dropped: Dropped) -> str:
        pod = names.get(dropped.pod_uid, f"pod {dropped.pod_uid}")
        return f"{pod}/{dropped.container}" if dropped.container else pod

    def entry(migration: Migration) -> dict[str, object]:
        return {
            "path": checkpoint_path(sysroot, config, migration.file),
            "changed": bool(migration.result),
            "summary": migration.summary,
            "dropped": [{"name": owner(d), "uid": d.pod_uid, "reason": d.why} for d in migration.dropped],
        }

    if call.json:
        dump(
            {"dry_run": dry_run, "files": [entry(m) for m in repair.migrations], "problems": repair.obstacles}
        )
    else:
        for migration in (each for each in repair.migrations if not each.fault):
            say(f"{migration.file}: {migration.summary}")
            for dropped in migration.dropped:
                say(f"  {owner(dropped)} loses its assignment: {dropped.why}", fg="yellow")
        if repair.rewrites:
            files = " and ".join(repair.rewrites)
            say(
                f"Would rewrite {files}."
                if dry_run
                else f"Rewrote {files}; see *{BACKUP} for what was there."
            )
        elif not repair.obstacles:
            say(
                "Nothing to repair."
                if repair.migrations
                else f"No checkpoint in {config.root_dir} to repair."
            )
    if repair.obstacles:
        raise HotplugError(f"the kubelet will not start. {' '.join(repair.obstacles)}")
