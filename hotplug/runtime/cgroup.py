"""One container's cgroup and processes."""

import os
import re
from collections.abc import Callable, Collection, Mapping

from hotplug.host.cgroups import MOUNT
from hotplug.host.sysroot import HostError, Sysroot, is_gone
from hotplug.model.pod import SWAP_MAX

_CRUN_LEVEL = "/container"
_NAMED = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?")
_CONMON_SCORE, _CRIO_SCORE = -1000, -999
_MOST_ROUNDS = 5
_EXITING = 0x4


def locate(
    sysroot: Sysroot, pid: int, container_id: str, index: Callable[[], Mapping[str, str]]
) -> str | None:
    """The cgroup in which the runtime sets this container's limits. `index` gives `by_container_id`."""
    for line in (sysroot.read_optional(f"/proc/{pid}/cgroup") or "").splitlines():
        if not line.startswith("0::"):
            continue
        path = line.removeprefix("0::")
        # In a private cgroup namespace the path starts from hotplug's own cgroup, wherever that is.
        if path.startswith("/..") or path in ("/", _CRUN_LEVEL):
            top = index().get(container_id, "")
            groups = [top + _CRUN_LEVEL] * top.endswith(".scope") + [top] * bool(top)
            return next((group for group in groups if pid in pids(sysroot, group)), None)
        above, found, below = path.partition(container_id)
        if found:
            suffix, _, inner = below.partition("/")
            under_crun = suffix == ".scope" and f"/{inner}/".startswith(f"{_CRUN_LEVEL}/")
            return MOUNT + above + found + suffix + (_CRUN_LEVEL if under_crun else "")
    return None


def has_ended(sysroot: Sysroot, pid: int, container_id: str, index: Callable[[], Mapping[str, str]]) -> bool:
    """A runtime calls a container running until it has reaped it, which on a busy node takes seconds."""
    stat = _stat(sysroot, pid)
    if stat and not int(stat[6]) & _EXITING:
        return False
    group = index().get(container_id)  # without the host's PIDs, every process seems to have gone
    return not (group and pids(sysroot, group))


def _stat(sysroot: Sysroot, pid: int) -> list[str]:
    """From its state on."""
    return (sysroot.read_optional(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()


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


def read_scores(sysroot: Sysroot, cgroup: str) -> dict[int, int]:
    return {
        pid: int(text)
        for pid in pids(sysroot, cgroup)
        if (text := sysroot.read_optional(f"/proc/{pid}/oom_score_adj", word=True))
    }


def inheritors(
    sysroot: Sysroot, scores: Mapping[int, int], *, main: int, usual: Collection[int | None]
) -> frozenset[int]:
    """The processes that came in by `exec`, and their children, that have the score of what sent them in."""
    found = set()
    for pid, score in scores.items():
        if score in usual:
            continue
        ancestor, seen = pid, set[int]()
        while ancestor in scores and ancestor != main and ancestor not in seen:
            seen.add(ancestor)
            stat = _stat(sysroot, ancestor)
            ancestor = int(stat[1]) if stat[1:] else 0
        text = None if ancestor in scores else sysroot.read_optional(f"/proc/{ancestor}/oom_score_adj")
        # conmon shields itself further, and hands on the score that it had from CRI-O.
        if text and score == (_CRIO_SCORE if int(text) == _CONMON_SCORE else int(text)):
            found.add(pid)
    return frozenset(found)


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
    sysroot: Sysroot,
    cgroup: str,
    score: int,
    *,
    known: Collection[int],
    replaces: Mapping[int, int],
    stale: Collection[int],
) -> None:
    """Give `score` to the processes of `replaces`, then to any not `known` that has a `stale` one."""
    for pid, old in replaces.items():
        _write_score(sysroot, pid, cgroup, score, (old,))
    done = set(known)
    for _ in range(_MOST_ROUNDS):
        fresh = [pid for pid in pids(sysroot, cgroup) if pid not in done]
        done.update(fresh)
        if not fresh or not sum(_write_score(sysroot, pid, cgroup, score, stale) for pid in fresh):
            return


def _write_score(sysroot: Sysroot, pid: int, cgroup: str, score: int, replaces: Collection[int]) -> bool:
    path = sysroot.path(f"/proc/{pid}")
    try:
        # The descriptor stays with this very process, so a reused PID cannot come between check and write.
        process = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            current = sysroot.read_file("oom_score_adj", directory=process, word=True)
            if not current or int(current) not in replaces:
                return False
            paths = sysroot.read_file("cgroup", directory=process).replace("\n", "/") + "/"
            # In a private cgroup namespace the path says too little, but the cgroup lists the process.
            if f"::{cgroup.removeprefix(MOUNT)}/" not in paths and pid not in pids(sysroot, cgroup):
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
