"""The hypervisor of a simulated node. It has the methods of a driver, and answers the `command` driver."""

import json
import sys
from pathlib import Path

from hotplug.model.quantity import parse_whole
from hotplug.model.vm import (
    Guard,
    Listing,
    MachineError,
    MachineRef,
    NodeIdentity,
    Range,
    VirtualMachine,
    VmChange,
    VmDimm,
    VmSize,
    unguarded,
)
from hotplug.sim import checks
from hotplug.sim.description import Description
from hotplug.sim.kernel.machine import Machine
from hotplug.sim.kernel.slots import SLOTS
from hotplug.sim.world import World

CONFIG = ".sysroot/hypervisors.yaml"
_MOST_GROWTH = 16


class Hypervisor:
    def __init__(self, world: World, machine: Machine, description: Description) -> None:
        self._lock, self._machine, self._name = world.lock, machine, description.name
        self._boot_memory = parse_whole(description.memory)
        self.next_start: VmSize | None = None
        """None while it is whatever the machine has."""
        self.host_free_memory: int | None = None
        program = [sys.executable, "-IS", str(Path(__file__).with_name("resizer.py")), str(world.tree.root)]
        listed = {"name": "simulator", "driver": "command", "command": program}
        world.tree.write(CONFIG, json.dumps({"version": 1, "hypervisors": [listed]}))

    @property
    def size(self) -> VmSize:
        machine = self._machine
        with self._lock:
            return VmSize(
                cpus=len(machine.cpus.numa), memory_bytes=len(machine.memory.numa) * machine.memory.block_size
            )

    def list_machines(self) -> Listing:
        return Listing(machines=(self._describe(),))

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        return [self._describe()] if node.system_uuid == self._machine.uuid else []

    def read(self, machine: MachineRef) -> VirtualMachine:
        return self._describe()

    def resize(
        self, vm: VirtualMachine, change: VmChange, *, timeout: float = 0, guard: Guard = unguarded
    ) -> None:
        machine = self._machine
        with self._lock:
            machine.sync()
            if not change.is_due(self._name, self.size):
                return
            guard()
            if (more := change.size.cpus - self.size.cpus) > 0:
                machine.plug_cpus(more)
            elif more:
                machine.unplug_cpus(-more)
            for slot, blocks in machine.slots.dimms.items():
                if slot in change.slots:
                    machine.unplug_memory(blocks)
            if (more := change.size.memory_bytes - self.size.memory_bytes) > 0:
                machine.plug_memory(more)
            elif more:
                count, plugged = -more // machine.memory.block_size, self._virtio_blocks()
                if count > len(plugged):
                    raise MachineError("those DIMMs do not make that size.")
                machine.unplug_memory(plugged[-count:])

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        self.next_start = size

    def close(self) -> None:
        pass

    def get(self, system_uuid: str) -> dict[str, int] | None:
        if system_uuid != self._machine.uuid:
            return None
        vm = self._describe()
        return {
            "cpus": vm.size.cpus,
            "memory_bytes": vm.size.memory_bytes,
            "min_cpus": vm.cpus.least,
            "min_memory_bytes": vm.memory.least,
            "max_cpus": vm.cpus.most,
            "max_memory_bytes": vm.memory.most,
            "memory_step_bytes": self._machine.memory.block_size,
        }

    def set(self, size: VmSize, expected: VmSize) -> None:
        """The `command` driver names no DIMMs, so memory leaves from the top, block by block."""
        with self._lock:
            if not VmChange(expected=expected, size=size).is_due(self._name, self.size):
                return
            if (less := self.size.memory_bytes - size.memory_bytes) > 0:
                self._machine.unplug_memory(less)
            self.resize(self._describe(), VmChange(expected=self.size, size=size))

    def _virtio_blocks(self) -> list[int]:
        machine = self._machine
        in_dimms = {block for blocks in machine.slots.dimms.values() for block in blocks}
        first = self._boot_memory // machine.memory.block_size
        return sorted(block for block in machine.memory.numa if block >= first and block not in in_dimms)

    def _describe(self) -> VirtualMachine:
        machine, block = self._machine, self._machine.memory.block_size
        with self._lock:
            size, dimms = self.size, machine.slots.dimms
            most = min(self._boot_memory * _MOST_GROWTH, checks.MAX_BLOCKS * block)
            return VirtualMachine(
                id=machine.uuid,
                name=self._name,
                uuid=machine.uuid,
                size=size,
                next_start=self.next_start or size,
                cpus=Range(least=1, most=machine.cpus.possible, why_no_more="Raise maxCpus."),
                memory=Range(
                    least=min(self._boot_memory, size.memory_bytes),
                    most=max(size.memory_bytes, most if len(dimms) < SLOTS else 0),
                    steps=((0, block),),
                    why_no_less="It booted with that.",
                    why_no_more="Describe a larger node.",
                ),
                removal="any",
                dimms=tuple(VmDimm(slot=slot, size_bytes=len(dimms[slot]) * block) for slot in sorted(dimms)),
                virtio_mem=len(self._virtio_blocks()) * block,
                host="simulator",
                host_free_memory=self.host_free_memory,
            )
