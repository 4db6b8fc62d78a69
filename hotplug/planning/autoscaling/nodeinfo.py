"""One node's room for pods, as a plan fills it and makes it larger."""

from collections import Counter
from math import ceil

from hotplug.model.machine import CPU, MEMORY, PODS
from hotplug.model.quantity import GIB
from hotplug.model.usage import NEAR_EVICTION
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodes import ClusterNode, Machine
from hotplug.planning.autoscaling.pods import HostPort, Pod, PodSpec
from hotplug.planning.autoscaling.policy import NodePolicy
from hotplug.planning.autoscaling.snapshot import Attempt, Demand, Policy
from hotplug.planning.resizing.limits import memory_step

BYTES_PER_MILLICORE = 4 * GIB // 1000
"""To compare two growths, a CPU is worth as much memory as a general-purpose machine has for each."""
MAX_CPUS, CPU_CEILING = "limited by max-cpus", "limited by the machine's ceiling of CPUs"
MAX_MEMORY, MEMORY_CEILING = "limited by max-memory", "limited by the machine's ceiling of memory"
_UNMANAGED, _DEFAULTS = NodePolicy(), Policy()
_LEAVES_WITHIN, _OVERDUE = 35, 5
"""The default grace period, and a little for two clocks. A pod that outstays its own may be stuck."""


