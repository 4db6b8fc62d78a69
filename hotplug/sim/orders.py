"""What `hotplug sim` can ask of a running node. Most answer with the line to print."""

import msgspec

from hotplug.model.errors import InputError
from hotplug.model.idset import IdSet
from hotplug.model.text import counted, human_bytes, some
from hotplug.model.vm import VmSize
from hotplug.sim import checks
from hotplug.sim.description import Device, Pod
from hotplug.sim.faults import FAULTS
from hotplug.sim.node import SimNode
from hotplug.sim.summary import Summary, summarise


class Order(msgspec.Struct, frozen=True, tag=True):
    def carry_out(self, node: SimNode) -> object:
        raise NotImplementedError


class Plug(Order, frozen=True):
    cpus: int = 0
    memory: str = ""
    numa: int = 0
    online: bool | None = None

    def carry_out(self, node: SimNode) -> str:
        machine = node.machine
        machine.check_plug(self.cpus, self.memory)
        cpus = machine.plug_cpus(self.cpus, numa=self.numa, online=self.online) if self.cpus else []
        blocks = machine.plug_memory(self.memory, numa=self.numa, online=self.online) if self.memory else []
        return f"Plugged {_parts(cpus, blocks)}. {_size(node)}"


class Unplug(Order, frozen=True):
    cpus: int = 0
    memory: str = ""

    def carry_out(self, node: SimNode) -> str:
        machine = node.machine
        machine.check_unplug(self.cpus, self.memory)
        cpus = machine.unplug_cpus(self.cpus) if self.cpus else []
        blocks = machine.unplug_memory(self.memory) if self.memory else []
        return f"Unplugged {_parts(cpus, blocks)}. {_size(node)}"


class MachineGet(Order, frozen=True):
    system_uuid: str

    def carry_out(self, node: SimNode) -> dict[str, int] | None:
        return node.hypervisor.get(self.system_uuid)


class MachineSet(Order, frozen=True):
    cpus: int
    memory_bytes: int
    expected_cpus: int
    expected_memory_bytes: int

    def carry_out(self, node: SimNode) -> None:
        node.hypervisor.set(
            VmSize(cpus=self.cpus, memory_bytes=self.memory_bytes),
            VmSize(cpus=self.expected_cpus, memory_bytes=self.expected_memory_bytes),
        )


class Set(Order, frozen=True):
    balloon: int | None = None
    swap: int | None = None
    disk: int | None = None
    hugepages: dict[str, int] = {}

    def carry_out(self, node: SimNode) -> str:
        machine = node.machine
        try:
            checks.hugepages(self.hugepages, machine.memory.total)
        except ValueError as error:
            raise InputError(f"{str(error).rstrip('.')}.") from None
        if self.balloon is not None:
            machine.set_balloon(self.balloon)
        if self.swap is not None:
            machine.set_swap(self.swap)
        if self.disk is not None:
            machine.set_disk(self.disk)
        for size, count in self.hugepages.items():
            machine.set_hugepages(size, count)
        return f"Done, with no event. {_size(node)}"


class AddPod(Order, frozen=True):
    pod: Pod

    def carry_out(self, node: SimNode) -> str:
        node.pods.add(self.pod)
        pods = [node.pods.get(f"{self.pod.namespace}/{name}") for name in self.pod.names]
        if len(pods) == 1:
            return f"Pod {pods[0].key} is {pods[0].phase}."
        return f"Added {counted(len(pods), 'pod')}: {sum(pod.phase == 'Running' for pod in pods)} Running."


class DeletePod(Order, frozen=True):
    name: str

    def carry_out(self, node: SimNode) -> str:
        node.pods.delete(self.name)
        return f"Deleted pod {self.name}."


class PlugDevice(Order, frozen=True):
    device: Device

    def carry_out(self, node: SimNode) -> str:
        names = node.devices.plug(self.device)
        return f"Plugged {some([f'/dev/{name}' for name in names])}."


class UnplugDevice(Order, frozen=True):
    name: str

    def carry_out(self, node: SimNode) -> str:
        node.devices.unplug(self.name)
        return f"Unplugged /dev/{self.name}."


class Inject(Order, frozen=True):
    fault: str
    amount: int | None = None

    def carry_out(self, node: SimNode) -> str:
        node.inject(self.fault, self.amount)
        return f"{FAULTS[self.fault].effect}. `hotplug sim heal` ends every fault."


class Heal(Order, frozen=True):
    def carry_out(self, node: SimNode) -> str:
        node.heal()
        return "Every fault has ended."


class Reboot(Order, frozen=True):
    def carry_out(self, node: SimNode) -> str:
        node.reboot()
        return f"Rebooted. {_size(node)}"


class Show(Order, frozen=True):
    def carry_out(self, node: SimNode) -> Summary:
        return summarise(node)


class Stop(Order, frozen=True):
    def carry_out(self, node: SimNode) -> str:
        return f"Stopping the simulated node in {node.sysroot}."


AnyOrder = (
    Plug
    | Unplug
    | MachineGet
    | MachineSet
    | Set
    | AddPod
    | DeletePod
    | PlugDevice
    | UnplugDevice
    | Inject
    | Heal
    | Reboot
    | Show
    | Stop
)


def _parts(cpus: list[int], blocks: list[int]) -> str:
    named = (("CPU", cpus), ("memory block", blocks))
    return " and ".join(f"{noun}{'s' * (len(ids) > 1)} {IdSet.of(ids)}" for noun, ids in named if ids)


def _size(node: SimNode) -> str:
    cpus, memory = len(node.machine.cpus.online), node.machine.memory.total
    return f"Online: {counted(cpus, 'CPU')}, {human_bytes(memory)}."
