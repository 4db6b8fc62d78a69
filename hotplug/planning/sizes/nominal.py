"""Memory as people and hypervisors count it. MemTotal never quite reaches that nominal size."""

from dataclasses import replace

from hotplug.model.idset import IdSet
from hotplug.model.machine import CPU, MEMORY, Machine
from hotplug.model.quantity import MIB

_STEP = 64 * MIB


def rounded(nominal: int) -> int:
    """Firmware's holes leave the kernel's count just short of a round figure."""
    return -(-nominal // _STEP) * _STEP


def reaches(memory: int, overhead: int | None, nominal: int) -> bool:
    """Whether a MemTotal of `memory` is that of a machine of `nominal` size."""
    if overhead is None:
        return memory >= nominal * 0.92
    return rounded(memory + overhead) >= nominal


def resized(machine: Machine, *, cpus: int | None, memory: int | None, nominal: int | None) -> Machine:
    """The machine at another size. MemTotal moves by as much as the nominal size does."""
    online, size = machine.online, dict(machine.size)
    if cpus is not None:
        spare = IdSet.of(range(cpus + len(online))) - online
        online = IdSet.of([*online, *spare][:cpus])
        size[CPU] = cpus * 1000
    if memory is not None:
        size[MEMORY] = max(size[MEMORY] + memory - (rounded(nominal) if nominal else size[MEMORY]), MIB)
    return replace(machine, online=online, size=size)
