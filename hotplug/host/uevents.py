"""Kernel events. They say only "look again", so losing any of them costs time and nothing else."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyudev

from hotplug.host.sysroot import GENERATED, HostError, Sysroot


class Uevents:
    """A socket to select on. After any error, close it and open another: an overflow is permanent."""

    def __init__(
        self,
        sysroot: Sysroot,
        subsystems: Sequence[str] = ("cpu", "memory", "node"),
        *,
        source: str = "kernel",
    ) -> None:
        self._monitor: Any = None
        self._socket: socket.socket | None = None
        try:
            if sysroot.generated:
                self._socket = socket.socket(socket.AF_UNIX)
                self._socket.setblocking(False)
                self._socket.connect(sysroot.path(f"{GENERATED}/uevents"))
            else:
                # The kernel's own events arrive whether or not udevd runs.
                self._monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source=source)
                for subsystem in subsystems:
                    self._monitor.filter_by(subsystem)
                with suppress(OSError):
                    self._monitor.set_receive_buffer_size(4 << 20)
                self._monitor.start()
        except (ImportError, OSError) as error:
            self.close()
            raise HostError(
                f"no kernel events ({error}). Changes are found by polling; install libudev."
            ) from None

    def fileno(self) -> int:
        return int((self._socket or self._monitor).fileno())

    def drain(self) -> None:
        try:
            if self._socket:
                if not self._socket.recv(1 << 18):
                    raise ConnectionResetError("the sender has gone")
            else:
                # Bounded, so that a storm cannot keep the caller from its timers.
                for _ in range(256):
                    if self._monitor.poll(timeout=0) is None:
                        break
        except OSError as error:
            raise HostError(f"kernel events were lost ({error}).") from None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._monitor = None