class NodeInfo:
    def __init__(self, node: ClusterNode, machine: Machine | None, defaults: Policy = _DEFAULTS) -> None:
        self.name, self.node, self.machine, self.scaling = node.name, node, machine, node.scaling
        self.managed, self.policy = node.policy is not None, node.policy or _UNMANAGED
        self.history, policy, usable = self.scaling.history, self.policy, self.scaling.usable
        self.most_cpus = (policy.cpus.most or 0) if CPU in usable else 0
        self.most_memory = (policy.memory.most or 0) if MEMORY in usable else 0
        """For these two, 0 is a resource that does not move."""
        self.shrink_after = defaults.shrink_after if policy.shrink_after is None else policy.shrink_after
        target = (
            defaults.target_utilization if policy.target_utilization is None else policy.target_utilization
        )
        is_one_way = not self.scaling.movable_memory or (machine and machine.vm.memory.one_way)
        self.target_utilization = max(target, NEAR_EVICTION) if target and is_one_way else target
        self.cpu = self.memory = self.pods = 0
        """What its pods request."""
        self.leaving_cpu = self.leaving_memory = self.leaving_pods = 0
        """How much of that will be free within seconds."""
        self.terminating: list[int] = []
        """The priority of each pod that is."""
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
        self.demands: list[Demand] = []
        self.blocked = ""
        """Why a demand does not get all that it asks for."""
        self.is_short_of_memory = self.is_urgent = False
        """Whether its pods use more than its target, and whether this plan grows it for that."""
        self.cannot_grow = ""
        """Why it does not, if that will last."""
        self.donates_to = ""
        self.yields_to_pool = False
        """It donates for the sake of its pool's limits, and not of its host."""
        self._affordable: tuple[Size, int] | None = None
        """The size, and the number of placed pods, beyond which it needs memory that donors still have."""
        self._kept = 1 - self.scaling.eviction_percent / 100

    def take(self, spec: PodSpec) -> None:
        self.cpu += spec.cpu
        self.memory += spec.memory
        self.pods += 1
        if spec.other_requests:
            self.other.update(spec.other_requests)
        if spec.host_ports:
            self.ports += spec.host_ports

    def note_terminating(self, pod: Pod, now: float) -> None:
        self.terminating.append(pod.spec.priority)
        if -_OVERDUE <= pod.gone_by - now <= _LEAVES_WITHIN:
            self.leaving_cpu += pod.spec.cpu
            self.leaving_memory += pod.spec.memory
            self.leaving_pods += 1

    def count_on_leaving(self, spec: PodSpec) -> None:
        """Before it takes a pod that will run in the room of those that are leaving."""
        cpu, memory = min(spec.cpu, self.leaving_cpu), min(spec.memory, self.leaving_memory)
        pods = min(1, self.leaving_pods)
        self.cpu, self.leaving_cpu = self.cpu - cpu, self.leaving_cpu - cpu
        self.memory, self.leaving_memory = self.memory - memory, self.leaving_memory - memory
        self.pods, self.leaving_pods = self.pods - pods, self.leaving_pods - pods

    def obstacle(self, spec: PodSpec, *, leaving: int = 0) -> str:
        """What keeps the pod out at any size, even once so many pods have left."""
        allocatable, per_core = self.node.allocatable, self.scaling.pods_per_core
        if self.pods - leaving >= (per_core.most if per_core and self.size else allocatable.get(PODS, 0)):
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

    def lacks_for(self, spec: PodSpec) -> tuple[int, int]:
        """Under the kubelet's podsPerCore, a pod may need a CPU only for its place."""
        cpu, memory = self.lacks(spec.cpu, spec.memory)
        if self.scaling.pods_per_core and self.size:
            cpu = max(cpu, (self.cpus_for_pods(self.pods + 1) - self.size.cpus) * 1000)
        return cpu, memory

    def size_with(self, cpu: int, memory: int, *, affordable: int) -> Size | str:
        """The least size that offers so much more, or why there is none.

        It takes more memory than that to spare a DIMM slot, if its host and its pool can afford that.
        """
        if self.skip_reason or not (self.machine and self.size):
            return self.skip_reason
        cpus, total, machine, limits = self.size.cpus, self.size.memory, self.machine, self.machine.limits
        if cause := self.offline_reason(cpus=cpu > 0, memory=memory > 0):
            return cause
        if cpu:
            cpus += ceil(cpu / 1000)
            if cpus > self.most_cpus or (cpus := machine.round_cpus(cpus)) > self.most_cpus:
                return self.cpu_bound
            if cpus > limits.cpus.most:
                return CPU_CEILING
        if memory:
            total += self.bytes_for(memory)
            if total > self.most_memory or (total := machine.round_memory(total)) > self.most_memory:
                return self.memory_bound
            if total > limits.memory.most:
                return MEMORY_CEILING
            if total < (worthwhile := self._worth_a_slot(machine)) <= affordable:
                total = worthwhile
        return Size(cpus, total)

    def offline_reason(self, *, cpus: bool = False, memory: bool = False) -> str:
        """A growth of these resources would bring up parts that somebody has left offline."""
        offline = self.scaling.offline
        is_offline = (cpus and CPU in offline) or (memory and MEMORY in offline)
        return "with parts left offline" if is_offline and not self.attempt else ""

    def cpus_towards(self, count: int, most: int) -> int:
        """The least that the machine can have from `count` on, or else the most that it can up to `most`."""
        assert self.machine
        assert self.size
        counts = map(self.machine.round_cpus, range(min(count, most), self.size.cpus, -1))
        return next((each for each in counts if each <= most), self.size.cpus)

    def memory_towards(self, amount: int, most: int) -> int:
        """As `cpus_towards`."""
        assert self.machine
        assert self.size
        machine, present = self.machine, self.size.memory
        if amount <= present:
            return present
        amount = min(max(amount, self._worth_a_slot(machine)), most)
        steps = range(amount, present, -memory_step(machine.vm, machine.limits.block_size))
        return next((each for each in map(machine.round_memory, steps) if each <= most), present)

    def _worth_a_slot(self, machine: Machine) -> int:
        """Each DIMM takes a slot, so smaller ones than this would put the node's maximum out of reach."""
        present, slots = (self.base or machine.size).memory, self.scaling.free_slots
        if not slots or machine.vm.virtio_mem:
            return 0
        most = min(self.policy.memory.most or 0, machine.limits.memory.most)
        size = machine.round_memory(present + (most - present) // slots)
        return size if size <= most else 0

    def bytes_for(self, allocatable: int) -> int:
        """A percentage for eviction takes its share of every byte that comes or goes."""
        return ceil(allocatable / self._kept)

    def cpus_for(self, millicores: int) -> int:
        """The machine at which the Node offers so much."""
        assert self.size
        return self.size.cpus + ceil((millicores - self.offered_cpu) / 1000)

    def cpus_for_pods(self, count: int) -> int:
        per_core = self.scaling.pods_per_core
        return ceil(count / per_core.count) if per_core else 0

    def memory_for(self, allocatable: int) -> int:
        """As `cpus_for`."""
        assert self.size
        return self.size.memory + self.bytes_for(allocatable - self.offered_memory)

    def memory_for_use(self, allocatable: int) -> int:
        """The same by the daemon's figures. The Node's may lag behind, and would ask for one growth twice."""
        usage = self.scaling.usage
        assert usage
        return usage.total + self.scaling.overhead + self.bytes_for(allocatable - usage.allocatable)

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

    def restart_from(self, size: Size) -> None:
        """Take that as the size that it has or is being given."""
        self.grow(size)
        self.base = size

    def await_host(self) -> None:
        """Whatever it is given from now on must wait for donors."""
        assert self.size
        self._affordable = self._affordable or (self.size, len(self.placed))

    def put_off_unaffordable(self) -> list[Pod]:
        """Go back to the size that its host has room for now. Gives the pods that must wait."""
        if not self._affordable:
            return []
        size, count = self._affordable
        self.grow(size)
        waiting, self.placed = self.placed[count:], self.placed[:count]
        return waiting

    @property
    def cpu_bound(self) -> str:
        """Why it gets no more than `most_cpus`."""
        if self.most_cpus:
            return MAX_CPUS
        return "unable to use more CPUs" if self.policy.cpus.most else "with no maximum of CPUs"

    @property
    def memory_bound(self) -> str:
        if self.most_memory:
            return MAX_MEMORY
        return "unable to use more memory" if self.policy.memory.most else "with no maximum of memory"

    @property
    def awaits_host(self) -> bool:
        return self._affordable is not None

    @property
    def shrinking(self) -> bool:
        return self.counted_on and self.attempt is not None and not self.attempt.grows

    @property
    def grows(self) -> bool:
        return self.size != self.base and not self.donates_to
