"""Finding a container's cgroup, and the processes in it."""

import os
import re
from collections.abc import Callable, Mapping

from hotplug.host.cgroups import MOUNT
from hotplug.host.sysroot import HostError, Sysroot, is_gone

CRUN_LEVEL = "/container"
"""Under systemd, crun puts the container in this child of its scope."""
_NAMED = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?")
_EXITING = 0x4


def locate(
    sysroot: Sysroot, pid: int, container_id: str, index: Callable[[], Mapping[str, str]]
) -> str | None:
    """The cgroup in which the runtime sets this container's limits. `index` gives `by_container_id`."""
    if path := _own_path(sysroot, pid):
        # In a private cgroup namespace the path starts from hotplug's own cgroup, wherever that is.
        if path.startswith("/..") or path in ("/", CRUN_LEVEL):
            top = index().get(container_id, "")
            groups = [top + CRUN_LEVEL, top] if top.endswith(".scope") else [top]
            return next((group for group in groups if group and pid in pids(sysroot, group)), None)
        above, found, below = path.partition(container_id)
        if found:
            suffix, _, inner = below.partition("/")
            under_crun = suffix == ".scope" and f"/{inner}/".startswith(f"{CRUN_LEVEL}/")
            return MOUNT + above + found + suffix + (CRUN_LEVEL if under_crun else "")
    return None


def locate_in_pod(sysroot: Sysroot, pid: int, pod_uid: str) -> str | None:
    """The cgroup of a sandbox's process, if it lies within that pod's."""
    path = _own_path(sysroot, pid)
    is_in_pod = pod_uid and f"pod{pod_uid}".replace("-", "_") in path.replace("-", "_")
    return MOUNT + path if is_in_pod and not path.startswith("/..") else None


def _own_path(sysroot: Sysroot, pid: int) -> str:
    lines = (sysroot.read_optional(f"/proc/{pid}/cgroup") or "").splitlines()
    return next((line.removeprefix("0::") for line in lines if line.startswith("0::")), "")


def has_ended(sysroot: Sysroot, pid: int, container_id: str, index: Callable[[], Mapping[str, str]]) -> bool:
    """A runtime calls a container running until it has reaped it, which on a busy node takes seconds."""
    stat = process_stat(sysroot, pid)
    if stat and not int(stat[6]) & _EXITING:
        return False
    group = index().get(container_id)  # without the host's PIDs, every process seems to have gone
    return not (group and pids(sysroot, group))


def process_stat(sysroot: Sysroot, pid: int) -> list[str]:
    """The fields of /proc/PID/stat, from the state on."""
    return (sysroot.read_optional(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()


def start_ticks(sysroot: Sysroot, pid: int) -> int | None:
    stat = process_stat(sysroot, pid)
    return int(stat[19]) if stat[19:] else None


def by_container_id(sysroot: Sysroot) -> dict[str, str]:
    """Every cgroup that is named after a container, and not inside another."""
    found = {}
    for folder, children, _ in os.walk(sysroot.path(MOUNT)):
        if named := _NAMED.fullmatch(os.path.basename(folder)):
            found[named[1]] = folder.removeprefix(sysroot.root)
            children.clear()
    return found


def pids(sysroot: Sysroot, cgroup: str) -> list[int]:
    """Child cgroups included. Empty once the container has gone."""
    found, groups = [], [cgroup]
    while groups:
        group = groups.pop()
        try:
            path = sysroot.path(group)
            if os.stat(path).st_nlink != 2:  # two links mean no subdirectory, and spare a listing
                groups += [f"{group}/{entry.name}" for entry in os.scandir(path) if entry.is_dir()]
            found += [int(pid) for pid in sysroot.read_file(f"{path}/cgroup.procs").split()]
        except OSError as error:
            if group == cgroup and not is_gone(error):  # a threaded child refuses to list processes
                raise HostError(f"{sysroot.path(group)}: {error.strerror}.") from None
    return found
