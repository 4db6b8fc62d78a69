"""Take CPUs and memory blocks offline. Only `shrink prepare --offline` does."""

import time
from contextlib import suppress

from hotplug.host.parts import BLOCKS
from hotplug.host.probes import CPUS, read_size
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.idset import IdSet
from hotplug.model.machine import Parts

_SETTLE = 2
_PAUSES = (0.1, 0.3, 0.6, 1)


def removable_cpus(sysroot: Sysroot, online: IdSet) -> IdSet:
    """Not the first, on which some machines' firmware depends."""
    return IdSet.of(cpu for cpu in list(online)[1:] if sysroot.exists(f"{CPUS}/cpu{cpu}/online"))


def take_offline(sysroot: Sysroot, parts: Parts, *, timeout: float) -> None:
    """Raises HostError if the kernel refuses one. Those that there was no time for stay online."""
    deadline = time.monotonic() + timeout
    # Memory first: it is what fails, and then no CPU has been disturbed.
    writes = [
        (f"{BLOCKS}/memory{n}/state", "offline", f"memory block {n}") for n in reversed(list(parts.blocks))
    ]
    writes += [(f"{CPUS}/cpu{n}/online", "0", f"CPU {n}") for n in reversed(list(parts.cpus))]
    with suppress(TimeoutError):
        for name, value, what in writes:
            if time.monotonic() < deadline:
                _switch_off(sysroot, name, value, what=what, deadline=deadline)


def _switch_off(sysroot: Sysroot, name: str, value: str, *, what: str, deadline: float) -> None:
    before = read_size(sysroot)
    refused = not _write(sysroot, name, value, deadline)
    deadline = time.monotonic() + _SETTLE
    while not refused and sysroot.read_optional(name) in (value, None):
        # A block that a balloon had emptied leaves MemTotal as it was.
        if read_size(sysroot) != before or time.monotonic() > deadline:
            return
        time.sleep(0.005)
    raise HostError(f"the kernel refused to take {what} offline")


def _write(sysroot: Sysroot, name: str, value: str, deadline: float) -> bool:
    """The kernel refuses even a movable block while one of its pages is busy, so that is tried again."""
    movable = sysroot.read_optional(f"{name.rpartition('/')[0]}/valid_zones") == "Movable"
    for pause in (0, *_PAUSES) if movable else (0,):
        time.sleep(pause)
        # Once it has begun, the kernel tries to empty a block for ever.
        if sysroot.write_within(name, value, timeout=max(deadline - time.monotonic(), 0.1)):
            return True
    return False
