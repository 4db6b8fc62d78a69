"""Kernel events. They say only "look again", so losing any of them costs time and nothing else."""

import os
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
        self._wanted = [f"SUBSYSTEM={name}\0".encode() for name in subsystems] or [b""]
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
                os.set_blocking(self.fileno(), False)
        except (ImportError, OSError) as error:
            self.close()
            raise HostError(
                f"no kernel events ({error}). Changes are found by polling; install libudev."
            ) from None

    def fileno(self) -> int:
        return int((self._socket or self._monitor).fileno())

    def drain(self) -> bool:
        """Whether any event was of our subsystems: the socket's filter does not apply to the kernel's own."""
        found = False
        try:
            if self._socket:
                if not self._socket.recv(1 << 18):
                    raise ConnectionResetError("the sender has gone")
                return True
            # Bounded, so that a storm cannot keep the caller from its timers.
            for _ in range(256):
                # Not through pyudev, which builds a device of each event while the Node waits.
                event = os.read(self.fileno(), 8192)
                found = found or any(each in event for each in self._wanted)
        except BlockingIOError:
            pass
        except OSError as error:
            raise HostError(f"kernel events were lost ({error}).") from None
        return found

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._monitor = None
