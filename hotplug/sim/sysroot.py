"""How the product sees a simulated node: files under /.sysroot stand in for system calls."""

import os
import re
import socket
import stat
from pathlib import Path
from typing import NamedTuple

from hotplug.host.sysroot import HostError, Sysroot, UeventMonitor

RUN_FAULT = "run/.errno"


class SimSysroot(Sysroot):
    def is_live(self) -> bool:
        return True

    def page_size(self) -> int:
        return self.read_number("/.sysroot/page-size")

    def filesystem_size(self, name: str) -> int:
        return self.read_number("/.sysroot/filesystem-size")

    def has_steady_size(self, name: str) -> bool:
        return True

    def accounts_swap(self, cgroup: str) -> bool:
        return True

    def device_number(self, name: str, facts: os.stat_result) -> str | None:
        if not stat.S_ISREG(facts.st_mode):
            return super().device_number(name, facts)
        number = self.read_optional(name) or ""  # mknod would need root
        return number if re.fullmatch(r"(char|block)/[0-9]+:[0-9]+", number) else None

    def write_file(self, path: str, text: str, *, directory: int | None = None) -> None:
        """A kernel's file is never seen empty, so the old value is written over before it is cut."""
        descriptor, line = os.open(path, os.O_WRONLY, dir_fd=directory), f"{text}\n".encode()
        try:
            os.write(descriptor, line.ljust(os.fstat(descriptor).st_size))
            os.ftruncate(descriptor, len(line))
        finally:
            os.close(descriptor)

    def store(self, name: str, text: str) -> None:
        if code := self._run_fault():
            raise HostError(f"{self.path(name)}: cannot write: {os.strerror(code)}.")
        super().store(name, text)

    def open_lock(self, path: str) -> int:
        if (code := self._run_fault()) and not os.path.exists(path):
            raise OSError(code, os.strerror(code))
        return super().open_lock(path)

    def _run_fault(self) -> int:
        """The errno with which /run refuses a new file. Making a real one do that would need root."""
        try:
            return int(Path(self.root, RUN_FAULT).read_text())
        except FileNotFoundError:
            return 0

    def uevent_monitor(self, source: str) -> UeventMonitor:
        return _Monitor(self.path("/.sysroot/uevents"))


class _Uevent(NamedTuple):
    subsystem: str


class _Monitor:
    """Gives one event for each subsystem in a burst, since `select` cannot see what is buffered here."""

    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._socket.connect(path)
        self._subsystems: set[bytes] = set()
        self._unfinished = b""

    def __del__(self) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def poll(self, timeout: float) -> _Uevent | None:
        while not self._subsystems:
            try:
                data = self._socket.recv(1 << 18)
            except BlockingIOError:
                return None
            if not data:
                raise ConnectionResetError("the sender has gone")
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            self._subsystems = {line.split(b" ")[1] for line in lines}
        return _Uevent(self._subsystems.pop().decode())
