"""Single CPUs and memory blocks: which are there, and taking them online and offline."""

import os

from hotplug.host.probes import CPUS, read_ids
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.idset import IdSet
from hotplug.model.machine import Parts

BLOCKS = "/sys/devices/system/memory"


def block_size(sysroot: Sysroot) -> int | None:
    """None on a kernel without memory hot-plug."""
    name = f"{BLOCKS}/block_size_bytes"
    return sysroot.read_number(name, 16) if sysroot.exists(name) else None


def present_cpus(sysroot: Sysroot) -> IdSet:
    # On arm64 every possible CPU is present from boot, and a hot-add shows in `enabled`.
    name = next((n for n in ("enabled", "present") if sysroot.exists(f"{CPUS}/{n}")), "online")
    return read_ids(sysroot, f"{CPUS}/{name}")


def blocks_stamp(sysroot: Sysroot) -> tuple[int, int] | None:
    """Changes when a block comes or goes, at the cost of one stat: sysfs counts subdirectories in nlink."""
    try:
        facts = os.stat(sysroot.path(BLOCKS))
    except OSError:
        return None
    return facts.st_nlink, facts.st_mtime_ns


class Inventory:
    """Lists the memory blocks again only when they may have changed: 16 TiB has 131,072 of them."""

    def __init__(self, sysroot: Sysroot) -> None:
        self._sysroot = sysroot
        self._stamp: tuple[int, int] | None = None
        self._blocks = IdSet()

    def present(self) -> Parts:
        stamp = blocks_stamp(self._sysroot)
        if stamp is None or stamp != self._stamp:
            self._stamp = stamp
            self._blocks = self._list_blocks() if stamp else IdSet()
        return Parts(present_cpus(self._sysroot), self._blocks)

    def _list_blocks(self) -> IdSet:
        try:
            with os.scandir(self._sysroot.path(BLOCKS)) as entries:
                # No list: at 16 TiB it would leave the daemon 5 MiB larger.
                numbers = (entry.name[6:] for entry in entries if entry.name[:6] == "memory")
                return IdSet.of(int(number) for number in numbers if number.isdecimal())
        except OSError as error:
            self._stamp = None
            raise HostError(f"{self._sysroot.path(BLOCKS)}: {error.strerror}.") from None


def block_state(sysroot: Sysroot, block: int) -> str | None:
    return sysroot.read_optional(f"{BLOCKS}/memory{block}/state")


def offline_among(sysroot: Sysroot, parts: Parts, *, online_cpus: IdSet) -> Parts:
    blocks = IdSet.of(block for block in parts.blocks if block_state(sysroot, block) != "online")
    return Parts(parts.cpus - online_cpus, blocks)


def bring_online(sysroot: Sysroot, parts: Parts, *, zone: str, movable: IdSet) -> list[str]:
    """Try every part, and return the errors."""
    writes = [(f"{CPUS}/cpu{cpu}/online", "1", "1") for cpu in parts.cpus]
    for block in parts.blocks:
        writes.append(
            (f"{BLOCKS}/memory{block}/state", "online_movable" if block in movable else zone, "online")
        )
    errors = []
    for name, order, result in writes:
        try:
            sysroot.write(name, order)
        except HostError as error:
            # A udev rule may have been quicker, or the part may have left.
            if sysroot.read_optional(name) not in (result, None):
                errors.append(str(error))
    return errors
