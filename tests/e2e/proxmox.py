"""The lab's guest as a Proxmox VM: the fake's API in front of it, and QEMU driven as qemu-server does."""

import secrets
import time

from tests.contract import fake_proxmox
from tests.contract.fake_proxmox import MIB, RefusalError, dimms_of
from tests.e2e.machine import RUN

PLAIN = {"sockets": 1, "cores": 2, "vcpus": None, "numa": 0, "hotplug": None, "memory": "2048"}
_TRIES = 7
_SLOTS = 24
"""With Proxmox's 255, the emulated guest's udev takes so long that systemd gives up on the disks."""


def _cpu(number):
    """qemu-server counts from 1, and the first CPU is no device."""
    place = {"socket-id": 0, "core-id": number - 1, "thread-id": 0}
    return {"driver": "Nehalem-x86_64-cpu", "id": f"cpu{number}"} | place


def _dimm(slot, mib):
    """Its memory, and its device."""
    name = f"mem-dimm{slot}-{secrets.token_hex(3)}"
    memory = {"qom-type": "memory-backend-ram", "id": name, "size": mib * MIB, "reserve": False}
    return memory, {"driver": "pc-dimm", "id": f"dimm{slot}", "memdev": memory["id"], "node": 0}


def _option(fields):
    return ",".join(f"{name}={'off' if value is False else value}" for name, value in fields.items())


def qemu_arguments(*, cores, cpus, mib, slots=255):
    """For one socket, with CPU and memory hot-plug on."""
    words = [
        "-smp",
        f"1,sockets=1,cores={cores},maxcpus={cores}",
        "-m",
        f"size=1024,slots={slots},maxmem=512G",
    ]
    words += ["-object", "memory-backend-ram,id=ram-node0,size=1024M"]
    words += ["-numa", f"node,nodeid=0,cpus=0-{cores - 1},memdev=ram-node0"]
    for number in range(2, cpus + 1):
        words += ["-device", _option(_cpu(number))]
    for slot, size in enumerate(dimms_of(mib)):
        memory, device = _dimm(slot, size)
        words += ["-object", _option(memory), "-device", _option(device)]
    return words


class Guest(fake_proxmox.Machine):
    def __init__(self, lab):
        uuid = lab.node()["status"]["nodeInfo"]["systemUUID"]
        super().__init__(name="k8s-lab", smbios1=f"uuid={uuid}", **PLAIN)
        self._lab, self.moved = lab, self._move

    def power_cycle(self):
        super().power_cycle()
        assert self._hotplugs("cpu")
        assert self._hotplugs("memory")
        cpus, memory = self.size()
        words = qemu_arguments(cores=int(self.config["cores"]), cpus=cpus, mib=memory // MIB, slots=_SLOTS)
        (RUN / "next-start").write_text(" ".join(words) + "\n")
        self._lab.power_cycle()

    def _move(self, more_cpus, more_mib):
        lab, (cpus, memory) = self._lab, self.size()
        slots = len(dimms_of(memory // MIB))
        for number in range(cpus + 1, cpus + more_cpus + 1):
            lab.qmp("device_add", **_cpu(number))
        for number in range(cpus, cpus + more_cpus, -1):
            self._remove_cpu(number)
        if more_mib > 0:
            backend, device = _dimm(slots, more_mib)
            lab.qmp("object-add", **backend)
            lab.qmp("device_add", **device)
        elif more_mib < 0:
            self._remove_dimm(f"dimm{slots - 1}")

    def _remove_cpu(self, number):
        self._lab.qmp("device_del", id=f"cpu{number}")
        for _ in range(_TRIES):
            if self._lab.qemu_size()[0] == number - 1:
                return
            time.sleep(1)
        raise RefusalError(f"error unplugging cpu{number}")

    def _remove_dimm(self, name):
        """Its memory is kept, or the emulator would run the code that it had translated from there."""
        for _ in range(_TRIES):
            self._lab.nodelab("remove", name, check=False)
            time.sleep(3)
            if name not in self._lab.dimms():
                return
        raise RefusalError("error unplug memory module")
