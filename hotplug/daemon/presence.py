"""Which daemon runs. Two with different settings would undo each other's writes for ever."""

import os
import shlex
import sys
from contextlib import ExitStack

from hotplug.host.cgroups import MOUNT
from hotplug.host.probes import BOOT_ID
from hotplug.host.store import DAEMON_LOCK, POD_LOCK, lock_name, pass_lock
from hotplug.host.sysroot import BusyError
from hotplug.model.errors import HotplugError
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.records import Holder

_UNIT_PROCESSES = f"{MOUNT}/system.slice/hotplug.service/cgroup.procs"
_RESTART_IN_CHECKS = 3
"""So that a pod does not step in each time that the unit restarts."""


class Presence:
    """The holder of the lock runs. A pod gives it up to the unit, and each stands by for the other."""

    def __init__(self, observer: Observer) -> None:
        self._sysroot, self._settings, self._clock = observer.sysroot, observer.settings, observer.clock
        self._holder = observer.records.holder
        self._locks, self._pod_lock = ExitStack(), ExitStack()
        self._unit_seen_at = float("-inf")

    def close(self) -> None:
        self._locks.close()
        self._pod_lock.close()

    def take(self) -> str:
        """Whom to stand by for; empty once this daemon is the one."""
        pod, boot = self._settings.pod, self._sysroot.read_optional(BOOT_ID) or ""
        self._locks.close()
        if pod and not self._lock(self._pod_lock, POD_LOCK):
            return "another pod"
        if pod and self._unit_runs():
            return "hotplug.service"
        if self._lock(self._locks, DAEMON_LOCK):
            self._holder.save(boot, Holder(pid=os.getpid(), command=shlex.join(sys.argv), pod=pod or ""))
            return ""
        first = self._holder.load(boot)
        if pod or first.pod:
            return first.pod or f"PID {first.pid}"
        named = f": PID {first.pid}, `{first.command}`" if first.pid else ""
        raise HotplugError(f"a hotplug daemon already runs on this node{named}. Stop it first.")

    def successor(self) -> str:
        """For the running daemon: to whom it must give way, if anyone."""
        if self._settings.pod and self._unit_runs():
            return "hotplug.service"
        return "" if self._sysroot.exists(lock_name(DAEMON_LOCK)) else self.take()  # /run has been emptied

    def _lock(self, stack: ExitStack, name: str) -> bool:
        stack.close()
        try:
            # A command holds the lock for an instant, to see whether a daemon runs.
            stack.enter_context(pass_lock(self._sysroot, name, wait=self._settings.tick / 2))
        except BusyError:
            return False
        return True

    def _unit_runs(self) -> bool:
        """By its cgroup: systemd may be out of reach, and the first release's daemon takes no lock."""
        now = self._clock.uptime()
        if self._sysroot.read_optional(_UNIT_PROCESSES):
            self._unit_seen_at = now
        return now - self._unit_seen_at < _RESTART_IN_CHECKS * self._settings.check_interval
