"""Fit the managers' checkpoints to the machine, so that the next kubelet starts."""

from dataclasses import replace

from hotplug.host.sysroot import HostError, Sysroot
from hotplug.kubelet.checkpoints import CheckpointError, assess, checkpoint_path, rewrite
from hotplug.kubelet.process import find_running
from hotplug.model.checkpoints import Migration, Repair
from hotplug.model.errors import HotplugError
from hotplug.model.kubelet import KubeletConfig


def repair_state(sysroot: Sysroot, config: KubeletConfig, *, dry_run: bool = False) -> Repair:
    """Trouble with one file is reported in the result, and does not keep the other from being repaired."""
    if not dry_run and (running := find_running(sysroot)):
        raise HotplugError(
            f"the kubelet is running (PID {running.process.pid}) and would undo the repair. Stop it with "
            f"`systemctl stop {running.unit or 'kubelet'}`, or use `hotplug run --once --restart-kubelet`."
        )
    repair = assess(sysroot, config)
    if dry_run:
        return repair
    return replace(repair, migrations=tuple(_apply(sysroot, config, each) for each in repair.migrations))


def _apply(sysroot: Sysroot, config: KubeletConfig, migration: Migration) -> Migration:
    try:
        if migration.result:
            rewrite(checkpoint_path(sysroot, config, migration.file), migration.result)
    except (HostError, CheckpointError, OSError) as error:
        return Migration(file=migration.file, summary=str(error), fault=True)
    return migration
