"""One node's room for pods, as a plan fills it and makes it larger."""

from collections import Counter
from math import ceil

from hotplug.model.machine import CPU, MEMORY, PODS
from hotplug.model.quantity import GIB
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodes import ClusterNode, Machine, Scaling
from hotplug.planning.autoscaling.pods import HostPort, Pod, PodSpec
from hotplug.planning.autoscaling.snapshot import Attempt
from hotplug.planning.resizing.limits import round_cpus, round_memory

BYTES_PER_MILLICORE = 4 * GIB // 1000
"""To compare two growths, a CPU is worth as much memory as a general-purpose machine has for each."""
_UNMANAGED = Scaling()


class NodeInfo:
    def __init__(self, node: ClusterNode, machine: Machine | None) -> None:
        self.name, self.node, self.machine = node.name, node, machine
        self.managed, self.scaling = node.scaling is not None, node.scaling or _UNMANAGED
        self.history = self.scaling.history
        self.cpu = self.memory = self.pods = 0
        """What its pods request."""
        self.other: Counter[str] = Counter()
        self.ports: list[HostPort] = []
        self.size = self.base = machine.size if machine else None
        """The size that the plan gives it, and the one that it has or is being given already."""
        self.offered_cpu, self.offered_memory = node.allocatable.get(CPU, 0), node.allocatable.get(MEMORY, 0)
        """At `size`."""
        self.skip_reason = ""
        """Why it cannot be resized now."""
        self.attempt: Attempt | None = None
        """The resize that is under way, or that has been left unfinished."""
        self.counted_on = False
        """Whether that resize can be expected to end soon."""
        self.placed: list[Pod] = []
        """The pods that this plan has found room for here."""
        self.awaited = False
        """A pod that it has grown for is still waiting."""
        self._kept = 1 - self.scaling.eviction_percent / 100

    def take(self, spec: PodSpec) -> None:
        self.cpu += spec.cpu
        self.memory += spec.memory
        self.pods += 1
        if spec.other_requests:
            self.other.update(spec.other_requests)
        if spec.host_ports:
            self.ports += spec.host_ports

    def obstacle(self, spec: PodSpec) -> str:
        """What keeps the pod out at any size."""
        allocatable = self.node.allocatable
        if self.pods >= allocatable.get(PODS, 0):
            return "at the pod limit"
        for name, count in spec.other_requests.items():
            if self.other[name] + count > allocatable.get(name, 0):
                return f"short of {name}"
        if spec.host_ports and any(new.clashes_with(old) for new in spec.host_ports for old in self.ports):
            return "using its host port"
        return ""

    def lacks(self, cpu: int, memory: int) -> tuple[int, int]:
        """As for the scheduler, a pod that requests none of a resource is never short of it."""
        return (
            max(0, self.cpu + cpu - self.offered_cpu) if cpu else 0,
            max(0, self.memory + memory - self.offered_memory) if memory else 0,
        )

    def size_with(self, cpu: int, memory: int) -> Size | str:
        """The least size that offers so much more, or why there is none."""
        if self.skip_reason or not (self.machine and self.size):
            return self.skip_reason
        cpus, total, vm, limits = self.size.cpus, self.size.memory, self.machine.vm, self.machine.limits
        if not self.attempt and any(
            more and each in self.scaling.offline for each, more in ((CPU, cpu), (MEMORY, memory))
        ):
            return "with parts left offline"
        if cpu:
            cpus, most = cpus + ceil(cpu / 1000), self.scaling.cpus.most or 0
            if cpus > most or (cpus := round_cpus(cpus, vm)) > most:
                return "limited by max-cpus"
            if cpus > limits.cpus.most:
                return "limited by the machine's ceiling of CPUs"
        if memory:
            total, most = total + self.bytes_for(memory), self.scaling.memory.most or 0
            if total > most or (total := round_memory(total, vm, limits.block_size)) > most:
                return "limited by max-memory"
            if total > limits.memory.most:
                return "limited by the machine's ceiling of memory"
            total = max(total, self._worth_a_slot(self.machine, min(most, limits.memory.most)))
        return Size(cpus, total)

    def _worth_a_slot(self, machine: Machine, most: int) -> int:
        """Each DIMM takes a slot, so smaller ones than this would put the node's maximum out of reach."""
        present, slots = (self.base or machine.size).memory, self.scaling.free_slots
        if not slots or machine.vm.virtio_mem:
            return 0
        size = round_memory(present + (most - present) // slots, machine.vm, machine.limits.block_size)
        return size if size <= most else 0

    def bytes_for(self, allocatable: int) -> int:
        """A percentage for eviction takes its share of every byte that comes or goes."""
        return ceil(allocatable / self._kept)

    def offered_at(self, size: Size) -> tuple[int, int]:
        assert self.size
        cpu, memory = self.gain(self.size, size)
        return self.offered_cpu + cpu, self.offered_memory + memory

    def gain(self, start: Size, to: Size) -> tuple[int, int]:
        """How much more the Node offers at the second size than at the first."""
        return (to.cpus - start.cpus) * 1000, int((to.memory - start.memory) * self._kept)

    def cost(self, size: Size) -> int:
        assert self.size
        return (size.cpus - self.size.cpus) * 1000 * BYTES_PER_MILLICORE + size.memory - self.size.memory

    def grow(self, size: Size) -> None:
        self.offered_cpu, self.offered_memory = self.offered_at(size)
        self.size = size

    @property
    def shrinking(self) -> bool:
        return self.counted_on and self.attempt is not None and not self.attempt.grows

    @property
    def grows(self) -> bool:
        return self.size != self.base
