"""Which containers have CPUs to themselves, by the static CPU manager's checkpoint."""

import os

from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.checkpoints import CheckpointError, checkpoint_path, read_checkpoint
from hotplug.model.checkpoints import CPU_FILE, CpuState
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import KubeletConfig


def pinned_cpus(sysroot: Sysroot, config: KubeletConfig) -> dict[tuple[str, str], IdSet]:
    """By pod UID and container name; the name is empty for a pod's own."""
    path = checkpoint_path(sysroot, config, CPU_FILE)
    if not config.static_cpus or not os.path.lexists(path):
        return {}
    try:
        state = read_checkpoint(path, CPU_FILE).state
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None
    if not isinstance(state, CpuState):
        return {}
    lists = {(uid, name): cpus for uid, pod in state.entries.items() for name, cpus in pod.items()}
    lists |= {(uid, ""): pod.cpu_set for uid, pod in state.pod_entries.items()}
    return {owner: IdSet.parse(cpus) for owner, cpus in lists.items()}
