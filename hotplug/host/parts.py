"""Single CPUs and memory blocks: which are there, and taking them online and offline."""

import os
import re
from itertools import islice

from hotplug.host.probes import CPUS, read_ids
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.idset import IdSet
from hotplug.model.machine import MEMORY, Machine, Parts

BLOCKS = "/sys/devices/system/memory"
AUTO_ONLINE = f"{BLOCKS}/auto_online_blocks"


def block_size(sysroot: Sysroot) -> int | None:
    """None on a kernel without memory hot-plug."""
    name = f"{BLOCKS}/block_size_bytes"
    return sysroot.read_number(name, 16) if sysroot.exists(name) else None


def present_cpus(sysroot: Sysroot) -> IdSet:
    # On arm64 every possible CPU is present from boot, and a hot-add shows in `enabled`.
    for name in (f"{CPUS}/enabled", f"{CPUS}/present"):
        if sysroot.exists(name):
            return read_ids(sysroot, name)
    # Not only those online: an offline CPU would be forgotten, and then pass for one that has just arrived.
    numbers = (name.removeprefix("cpu") for name in sysroot.names(CPUS))
    return IdSet.of(int(n) for n in numbers if n.isdecimal()) | read_ids(sysroot, f"{CPUS}/online")


def blocks_stamp(sysroot: Sysroot) -> tuple[int, int] | None:
    """Changes when a block comes or goes, at the cost of one stat: sysfs counts subdirectories in nlink."""
    try:
        facts = os.stat(sysroot.path(BLOCKS))
    except OSError:
        return None
    return facts.st_nlink, facts.st_mtime_ns


def online_bytes(sysroot: Sysroot) -> int:
    """Of the blocks that are online, less the holes that firmware keeps. 0 if that cannot be read."""
    # The pattern starts with a literal, which is found far sooner: the file grows with every CPU.
    pages = re.findall(r" present +([0-9]+)$", sysroot.read_optional("/proc/zoneinfo") or "", re.MULTILINE)
    return sum(map(int, pages)) * sysroot.page_size()


class Inventory:
    """Lists the memory blocks again only when they may have changed: 16 TiB has 131,072 of them."""

    def __init__(self, sysroot: Sysroot) -> None:
        self._sysroot = sysroot
        self._stamp: tuple[int, int] | None = None
        self._blocks = self._offline = IdSet()
        self._searched: object = None

    def present(self) -> Parts:
        stamp = blocks_stamp(self._sysroot)
        if stamp is None or stamp != self._stamp:
            self._stamp = stamp
            self._blocks = self._list_blocks() if stamp else IdSet()
        return Parts(present_cpus(self._sysroot), self._blocks)

    def offline(self, present: Parts, machine: Machine, *, watched: Parts) -> Parts:
        """The `watched` blocks are always read; the rest only while memory is unaccounted for."""
        sysroot, read = self._sysroot, (watched.blocks | self._offline) & present.blocks
        found = [block for block in read if block_state(sysroot, block) != "online"]
        if (mark := (self._stamp, machine.size[MEMORY] + (machine.ballooned or 0))) != self._searched:
            size = block_size(sysroot)
            most = len(present.blocks) + online_bytes(sysroot) // -size if size else 0
            # From the top, which is where offline blocks nearly always are.
            rest = reversed(list(present.blocks - read)) if len(found) < most else iter(())
            found += islice(
                (n for n in rest if block_state(sysroot, n) != "online"), max(0, most - len(found))
            )
            self._searched = mark
        self._offline = IdSet.of(found)
        cpus = present.cpus - machine.online
        if cpus and sysroot.read_optional(f"{CPUS}/smt/control") in ("off", "forceoff"):
            cpus &= watched.cpus  # the rest may be sibling threads, which are meant to be offline
        return Parts(cpus, self._offline)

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


def auto_onlining(sysroot: Sysroot) -> str:
    """What the kernel does with a new block: `offline`, or the zone to which it brings it online."""
    return sysroot.read_optional(AUTO_ONLINE) or "offline"


def possible_cpus(sysroot: Sysroot) -> IdSet:
    return read_ids(sysroot, f"{CPUS}/possible" if sysroot.exists(f"{CPUS}/possible") else f"{CPUS}/online")
