"""sys/devices/system/cpu."""

from collections.abc import Iterable

from hotplug.model.idset import IdSet
from hotplug.sim.tree import Tree

CPUS = "sys/devices/system/cpu"
NODES = "sys/devices/system/node"


class Cpus:
    def __init__(self, tree: Tree, possible: int) -> None:
        self._tree = tree
        self.possible = possible
        self.numa: dict[int, int] = {}
        """The NUMA node of each CPU that is present."""
        self.online: set[int] = set()
        tree.write(f"{CPUS}/possible", IdSet.of(range(possible)))
        tree.write(f"{CPUS}/smt/control", "notsupported")

    def add(self, cpu: int, numa: int) -> None:
        self.numa[cpu] = numa
        self._tree.add(f"{CPUS}/cpu{cpu}", {"online": 0} if cpu else {})  # cpu0 cannot go, as on x86.
        self._tree.link(f"{CPUS}/cpu{cpu}/node{numa}", f"../../node/node{numa}")
        self._tree.link(f"{NODES}/node{numa}/cpu{cpu}", f"../../cpu/cpu{cpu}")

    def remove(self, cpu: int) -> None:
        self._tree.remove(f"{NODES}/node{self.numa.pop(cpu)}/cpu{cpu}")
        self._tree.remove(f"{CPUS}/cpu{cpu}")

    def switch(self, cpus: Iterable[int], online: bool, *, written: bool = False) -> list[int]:
        """Returns those that changed. `written`: their `online` files already say so."""
        changed = [cpu for cpu in cpus if (cpu in self.online) != online]
        for cpu in changed:
            if online:
                self.online.add(cpu)
                topology = {"core_id": cpu, "physical_package_id": self.numa[cpu]}
                self._tree.add(f"{CPUS}/cpu{cpu}/topology", topology | {"thread_siblings_list": cpu})
            else:
                self.online.remove(cpu)
        self.publish()
        for cpu in changed:
            if not online:
                self._tree.remove(f"{CPUS}/cpu{cpu}/topology")
            if cpu and not written:
                self._tree.write(f"{CPUS}/cpu{cpu}/online", int(online))
        return changed

    def publish(self) -> None:
        online = IdSet.of(self.online)
        self._tree.write(f"{CPUS}/present", IdSet.of(self.numa))
        self._tree.write(f"{CPUS}/offline", IdSet((1 << self.possible) - 1) - online)
        self._tree.write(f"{CPUS}/online", online)
