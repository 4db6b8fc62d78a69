"""Memory as people and hypervisors count it. MemTotal never quite reaches that nominal size."""

from dataclasses import dataclass, replace

from hotplug.model.idset import IdSet
from hotplug.model.machine import CPU, MEMORY, Machine, ResourceList
from hotplug.model.quantity import MIB, Amount
from hotplug.model.resources import describe
from hotplug.model.text import human_bytes

_STEP = 64 * MIB
_MOST_CPUS, _MOST_MEMORY = 65536, 1 << 61


def rounded(nominal: int) -> int:
    """Firmware's holes leave the kernel's count just short of a round figure."""
    return -(-nominal // _STEP) * _STEP


def reaches(memory: int, overhead: int | None, nominal: int) -> bool:
    """Whether a MemTotal of `memory` is that of a machine of `nominal` size."""
    if overhead is None:
        return memory >= nominal * 0.92
    return rounded(memory + overhead) >= nominal


@dataclass(frozen=True, slots=True)
class WhatIf:
    """A supposed resize, between two nominal sizes."""

    before: ResourceList
    after: ResourceList

    def applied_to(self, machine: Machine) -> Machine:
        """MemTotal moves by as much as the nominal size does."""
        cpus = self.after[CPU] // 1000
        spare = IdSet.of(range(cpus + len(machine.online))) - machine.online
        memory = max(machine.size[MEMORY] + self.after[MEMORY] - self.before[MEMORY], MIB)
        return replace(
            machine,
            online=IdSet.of([*machine.online, *spare][:cpus]),
            size={**machine.size, CPU: self.after[CPU], MEMORY: memory},
        )

    def __str__(self) -> str:
        sizes = (self.before, self.after)
        return " to ".join(" and ".join(describe(name, size[name]) for name in size) for size in sizes)


def what_if(machine: Machine, nominal: int | None, *, cpus: Amount | None, memory: Amount | None) -> WhatIf:
    """Raises ValueError, with the cure, if no machine could have that size."""
    has_cpus, has_memory = len(machine.online), rounded(nominal) if nominal else machine.size[MEMORY]
    new_cpus = cpus.starting_from(has_cpus) if cpus else has_cpus
    new_memory = memory.starting_from(has_memory) if memory else has_memory
    if not 1 <= new_cpus <= _MOST_CPUS:
        raise ValueError(f"--cpus: the machine has {has_cpus}. Give a change that leaves 1 to {_MOST_CPUS}.")
    if not MIB <= new_memory < _MOST_MEMORY:
        raise ValueError(f"--memory: the machine has {human_bytes(has_memory)}. Give a smaller change.")
    return WhatIf({CPU: has_cpus * 1000, MEMORY: has_memory}, {CPU: new_cpus * 1000, MEMORY: new_memory})
