"""One probe for each kind of resource. They run every second, so none may cost more on a larger machine."""

import re
from collections.abc import Callable

from hotplug.host.balloon import balloon_gauge
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.idset import MOST_CPUS, IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY, STORAGE, SWAP, Machine
from hotplug.model.quantity import KIB, MIB, format_binary

CPUS = "/sys/devices/system/cpu"
NODES = "/sys/devices/system/node"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
_POOLS = "/sys/kernel/mm/hugepages"
_MEMINFO = re.compile(r"\n(MemTotal|SwapTotal): *([0-9]+) kB$", re.MULTILINE)  # \n is found far sooner than ^


def read_ids(sysroot: Sysroot, name: str) -> IdSet:
    try:
        return IdSet.parse(sysroot.read(name), MOST_CPUS)
    except ValueError:
        raise HostError(f"{sysroot.path(name)}: not a list such as 0-3,8.") from None


def _memory(sysroot: Sysroot, _root_dir: str | None) -> dict[str, int]:
    totals = {name: int(kib) * KIB for name, kib in _MEMINFO.findall("\n" + sysroot.read("/proc/meminfo"))}
    if totals.get("MemTotal", 0) < 16 * MIB or "SwapTotal" not in totals:
        raise HostError(f"{sysroot.path('/proc/meminfo')}: MemTotal or SwapTotal is missing or implausible.")
    return {MEMORY: totals["MemTotal"], SWAP: totals["SwapTotal"]}


def _hugepages(sysroot: Sysroot, _root_dir: str | None) -> dict[str, int]:
    pools = (re.fullmatch(r"hugepages-([0-9]+)kB", name) for name in sysroot.names(_POOLS))
    return {
        HUGEPAGES + format_binary(kib * KIB): kib * KIB * sysroot.read_number(f"{_POOLS}/{name}/nr_hugepages")
        for kib, name in sorted((int(pool[1]), pool[0]) for pool in pools if pool)
    }


def _storage(sysroot: Sysroot, root_dir: str | None) -> dict[str, int]:
    size = 0 if root_dir is None else sysroot.filesystem_size(root_dir)
    return {STORAGE: size} if size else {}


_PROBES: tuple[Callable[[Sysroot, str | None], dict[str, int]], ...] = (_memory, _hugepages, _storage)


def read_size(sysroot: Sysroot, *, root_dir: str | None = None) -> tuple[IdSet, dict[str, int]]:
    """The online CPUs and every amount. Storage is that of the file system under `root_dir`."""
    online = read_ids(sysroot, f"{CPUS}/online")
    if not online:
        raise HostError(f"{sysroot.path(CPUS)}/online: lists no CPU, which cannot be.")
    size = {CPU: len(online) * 1000}
    for probe in _PROBES:
        size |= probe(sysroot, root_dir)
    return online, size


def read_machine(sysroot: Sysroot, *, root_dir: str | None = None) -> Machine:
    page = sysroot.page_size()
    # The balloon's count and MemTotal are separate files: read until they are of the same moment.
    ballooned = balloon_gauge(sysroot, page_size=page)
    share = ballooned()
    for _ in range(5):
        before = share
        online, size = read_size(sysroot, root_dir=root_dir)
        if (share := ballooned()) == before:
            break
    else:
        share = None  # it is moving, so any fall is taken for its doing
    return Machine(boot=boot_id(sysroot), online=online, size=size, page_size=page, ballooned=share)


def boot_id(sysroot: Sysroot) -> str:
    boot = sysroot.read(BOOT_ID)
    if not boot:
        raise HostError(f"{sysroot.path(BOOT_ID)}: empty, which cannot be.")
    return boot


def numa_nodes(sysroot: Sysroot) -> IdSet:
    return read_ids(sysroot, f"{NODES}/online") if sysroot.exists(f"{NODES}/online") else IdSet()


class MachineReader:
    """The machine, with the file system of a kubelet's root directory as its storage."""

    def __init__(self, sysroot: Sysroot) -> None:
        self._sysroot = sysroot
        self._storage: tuple[KubeletConfig | None, str | None] = (None, None)

    def read(self, config: KubeletConfig) -> Machine:
        return read_machine(self._sysroot, root_dir=self._storage_dir(config))

    def size(self, config: KubeletConfig) -> tuple[IdSet, dict[str, int]]:
        return read_size(self._sysroot, root_dir=self._storage_dir(config))

    def _storage_dir(self, config: KubeletConfig) -> str | None:
        if self._storage[0] is not config:  # the mount table is long, and this runs every second
            self._storage = (
                config,
                config.root_dir if self._sysroot.has_steady_size(config.root_dir) else None,
            )
        return self._storage[1]
