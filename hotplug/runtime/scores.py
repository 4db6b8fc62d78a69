"""The OOM scores of a container's processes, which come and go while they are being written."""

import os
from collections.abc import Collection, Iterable, Mapping

from hotplug.host.cgroups import MOUNT
from hotplug.host.sysroot import HostError, Sysroot, is_gone
from hotplug.runtime.cgroup import pids, process_stat

_MONITOR_SCORE, _CRIO_SCORE = -1000, -999
_MOST_ROUNDS = 5


def read_scores(sysroot: Sysroot, processes: Iterable[int]) -> dict[int, int]:
    return {
        pid: int(text)
        for pid in processes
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
            stat = process_stat(sysroot, ancestor)
            ancestor = int(stat[1]) if stat[1:] else 0
        sender = None if ancestor in scores else read_scores(sysroot, [ancestor]).get(ancestor)
        # conmon-rs hands on its own score. conmon shields itself further, and hands on CRI-O's.
        if score == sender or (sender, score) == (_MONITOR_SCORE, _CRIO_SCORE):
            found.add(pid)
    return frozenset(found)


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
    writer = _ScoreWriter(sysroot, cgroup, score)
    for pid, old in replaces.items():
        writer.write(pid, (old,))
    done = set(known)
    for _ in range(_MOST_ROUNDS):  # a child that was forked meanwhile has the old score
        fresh = [pid for pid in pids(sysroot, cgroup) if pid not in done]
        done.update(fresh)
        if not sum(writer.write(pid, stale) for pid in fresh):
            return


class _ScoreWriter:
    def __init__(self, sysroot: Sysroot, cgroup: str, score: int) -> None:
        self._sysroot, self._cgroup, self._score = sysroot, cgroup, score
        self._members_paths = set[str]()
        """What /proc/PID/cgroup says for processes that the cgroup has been seen to list."""

    def write(self, pid: int, replaces: Collection[int]) -> bool:
        """False if the process has gone, has left the cgroup, or has another score by now."""
        sysroot, path = self._sysroot, self._sysroot.path(f"/proc/{pid}")
        try:
            # The descriptor stays with this process, so a reused PID cannot come between check and write.
            process = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                current = sysroot.read_file("oom_score_adj", directory=process, word=True)
                if not current or int(current) not in replaces or not self._is_member(pid, process):
                    return False
                sysroot.write_file("oom_score_adj", str(self._score), directory=process)
                if sysroot.read_file("oom_score_adj", directory=process, word=True) == current:
                    raise HostError(f"{path}/oom_score_adj: wrote {self._score} but it stayed {current}.")
                return True
            finally:
                os.close(process)
        except OSError as error:
            if is_gone(error):
                return False
            raise HostError(f"{path}/oom_score_adj: {error.strerror}.") from None

    def _is_member(self, pid: int, process: int) -> bool:
        paths = self._sysroot.read_file("cgroup", directory=process).replace("\n", "/") + "/"
        if f"::{self._cgroup.removeprefix(MOUNT)}/" in paths or paths in self._members_paths:
            return True
        # In a private cgroup namespace the path says too little, but the cgroup lists the process.
        if pid not in pids(self._sysroot, self._cgroup):
            return False
        self._members_paths.add(paths)
        return True
