"""The kubepods cgroup, and the pods' use of memory beneath it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from hotplug.host.probes import read_ids
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.host.systemd import Property, Systemd
from hotplug.model.errors import HotplugError
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import Kubepods, MemoryUse
from hotplug.model.pod import Pod

MOUNT = "/sys/fs/cgroup"
_NUMERIC_PROPERTIES = {
    "memory.max": "MemoryMax",
    "memory.high": "MemoryHigh",
    "memory.swap.max": "MemorySwapMax",
    "cpu.weight": "CPUWeight",
}
_USE_FIELDS = re.compile(r"\n(anon|file|active_file|inactive_file|slab_reclaimable) ([0-9]+)")
_POD_CGROUP = re.compile(r"(^|-)pod[0-9a-f]")
_INFINITY = (1 << 64) - 1


class UnsupportedError(HotplugError):
    pass


def require_v2(sysroot: Sysroot) -> None:
    if sysroot.exists(f"{MOUNT}/cgroup.controllers"):
        return
    found = "this machine uses cgroup v1, which is unsupported" if sysroot.names(MOUNT) else "not mounted"
    raise UnsupportedError(
        f"{sysroot.path(MOUNT)}: {found}, so nothing was changed.",
        cure="Boot with systemd.unified_cgroup_hierarchy=1 for cgroup v2.",
    )


def read_limit(sysroot: Sysroot, name: str) -> int | None:
    """None is `max`."""
    return None if sysroot.read(name) == "max" else sysroot.read_number(name)


def _read_stat(sysroot: Sysroot, path: str) -> Counter[str]:
    text = sysroot.read_optional(f"{path}/memory.stat") or ""
    return Counter({name: int(count) for name, count in _USE_FIELDS.findall("\n" + text)})


def machine_use(sysroot: Sysroot) -> MemoryUse:
    """As the kubelet counts it for the root, which has no memory.current: without the kernel's own."""
    stat = _read_stat(sysroot, MOUNT)
    return MemoryUse(max(0, stat["anon"] + stat["file"] - stat["inactive_file"]), stat["active_file"])


class KubepodsGroup:
    def __init__(self, sysroot: Sysroot, *, driver: str, root: str) -> None:
        self._sysroot = sysroot
        self.driver = driver
        self._names = [*(part for part in root.split("/") if part), "kubepods"]
        self.path = self._path()

    @classmethod
    def find(cls, sysroot: Sysroot, config: KubeletConfig) -> "KubepodsGroup | None":
        """By what exists, since the runtime can overrule the kubelet's configured driver."""
        groups = [cls(sysroot, driver=driver, root=config.cgroup_root) for driver in ("systemd", "cgroupfs")]
        groups = [group for group in groups if sysroot.exists(group.path)]
        if len(groups) > 1:  # the driver was switched without a reboot
            groups.sort(key=lambda group: (not group._populated(), group.driver != config.cgroup_driver))
        return groups[0] if groups else None

    def _populated(self) -> bool:
        return "populated 1" in (self._sysroot.read_optional(f"{self.path}/cgroup.events") or "")

    def _path(self, *below: str) -> str:
        names = [*self._names, *below]
        if self.driver == "systemd":
            names = [name.removesuffix(".slice").replace("-", "_") for name in names]
            names = ["-".join(names[: depth + 1]) + ".slice" for depth in range(len(names))]
        return "/".join([MOUNT, *names])

    def read(self) -> Kubepods:
        cpuset = f"{self.path}/cpuset.cpus"
        working_set, inactive_file = self._memory(self.path)
        return Kubepods(
            memory_max=read_limit(self._sysroot, f"{self.path}/memory.max"),
            cpu_weight=self._sysroot.read_number(f"{self.path}/cpu.weight"),
            cpus=read_ids(self._sysroot, cpuset) if self._sysroot.exists(cpuset) else IdSet(),
            working_set=working_set,
            inactive_file=inactive_file,
        )

    def _memory(self, path: str) -> tuple[int, int]:
        """The working set, and the inactive page cache."""
        stat = "\n" + self._sysroot.read(f"{path}/memory.stat")
        found = re.search(r"\ninactive_file ([0-9]+)$", stat, re.M)
        inactive = int(found[1]) if found else 0
        return max(0, self._sysroot.read_number(f"{path}/memory.current") - inactive), inactive

    def usage(self, pods: Iterable[Pod]) -> dict[str, int]:
        """Each running pod's working set, by UID."""
        used = {}
        for pod in pods:
            path = self._path(*([] if pod.qos == "Guaranteed" else [pod.qos.lower()]), f"pod{pod.uid}")
            try:
                used[pod.uid], _ = self._memory(path)
            except HostError:
                if self._sysroot.exists(f"{path}/memory.current"):
                    raise
        return used

    def use(self) -> MemoryUse:
        return self._use(self.path)

    def limited_pods(self) -> dict[str, tuple[MemoryUse, int]]:
        """The use and the limit of each pod that has one, by the name of its cgroup."""
        found = {}
        for parent in (self.path, self._path("burstable")):
            for name in filter(_POD_CGROUP.search, self._sysroot.names(parent)):
                with suppress(HostError):  # it has just ended
                    if limit := read_limit(self._sysroot, f"{parent}/{name}/memory.max"):
                        found[name] = self._use(f"{parent}/{name}"), limit
        return found

    def _use(self, path: str) -> MemoryUse:
        stat = _read_stat(self._sysroot, path)
        working_set = max(0, self._sysroot.read_number(f"{path}/memory.current") - stat["inactive_file"])
        return MemoryUse(working_set, stat["active_file"] + stat["slab_reclaimable"])

    def write(self, values: Mapping[str, str], systemd: Systemd) -> None:
        """Set cgroup files, and read them back."""
        page_size = self._sysroot.page_size()
        if self.driver == "systemd":
            # The unit first, or systemd would undo the file at its next reload. The file too, as systemd
            # answers before it has written it.
            set_unit_limits(systemd, self.path, values)
        for name, value in values.items():
            self._sysroot.write(f"{self.path}/{name}", value)
            found = self._sysroot.read(f"{self.path}/{name}")
            rounded = str(int(value) // page_size * page_size) if name == "memory.max" else value
            if found not in (value, rounded):
                raise HostError(
                    f"{self._sysroot.path(self.path)}/{name}: wrote {value} but read back {found}."
                )


def set_unit_limits(systemd: Systemd, cgroup: str, values: Mapping[str, str]) -> None:
    """Give the unit that owns this cgroup the values of these files, until the next boot."""
    properties = [_property(name, value) for name, value in values.items()]
    systemd.call("SetUnitProperties", "sba(sv)", (cgroup.rpartition("/")[2], True, properties))


def _property(name: str, value: str) -> Property:
    if name == "cpuset.cpus":
        mask = IdSet.parse(value).mask
        return "AllowedCPUs", ("ay", mask.to_bytes((mask.bit_length() + 7) // 8, "little"))
    return _NUMERIC_PROPERTIES[name], ("t", _INFINITY if value == "max" else int(value))
