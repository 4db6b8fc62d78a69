"""sys/fs/cgroup: the names of the pods' cgroups, and kubepods' own files."""

from dataclasses import dataclass

from hotplug.model.idset import IdSet
from hotplug.sim.description import KubeletSettings
from hotplug.sim.kernel.machine import Machine
from hotplug.sim.kernel.watcher import Watcher, read_settled
from hotplug.sim.world import World

CGROUPS = "sys/fs/cgroup"
_CONTROLLERS = "cpuset cpu io memory hugetlb pids"
_UNLIMITED = {"memory.max": "max", "cpu.weight": "100", "cpuset.cpus": ""}


@dataclass(frozen=True, slots=True)
class Kubepods:
    memory_max: int | None
    """In whole pages, as the kernel keeps it. None is no limit."""
    cpu_weight: int
    cpus: IdSet


class Cgroups:
    def __init__(self, world: World, watcher: Watcher, machine: Machine, settings: KubeletSettings) -> None:
        self._world, self._tree, self._machine = world, world.tree, machine
        self.systemd = settings.cgroup_driver == "systemd"
        self._top = (*filter(None, settings.cgroup_root.split("/")), "kubepods")
        self.kubepods = f"{CGROUPS}/{self.name()}"
        self._values = dict(_UNLIMITED)
        self.used = self._inactive = self._active = self._system = 0
        self._tree.write(f"{CGROUPS}/cgroup.controllers", _CONTROLLERS)
        self._tree.write("proc/pressure/memory", _pressure(0))
        self.set_system_use(0)
        self._tree.write(f"{CGROUPS}/system.slice/memory.swap.max", "max")
        others = {"cgroup.controllers": _CONTROLLERS, "cgroup.events": "populated 1\nfrozen 0"}
        others |= {"cgroup.procs": "", "cpuset.mems": "", "memory.swap.max": "max"}
        self._tree.add(self.kubepods, _UNLIMITED | others | usage_files(0, 0))
        watcher.watch(self.kubepods, self._written)
        machine.on_cpus = self._publish_effective
        self._publish_effective()

    def name(self, *below: str) -> str:
        """The path of kubepods, or of a cgroup below it, from the root of the hierarchy."""
        parts = [*self._top, *below]
        if not self.systemd:
            return "/".join(parts)
        parts = [part.replace("-", "_") for part in parts]
        return "/".join("-".join(parts[: depth + 1]) + ".slice" for depth in range(len(parts)))

    @property
    def working_set(self) -> int:
        return self.used - self._inactive

    def charge(self, used: int, inactive: int, active: int = 0) -> None:
        self.used += used
        self._inactive += inactive
        self._active += active
        for name, text in usage_files(self.used, self._inactive, self._active).items():
            self._tree.write(f"{self.kubepods}/{name}", text)
        self.set_system_use(self._system)

    def set_system_use(self, used: int) -> None:
        """What the processes outside kubepods use. The root has a memory.stat, and no memory.current."""
        self._system = used
        stat = usage_files(self.used + used, self._inactive, self._active)["memory.stat"]
        self._tree.write(f"{CGROUPS}/memory.stat", stat)

    def set_stall(self, percent: float) -> None:
        self._tree.write("proc/pressure/memory", _pressure(percent))

    def set(self, name: str, value: object) -> None:
        if name == "memory.max" and isinstance(value, int):
            value = self._machine.memory.whole_pages(value)
        self._values[name] = str(value)
        self._tree.write(f"{self.kubepods}/{name}", value)
        self._publish_effective()

    def read(self) -> Kubepods:
        for name, value in self._values.items():
            path = f"{self.kubepods}/{name}"
            text = read_settled(self._world, path) if value else self._tree.read(path)
            if text != value:
                self._written(name, text)
        limit = self._values["memory.max"]
        return Kubepods(
            None if limit == "max" else self._machine.memory.whole_pages(int(limit)),
            int(self._values["cpu.weight"]),
            IdSet.parse(self._values["cpuset.cpus"]),
        )

    def _written(self, name: str, text: str) -> None:
        if name not in self._values:
            return
        if _acceptable(name, text):
            self._values[name] = text
            self._publish_effective()
        else:  # The kernel would have kept the old value.
            self._tree.write(f"{self.kubepods}/{name}", self._values[name])

    def _publish_effective(self) -> None:
        online = IdSet.of(self._machine.cpus.online)
        effective = IdSet.parse(self._values["cpuset.cpus"]) & online
        self._tree.write(f"{CGROUPS}/cpuset.cpus.effective", online)
        self._tree.write(f"{self.kubepods}/cpuset.cpus.effective", effective or online)


def usage_files(used: int, inactive: int, active: int = 0) -> dict[str, str]:
    cache = inactive + active
    return {
        "memory.current": str(used),
        "memory.stat": f"anon {used - cache}\nfile {cache}\nactive_file {active}\ninactive_file {inactive}",
    }


def _pressure(percent: float) -> str:
    return "\n".join(
        f"{kind} avg10={percent:.2f} avg60=0.00 avg300=0.00 total=0" for kind in ("some", "full")
    )


def _acceptable(name: str, text: str) -> bool:
    if name == "memory.max":
        return text == "max" or text.isdecimal()
    if name == "cpu.weight":
        return text.isdecimal() and 1 <= int(text) <= 10_000
    try:
        return bool(IdSet.parse(text))
    except ValueError:
        return False
