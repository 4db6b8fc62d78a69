"""One container's cgroup and processes."""

import os
from collections.abc import Collection

from hotplug.host.cgroups import MOUNT
from hotplug.host.sysroot import HostError, Sysroot, is_gone
from hotplug.model.pod import SWAP_MAX

_CRUN_LEVEL = "/container"
_MOST_ROUNDS = 5


def locate(sysroot: Sysroot, pid: int, container_id: str) -> str | None:
    """The cgroup in which the runtime sets this container's limits."""
    for line in (sysroot.read_optional(f"/proc/{pid}/cgroup") or "").splitlines():
        above, found, below = line.removeprefix("0::").partition(container_id)
        if line.startswith("0::") and found and "/.." not in above:
            suffix, _, inner = below.partition("/")
            under_crun = suffix == ".scope" and f"/{inner}/".startswith(f"{_CRUN_LEVEL}/")
            return MOUNT + above + found + suffix + (_CRUN_LEVEL if under_crun else "")
    return None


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


def read_scores(sysroot: Sysroot, cgroup: str) -> dict[int, int]:
    return {
        pid: int(text)
        for pid in pids(sysroot, cgroup)
        if (text := sysroot.read_optional(f"/proc/{pid}/oom_score_adj", word=True))
    }


def read_limits(sysroot: Sysroot, cgroup: str, names: Collection[str]) -> dict[str, int | None]:
    limits: dict[str, int | None] = {}
    for name in names:
        if text := sysroot.read_optional(f"{cgroup}/{name}", word=True):
            limits[name] = None if text == "max" else int(text)
    if SWAP_MAX in limits and cgroup.endswith(_CRUN_LEVEL):
        # The scope above binds too. Where it is the memory limit, a new container would have that as well.
        scope = cgroup.removesuffix(_CRUN_LEVEL)
        outer = read_limits(sysroot, scope, (SWAP_MAX, "memory.max"))
        cap, inner = outer.get(SWAP_MAX), limits[SWAP_MAX]
        if cap is not None and cap != outer.get("memory.max") and (inner is None or cap < inner):
            limits[SWAP_MAX] = cap
    return limits


def write_scores(
    sysroot: Sysroot, cgroup: str, *, known: Collection[int], score: int, replaces: Collection[int]
) -> None:
    """Give `score` to each process that has one of `replaces`: the `known` ones, then any forked since."""
    inside = cgroup.removeprefix(MOUNT)
    for pid in known:
        _write_score(sysroot, pid, inside, score, replaces)
    done = set(known)
    for _ in range(_MOST_ROUNDS):
        fresh = [pid for pid in pids(sysroot, cgroup) if pid not in done]
        done.update(fresh)
        if not fresh or not sum(_write_score(sysroot, pid, inside, score, replaces) for pid in fresh):
            return


def _write_score(sysroot: Sysroot, pid: int, inside: str, score: int, replaces: Collection[int]) -> bool:
    path = sysroot.path(f"/proc/{pid}")
    try:
        # The descriptor stays with this very process, so a reused PID cannot come between check and write.
        process = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            current = sysroot.read_file("oom_score_adj", directory=process, word=True)
            if not current or int(current) not in replaces:
                return False
            if f"::{inside}/" not in sysroot.read_file("cgroup", directory=process).replace("\n", "/") + "/":
                return False
            sysroot.write_file("oom_score_adj", str(score), directory=process)
            if sysroot.read_file("oom_score_adj", directory=process, word=True) == current:
                raise HostError(f"{path}/oom_score_adj: wrote {score} but it stayed {current}.")
            return True
        finally:
            os.close(process)
    except OSError as error:
        if is_gone(error):
            return False
        raise HostError(f"{path}/oom_score_adj: {error.strerror}.") from None
