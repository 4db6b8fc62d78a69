"""Find the running kubelet, and notice when it has been replaced."""

import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

import psutil

from hotplug.host.clock import Clock
from hotplug.host.probes import BOOT_ID
from hotplug.host.store import Record
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.kubelet.config import load_config
from hotplug.kubelet.distributions import PROCESS_NAMES, Launch, identify
from hotplug.model.errors import NoKubeletError
from hotplug.model.kubelet import Kubelet, ProcessId, Version
from hotplug.model.stored import Stored

_TICKS = 100  # USER_HZ, on every architecture that Kubernetes supports
_PSUTIL = threading.Lock()


@dataclass(frozen=True, slots=True)
class Running:
    process: ProcessId
    launch: Launch
    unit: str | None
    cwd: str


def process_id(sysroot: Sysroot, pid: int) -> ProcessId | None:
    """None once the process has ended."""
    fields = (sysroot.read_optional(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
    return ProcessId(pid, int(fields[19])) if len(fields) > 19 and fields[0] not in "ZX" else None


def _candidates(sysroot: Sysroot) -> Iterator[tuple[int, str, list[str]]]:
    if not sysroot.exists("/proc/stat"):
        return
    for pid in sorted(int(name) for name in sysroot.names("/proc") if name.isdecimal()):
        try:
            name = sysroot.read_optional(f"/proc/{pid}/comm") or ""
            if name in PROCESS_NAMES and (command := _command_if_root(sysroot, pid)):
                yield pid, name, command
        except (OSError, HostError):
            continue


def _command_if_root(sysroot: Sysroot, pid: int) -> list[str]:
    with _PSUTIL:  # its path is one global
        usual, psutil.PROCFS_PATH = psutil.PROCFS_PATH, sysroot.path("/proc")
        try:
            process = psutil.Process(pid)
            return process.cmdline() if process.uids().real == 0 else []
        except psutil.Error:
            return []
        finally:
            psutil.PROCFS_PATH = usual


def find_running(sysroot: Sysroot) -> Running | None:
    for pid, name, command in _candidates(sysroot):
        # A pod may run a program called kubelet. Its kubeconfig could name any command for us to run as root.
        cgroup = sysroot.read_optional(f"/proc/{pid}/cgroup") or ""
        nested = re.search(r"^NSpid:\s+\d+[ \t]+\d", sysroot.read_optional(f"/proc/{pid}/status") or "", re.M)
        if nested or "kubepods" in cgroup:
            continue
        units = re.findall(r"/([^/\n]+\.service)", cgroup)
        unit = units[-1] if units else None
        launch = identify(sysroot, name=name, command=command, unit=unit)
        if launch and (process := process_id(sysroot, pid)):
            try:
                cwd = os.readlink(sysroot.path(f"/proc/{pid}/cwd"))
            except OSError:
                cwd = "/"
            return Running(process, launch, unit, cwd)
    return None


class _Confirmed(Stored, frozen=True):
    kubelet: Kubelet | None = None
    main_file: str | None = None


class KubeletFinder:
    """Reads the configuration once for each kubelet process, as the kubelet itself does."""

    def __init__(self, sysroot: Sysroot, clock: Clock, *, main_file: str | None = None) -> None:
        self._sysroot, self._clock = sysroot, clock
        self._main_file = main_file
        self._known: Kubelet | None = None
        self._confirmed = Record(sysroot, "kubelet", empty=_Confirmed())
        self._epoch = 0.0
        self._lock = threading.Lock()

    def current(self) -> Kubelet:
        """While the kubelet is down this is its last configuration, with no process."""
        with self._lock:
            known = self._known
            if known and known.process and process_id(self._sysroot, known.process.pid) == known.process:
                self._known = self._after_any_jump(known, known.process)
                return self._known
            if running := find_running(self._sysroot):
                self._known = self._describe(running)
            elif known := known or self._recall():
                self._known = replace(known, process=None)
            elif self._main_file:
                self._known = Kubelet(config=load_config(self._sysroot, [], main_file=self._main_file))
            else:
                where = f"under {self._sysroot.root}" if self._sysroot.root else "on this machine"
                raise NoKubeletError(
                    f"no kubelet is running {where}.", cure="Start it, or try `hotplug demo`."
                )
            return self._known

    def for_version(self, kubelet: Kubelet, version: Version) -> Kubelet:
        """Only the Node tells the release. It is remembered, for when the API server is away."""
        config = kubelet.config.for_version(version)
        with self._lock:
            if self._known and self._known.config is kubelet.config:
                self._known = replace(self._known, config=config)
        return replace(kubelet, config=config)

    def from_flags(self) -> Kubelet:
        """The running one, as if it had no files."""
        if not (running := find_running(self._sysroot)):
            raise NoKubeletError("no kubelet is running.")
        arguments = [*running.launch.arguments, "--config=", "--config-dir="]
        return Kubelet(config=load_config(self._sysroot, arguments, cwd=running.cwd))

    def confirm(self, kubelet: Kubelet, boot: str) -> None:
        """Keep a configuration that has proved to be this kubelet's, as its files may be edited under it."""
        self._confirmed.save(boot, _Confirmed(kubelet=kubelet, main_file=self._main_file))

    def _recall(self) -> Kubelet | None:
        confirmed = self._confirmed.load(self._sysroot.read_optional(BOOT_ID) or "")
        return confirmed.kubelet if confirmed.main_file == self._main_file else None

    def _after_any_jump(self, known: Kubelet, process: ProcessId) -> Kubelet:
        """A clock that is set back takes the start with it, or no heartbeat would seem to follow it."""
        if (
            abs(self._clock.now() - self._clock.uptime() - self._epoch) < 1
        ):  # /proc/stat is long on a large machine
            return known
        return replace(known, started_at=min(known.started_at, self._started_at(process)))

    def _started_at(self, process: ProcessId) -> float:
        epoch = self._clock.now() - self._clock.uptime()
        booted = re.search(r"^btime ([0-9]+)$", self._sysroot.read("/proc/stat"), re.M)
        if not booted:
            raise HostError(f"{self._sysroot.path('/proc/stat')}: btime is missing.")
        self._epoch = epoch
        return int(booted[1]) + process.start / _TICKS

    def _describe(self, running: Running) -> Kubelet:
        launch = running.launch
        if (recalled := self._recall()) and recalled.process == running.process:
            return replace(recalled, started_at=self._started_at(running.process))
        return Kubelet(
            config=load_config(self._sysroot, launch.arguments, main_file=self._main_file, cwd=running.cwd),
            process=running.process,
            started_at=self._started_at(running.process),
            distribution=launch.distribution,
            unit=running.unit,
            hosts_control_plane=launch.hosts_control_plane,
        )
