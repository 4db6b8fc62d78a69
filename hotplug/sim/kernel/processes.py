"""proc/PID."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from hotplug.sim.kernel.watcher import Watcher, read_settled
from hotplug.sim.world import World

_FIRST_PID = 5_000_000  # Above the kernel's largest, so that no real process can be mistaken for one.


@dataclass(slots=True, eq=False)
class Process:
    pid: int
    score: int
    """The last OOM score that the simulator knows of."""
    chosen: int | None = None
    """The score that it gave itself, which nobody should change."""


class Processes:
    def __init__(self, world: World, watcher: Watcher) -> None:
        self._world, self._watcher = world, watcher
        self._pids = itertools.count(_FIRST_PID)
        self._all: dict[int, Process] = {}
        self._watching = False
        self.bystanders: list[Process] = []
        """Host processes that took over a container's PID."""

    def start(
        self, command: Sequence[str], cgroup: str, score: int, *, pid: int = 0, parent: int = 1
    ) -> Process:
        pid = pid or next(self._pids)
        name = command[0].rpartition("/")[2]
        fields = [pid, f"({name})", "S", 0 if pid == 1 else parent, pid, pid, 0, -1, *[0] * 9, 20, 0, 1, 0]
        files = {
            "stat": " ".join(map(str, [*fields, self._world.clock.ticks(), *[0] * 30])),
            "status": f"Name:\t{name}\nState:\tS (sleeping)\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t{parent}\n"
            f"Uid:\t0\t0\t0\t0\nGid:\t0\t0\t0\t0\nNSpid:\t{pid}\nThreads:\t1",
            "comm": name,
            "cmdline": "".join(f"{word}\0" for word in command).encode(),
            "cgroup": f"0::/{cgroup}",
            "oom_score_adj": score,
        }
        self._world.tree.add(f"proc/{pid}", files)
        process = self._all[pid] = Process(pid, score)
        if self._watching:
            self._watch(process)
        return process

    @cached_property
    def shim(self) -> Process:
        """The parent of whatever the runtime starts. One stands for those of all pods."""
        return self.start(["/usr/bin/containerd-shim-runc-v2"], "system.slice/containerd.service", -998)

    def start_bystander(self, pid: int, score: int) -> None:
        process = self.start(["/usr/sbin/cron"], "system.slice/cron.service", score, pid=pid)
        process.chosen = score
        self.bystanders.append(process)

    def end(self, process: Process) -> None:
        if self._all.get(process.pid) is process:
            del self._all[process.pid]
            self._world.tree.remove(f"proc/{process.pid}")

    def score(self, process: Process) -> int:
        text = read_settled(self._world, f"proc/{process.pid}/oom_score_adj")
        self._written(process, "oom_score_adj", text)
        return process.score

    def choose_score(self, process: Process, score: int) -> None:
        process.score = process.chosen = score
        self._world.tree.write(f"proc/{process.pid}/oom_score_adj", score)

    def watch_scores(self) -> None:
        """Only for hooks: a watch on each process would slow a benchmark's writes."""
        if not self._watching:
            self._watching = True
            for process in self._all.values():
                self._watch(process)

    def _watch(self, process: Process) -> None:
        self._watcher.watch(f"proc/{process.pid}", partial(self._written, process))

    def _written(self, process: Process, name: str, text: str) -> None:
        if name == "oom_score_adj" and self._all.get(process.pid) is process:
            try:
                process.score = int(text)
            except ValueError:  # The kernel would have kept the old value.
                self._world.tree.write(f"proc/{process.pid}/oom_score_adj", process.score)
