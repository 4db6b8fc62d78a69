"""Kernel events. They say only "look again", so losing any of them costs time and nothing else."""

from collections.abc import Sequence
from contextlib import suppress

from hotplug.host.sysroot import HostError, Sysroot

_MOST_AT_ONCE = 256
"""So that a storm cannot keep the caller from its timers."""


class Uevents:
    """A socket to select on. After any error, close it and open another: an overflow is permanent."""

    def __init__(
        self,
        sysroot: Sysroot,
        subsystems: Sequence[str] = ("cpu", "memory", "node"),
        *,
        source: str = "kernel",
    ) -> None:
        # Not `filter_by`: libudev skips the kernel's unwanted events in a loop that has no bound.
        self._subsystems = subsystems
        try:
            # The kernel's own events arrive whether or not udevd runs.
            self._monitor = sysroot.uevent_monitor(source)
        except (ImportError, OSError) as error:
            raise HostError(
                f"no kernel events ({error}). Changes are found by polling; install libudev."
            ) from None

    def fileno(self) -> int:
        return self._monitor.fileno()

    def drain(self) -> bool:
        """Whether any event was of our subsystems. With none named, every event is."""
        found = False
        try:
            for _ in range(_MOST_AT_ONCE):
                if (event := self._monitor.poll(timeout=0)) is None:
                    break
                found = found or not self._subsystems or event.subsystem in self._subsystems
        except OSError as error:
            raise HostError(f"kernel events were lost ({error}).") from None
        return found

    def close(self) -> None:
        with suppress(AttributeError):
            del self._monitor
