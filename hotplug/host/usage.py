"""The few figures that say how near the kubelet is to evicting. They are read often, so each is cheap."""

import re

from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.quantity import KIB

_MEMINFO = re.compile(r"\n(MemTotal|Hugetlb): *([0-9]+) kB")
_STALL = re.compile(r"some avg10=([0-9]+\.?[0-9]*)")


def read_memory_total(sysroot: Sysroot) -> tuple[int, int]:
    """MemTotal, and how much of it is in pools of huge pages."""
    found = dict(_MEMINFO.findall("\n" + sysroot.read("/proc/meminfo")))
    if not int(found.get("MemTotal", 0)):
        raise HostError(f"{sysroot.path('/proc/meminfo')}: MemTotal is missing or implausible.")
    return int(found["MemTotal"]) * KIB, int(found.get("Hugetlb", 0)) * KIB


def read_stall(sysroot: Sysroot) -> float:
    """The percentage of the last 10 s in which some task waited for memory. 0 if the kernel does not say."""
    try:
        found = _STALL.match(sysroot.read_optional("/proc/pressure/memory", word=True) or "")
    except HostError:  # one that is booted with psi=0 may have the file, and refuse to read it
        return 0
    return float(found[1]) if found else 0
