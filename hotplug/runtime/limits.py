"""A container's limits in its cgroup, and how much of them it has used."""

from collections.abc import Collection, Mapping

from hotplug.host.sysroot import Sysroot
from hotplug.model.changes import limit_value
from hotplug.model.pod import MEMORY_HIGH, SWAP_MAX
from hotplug.runtime.cgroup import CRUN_LEVEL

_PEAKS = {SWAP_MAX: "memory.swap.peak", MEMORY_HIGH: "memory.peak"}
_SIGNS_OF_SWAPPING = ("pgsteal", "workingset_refault_anon")


def read_limits(sysroot: Sysroot, cgroup: str, names: Collection[str]) -> dict[str, int | None]:
    """None is `max`. A file that the kernel lacks is left out."""
    limits = _read_files(sysroot, cgroup, names)
    if SWAP_MAX in limits and (cap := _scope_limit(sysroot, cgroup, SWAP_MAX)) is not None:
        inner = limits[SWAP_MAX]
        limits[SWAP_MAX] = cap if inner is None else min(cap, inner)
    return limits


def write_limits(sysroot: Sysroot, cgroup: str, limits: Mapping[str, int | None]) -> None:
    for name, limit in limits.items():
        if _scope_limit(sysroot, cgroup, name) is not None:
            sysroot.write(f"{cgroup.removesuffix(CRUN_LEVEL)}/{name}", str(limit_value(limit)))
        sysroot.write(f"{cgroup}/{name}", str(limit_value(limit)))


def read_peak(sysroot: Sysroot, cgroup: str, limit: str) -> int | None:
    """The most that the container has ever used of what this file limits. None if that cannot be told."""
    if text := sysroot.read_optional(f"{cgroup}/{_PEAKS[limit]}", word=True):
        return int(text)
    # Linux keeps the peak of swap only from 6.5. Before that, the counters can prove that it was zero.
    return 0 if limit == SWAP_MAX and _never_swapped(sysroot, cgroup) else None


def swap_used(sysroot: Sysroot, cgroup: str) -> int:
    return int(sysroot.read_optional(f"{cgroup}/memory.swap.current", word=True) or 0)


def _never_swapped(sysroot: Sysroot, cgroup: str) -> bool:
    """The kernel swaps a page out only by reclaiming it, and counts every page that it has reclaimed."""
    lines = (sysroot.read_optional(f"{cgroup}/memory.stat") or "").splitlines()
    counters = dict(line.partition(" ")[::2] for line in lines)
    if "pgsteal" not in counters or swap_used(sysroot, cgroup):
        return False
    return all(counters.get(name, "0") == "0" for name in _SIGNS_OF_SWAPPING)


def _scope_limit(sysroot: Sysroot, cgroup: str, name: str) -> int | None:
    """Under crun the scope above the container binds too. None if it has no such limit of its own."""
    if not cgroup.endswith(CRUN_LEVEL):
        return None
    scope = _read_files(sysroot, cgroup.removesuffix(CRUN_LEVEL), (name, "memory.max"))
    # Where its swap limit is the memory limit, a new container would have that as well.
    if name == SWAP_MAX and scope.get(name) == scope.get("memory.max"):
        return None
    return scope.get(name)


def _read_files(sysroot: Sysroot, cgroup: str, names: Collection[str]) -> dict[str, int | None]:
    limits: dict[str, int | None] = {}
    for name in names:
        if text := sysroot.read_optional(f"{cgroup}/{name}", word=True):
            limits[name] = None if text == "max" else int(text)
    return limits
