"""What `hotplug sim` can ask of a running node. Most answer with the line to print."""

from typing import ClassVar

import msgspec
from msgspec import structs

from hotplug.model.documents import nearest
from hotplug.model.errors import InputError
from hotplug.model.idset import IdSet
from hotplug.model.text import counted, human_bytes, some
from hotplug.model.vm import VmSize
from hotplug.sim import checks
from hotplug.sim.description import Device, Pod
from hotplug.sim.faults import FAULTS
from hotplug.sim.node import SimNode
from hotplug.sim.summary import ClusterSummary, Summary, summarise, summarise_cluster


class Order(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    node: str = ""
    """Which of a cluster's."""
    for_cluster: ClassVar[bool] = False
    """Whether it needs none to be named."""

    def node_among(self, members: list[SimNode]) -> SimNode:
        names = [each.description.name for each in members]
        if self.node in names:
            return members[names.index(self.node)]
        if self.node:
            raise InputError(f'--node: there is no node "{self.node[:64]}". {nearest(self.node, names)}')
        if len(members) > 1 and not self.for_cluster:
            raise InputError(f"there are several nodes: {some(names)}. Choose one with --node.")
        return members[0]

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


class _ToHypervisor(Order, frozen=True):
    system_uuid: str

    def node_among(self, members: list[SimNode]) -> SimNode:
        return next((each for each in members if each.machine.uuid == self.system_uuid), members[0])


class MachineGet(_ToHypervisor, frozen=True):
    def carry_out(self, node: SimNode) -> dict[str, object] | None:
        found = node.hypervisor.get(self.system_uuid)
        return (
            {**found, "host": "simulator", "host_free_memory_bytes": node.host_free_memory} if found else None
        )


class MachineSet(_ToHypervisor, frozen=True):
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
    for_cluster = True

    def carry_out(self, node: SimNode) -> str:
        pinned = {"kubernetes.io/hostname": self.node} if self.node else {}
        node.pods.add(structs.replace(self.pod, node_selector=self.pod.node_selector | pinned))
        pods = [node.pods.get(f"{self.pod.namespace}/{name}") for name in self.pod.names]
        if len(pods) == 1:
            where = f" on {pods[0].node_name}" if pods[0].node_name and len(node.members) > 1 else ""
            return f"Pod {pods[0].key} is {pods[0].phase}{where}."
        return f"Added {counted(len(pods), 'pod')}: {sum(pod.phase == 'Running' for pod in pods)} Running."


class LoadPod(Order, frozen=True):
    name: str
    size: int
    rate: int
    for_cluster = True

    def carry_out(self, node: SimNode) -> str:
        pod = node.pods.get(self.name)
        if pod.phase == "Failed":
            raise InputError(f"pod {pod.key} has failed ({pod.reason}). Add another.")
        limits = [member.limits["memory"] for member in pod.workload.members]
        if all(limits) and self.size > (limit := sum(limits)):
            raise InputError(f"--memory: pod {pod.key} has a limit of {human_bytes(limit)}. Give no more.")
        node.load.move(self.name, self.size, rate=self.rate)
        move = f"from {human_bytes(pod.memory_use)} to {human_bytes(self.size)}"
        return f"The memory in use by {pod.key} goes {move}, at {human_bytes(self.rate)} a second."


class DeletePod(Order, frozen=True):
    name: str
    for_cluster = True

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
    for_cluster = True

    def carry_out(self, node: SimNode) -> Summary | ClusterSummary:
        if node.description.nodes and not self.node:
            return summarise_cluster(node)
        return summarise(node)


class Stop(Order, frozen=True):
    for_cluster = True

    def carry_out(self, node: SimNode) -> str:
        return f"Stopping the simulated {'cluster' if node.description.nodes else 'node'} in {node.sysroot}."


AnyOrder = (
    Plug
    | Unplug
    | MachineGet
    | MachineSet
    | Set
    | AddPod
    | LoadPod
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
    return " and ".join(f"{noun}{'s' if len(ids) > 1 else ''} {IdSet.of(ids)}" for noun, ids in named if ids)


def _size(node: SimNode) -> str:
    cpus, memory = len(node.machine.cpus.online), node.machine.memory.total
    return f"Online: {counted(cpus, 'CPU')}, {human_bytes(memory)}."
