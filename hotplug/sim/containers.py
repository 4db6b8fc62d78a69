"""A running container: its cgroup, its processes, and what it loses if its limits are changed carelessly."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hotplug.sim.description import RuntimeSettings
from hotplug.sim.kernel.cgroups import CGROUPS
from hotplug.sim.kernel.processes import Process, Processes
from hotplug.sim.kernel.watcher import Watcher
from hotplug.sim.kubelet.rules import Limits
from hotplug.sim.world import World

_SCOPE_PREFIXES = {"containerd": "cri-containerd", "cri-o": "crio", "docker": "docker"}


@dataclass(frozen=True, slots=True)
class Host:
    """What every container on the node runs on."""

    world: World
    processes: Processes
    runtime: RuntimeSettings
    systemd: bool
    page_size: int
    watcher: Watcher
    keeps_swap_peak: bool


class SimContainer:
    def __init__(self, host: Host, name: str, pod_cgroup: str, handler: str, created: Limits) -> None:
        self._host, self._tree = host, host.world.tree
        self.id = secrets.token_hex(32)
        self.name = name
        """namespace/pod/container"""
        self.handler = handler
        self.requested = self.created = created
        self.started_at = host.world.clock.now()
        self.running = True
        self.oom_killed = False
        self.has_granted_device = False
        self.swap_used = 0
        self.peaks = {"memory.swap.max": 0, "memory.high": 0}
        """The most that it has used of what each file limits."""
        self.reapplied: dict[str, str] = {}
        """By file, the limit that a reload of systemd last put back."""
        if host.systemd:
            self.scope = f"{pod_cgroup}/{_SCOPE_PREFIXES[host.runtime.name]}-{self.id}.scope"
        else:
            self.scope = f"{pod_cgroup}/{'crio-' if host.runtime.name == 'cri-o' else ''}{self.id}"
        nested = host.systemd and host.runtime.oci == "crun"
        self.cgroup = f"{self.scope}/container" if nested else self.scope
        self.processes = [
            host.processes.start(
                ["/bin/app"], self.cgroup, created.oom_score_adj, parent=host.processes.shim.pid
            )
        ]
        self.pid = self.processes[0].pid
        files = {
            "memory.max": self._pages(created.memory_max),
            "memory.swap.max": self._pages(created.swap_max),
            "memory.high": self._pages(created.memory_high),
        }
        if nested:
            # crun gives the scope the memory limit as its swap limit, which caps the child's.
            swap = files["memory.max" if created.memory_max else "memory.swap.max"]
            self._tree.add(f"{CGROUPS}/{self.scope}", files | {"memory.swap.max": swap, "cgroup.procs": b""})
        self._tree.add(f"{CGROUPS}/{self.cgroup}", files | self._usage_files() | {"cgroup.procs": self.pid})
        self._unit_limits = {name: str(files[name]) for name in self.peaks}

    @property
    def sandboxed(self) -> bool:
        """Whether its PID is a virtual machine's or a sandbox's, not the workload's."""
        return self.handler not in ("", "runc", "crun", "nvidia")

    def read(self, file: str) -> int | None:
        """A limit from its cgroup. None is no limit."""
        text = self._tree.read(f"{CGROUPS}/{self.cgroup}/{file}")
        return None if text == "max" else int(text) // self._host.page_size * self._host.page_size

    def shows_peak(self, file: str) -> bool:
        return file != "memory.swap.max" or self._host.keeps_swap_peak

    def score(self, process: Process | None = None) -> int:
        with self._host.world.lock:
            return self._host.processes.score(process or self.processes[0])

    def update(self, unified: Mapping[str, str]) -> None:
        """As the runtime does: it applies all that it knows, which has no device that a hook granted."""
        self._unit_limits |= unified
        self.has_granted_device = False
        if self.created.memory_max and self.swap_used:
            # runc first writes the swap that goes with the memory limit, which is none, and `unified` last.
            self._apply({"memory.swap.max": "0"})
        if self.running:
            self._apply(unified)

    def set_unit(self, limits: Mapping[str, str]) -> None:
        """As systemd does. It writes the scope's device filter again too."""
        if self.running:
            self._unit_limits |= limits
            self.has_granted_device = False
            self._apply(limits)

    def reapply_unit(self) -> None:
        """As a reload of systemd does, which undoes any direct write of a limit."""
        if self.running and self._host.systemd and self.scope == self.cgroup:
            self._apply(self._unit_limits)
            self.reapplied |= self._unit_limits

    def grant_device(self) -> None:
        """As NVIDIA's legacy hook does, behind the runtime's back."""
        self.has_granted_device = True
        self._watch_limits()

    def use_swap(self, size: int) -> None:
        """It lives at its memory limit with so many bytes in swap, and is killed if it may not."""
        with self._host.world.lock:
            self.swap_used = size
            if size and self.running:
                self._watch_limits()
            self._note_use("memory.swap.max", size)
            self._enforce_swap_limit()

    def use_memory(self, size: int) -> None:
        self._note_use("memory.high", size)

    def exec(self) -> Process:
        """As `kubectl exec` does: runc gives it the score of the container's creation, and crun none."""
        shim = self._host.processes.shim
        return self._start(
            shim.score if self._host.runtime.oci == "crun" else self.created.oom_score_adj, shim.pid
        )

    def adjust(self, *, score: int, swap_max: int) -> None:
        """As if an NRI plugin had overruled the kubelet when the container was created."""
        self.created = replace(self.created, oom_score_adj=score, swap_max=swap_max)
        self.choose_score(score)
        self.update({"memory.swap.max": str(swap_max)})

    def fork(self) -> Process:
        """A child of the main process, which inherits its present score."""
        with self._host.world.lock:
            process = self._start(self.score(), self.pid)
            process.chosen = self.processes[0].chosen
            return process

    def choose_score(self, score: int, process: Process | None = None) -> None:
        with self._host.world.lock:
            self._host.processes.choose_score(process or self.processes[0], score)

    def end(self, process: Process) -> None:
        """End a process other than the main one."""
        with self._host.world.lock:
            self.processes.remove(process)
            self._publish()
            self._host.processes.end(process)

    def exit(self, *, reuse_pid: bool = False) -> None:
        """The kubelet restarts it at its next step.

        With `reuse_pid` a host process takes its PID, and by ill luck has the same score.
        """
        with self._host.world.lock:
            if self.running:
                self.running = False
                self._tree.remove(f"{CGROUPS}/{self.scope}")
                for process in self.processes:
                    self._host.processes.end(process)
                if reuse_pid:
                    self._host.processes.start_bystander(self.pid, self.created.oom_score_adj)

    def _apply(self, limits: Mapping[str, str]) -> None:
        for file, text in limits.items():
            value = self._pages(None if text == "max" else int(text))
            self._tree.write(f"{CGROUPS}/{self.cgroup}/{file}", value)
            if self.scope != self.cgroup and not (file == "memory.swap.max" and self.created.memory_max):
                self._tree.write(f"{CGROUPS}/{self.scope}/{file}", value)
        self._enforce_swap_limit()

    def _watch_limits(self) -> None:
        """Only where a direct write can matter, as a user has few inotify watches."""
        self._host.watcher.watch(f"{CGROUPS}/{self.cgroup}", lambda *_: self._enforce_swap_limit())

    def _note_use(self, limit: str, size: int) -> None:
        self.peaks[limit] = max(self.peaks[limit], size)
        for name, text in self._usage_files().items():
            self._tree.write(f"{CGROUPS}/{self.cgroup}/{name}", text)

    def _usage_files(self) -> dict[str, object]:
        swap_peak = self.peaks["memory.swap.max"]
        files: dict[str, object] = {"memory.peak": self.peaks["memory.high"]}
        if self._host.keeps_swap_peak:
            files["memory.swap.peak"] = swap_peak
        stat = f"workingset_refault_anon 0\npgsteal {swap_peak // self._host.page_size}"
        return files | {"memory.stat": stat, "memory.swap.current": self.swap_used}

    def _enforce_swap_limit(self) -> None:
        """It must swap a page out to take one in, which fails once it is over its limit."""
        if self.running and self.swap_used:
            limit = self.read("memory.swap.max")
            if limit is not None and self.swap_used > limit:
                self.oom_killed = True
                self.exit()

    def _start(self, score: int, parent: int) -> Process:
        with self._host.world.lock:
            if not self.running:
                raise ProcessLookupError(f"{self.name} has exited")
            self.processes.append(self._host.processes.start(["/bin/sh"], self.cgroup, score, parent=parent))
            self._publish()
            return self.processes[-1]

    def _publish(self) -> None:
        pids = "\n".join(str(process.pid) for process in self.processes)
        self._tree.write(f"{CGROUPS}/{self.cgroup}/cgroup.procs", pids)

    def _pages(self, limit: int | None) -> object:
        return "max" if limit is None else limit // self._host.page_size * self._host.page_size
