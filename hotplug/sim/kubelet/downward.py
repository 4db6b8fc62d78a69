"""The Downward API volume of a witness pod, which the kubelet fills from its own copy of the Node."""

import itertools
from collections import Counter

from hotplug.sim.kubelet.pod import SimPod
from hotplug.sim.tree import Tree

_POKE = "hotplug.internal/poke"


def volume_path(pod: SimPod) -> str:
    return f"var/lib/kubelet/pods/{pod.uid}/volumes/kubernetes.io~downward-api/witness"


class DownwardVolumes:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._numbers = itertools.count()
        self._written: dict[str, tuple[str, dict[str, object]]] = {}
        """By pod UID: the folder that `..data` points to, and its files."""

    def sync(self, pod: SimPod, allocatable: Counter[str]) -> None:
        """As at a sync of the pod. A change of the Node alone causes none."""
        if not pod.workload.spec.witness or pod.terminating:
            return
        limits = pod.workload.members[0].limits
        files: dict[str, object] = {
            "namespace": pod.workload.spec.namespace,
            "name": pod.name,
            "poke": pod.annotations.get(_POKE, ""),
            **{name: limits[name] or allocatable[name] for name in ("cpu", "memory")},
        }
        old_folder, old_files = self._written.get(pod.uid, ("", {}))
        if files == old_files:
            return
        # All files change at once: a new folder, then one link, and then the old folder goes.
        root, folder = volume_path(pod), f"..{next(self._numbers)}"
        self._tree.add(f"{root}/{folder}", files)
        self._tree.link(f"{root}/..data", folder)
        if old_folder:
            self._tree.remove(f"{root}/{old_folder}")
        self._written[pod.uid] = folder, files
