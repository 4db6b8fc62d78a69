"""The size that a request comes to, for each kind of hypervisor. All amounts are in MiB."""

import pytest

from hotplug.model.vm import Range, VirtualMachine, VmDimm, VmSize
from hotplug.planning.resizing.limits import round_cpus, round_memory

MIB = 1 << 20


def machine(memory=4096, *, steps=None, dimms=(), virtio_mem=0, removal="unknown", cpus=4, cpu_step=1):
    size = VmSize(cpus=cpus, memory_bytes=memory * MIB)
    ladder = tuple((start * MIB, step * MIB) for start, step in steps) if steps else ((0, 1),)
    return VirtualMachine(
        id="1",
        name="vm",
        size=size,
        next_start=size,
        cpus=Range(least=1, most=64, steps=((0, cpu_step),)),
        memory=Range(least=0, most=1 << 50, steps=ladder),
        removal=removal,
        dimms=tuple(VmDimm(slot=slot, size_bytes=each * MIB) for slot, each in enumerate(dimms)),
        virtio_mem=virtio_mem * MIB,
    )


PROXMOX = {"steps": [(1024, 512), (17408, 1024)], "removal": "last first"}
LIBVIRT = {"steps": [(4096, 2)], "removal": "any"}


@pytest.mark.parametrize(
    ("vm", "block", "asked", "expected"),
    [
        (machine(), 128, 4097, 4224),
        (machine(4000), 128, 4100, 4128),
        (machine(), 128, 3000, 3072),
        (machine(), 128, 4000, 4096),
        (machine(steps=[(0, 384)]), 256, 4097, 4608),
        (machine(4000, steps=[(0, 128)]), 128, 4097, 4224),  # no step suits the guest
        (machine(steps=[(0, 128)]), 2048, 4097, 6144),
        (machine(4000, steps=[(0, 1024)]), 128, 3900, 4000),  # a shrink never becomes growth
        (machine(**PROXMOX), 128, 17409, 18432),
        (machine(18432, dimms=[512] * 32 + [1024], **PROXMOX), 128, 17920, 18432),
        (machine(18432, dimms=[512] * 32 + [1024], **PROXMOX), 128, 16800, 16896),
        (machine(**LIBVIRT), 128, 4100, 4224),
        (machine(dimms=[512, 1024], **LIBVIRT), 128, 3500, 3584),
        (machine(dimms=[512, 1024], **LIBVIRT), 128, 3800, 4096),
        (machine(dimms=[1024], virtio_mem=256, **LIBVIRT), 128, 3300, 3840),
        (machine(dimms=[1024], virtio_mem=256, **LIBVIRT), 128, 2900, 2944),
    ],
)
def test_memory_is_rounded_up_to_what_whole_parts_make(vm, block, asked, expected):
    assert round_memory(asked * MIB, vm, block * MIB) == expected * MIB


@pytest.mark.parametrize(
    ("present", "asked", "expected"), [(4, 5, 8), (4, 4, 4), (8, 3, 4), (6, 6, 6), (6, 5, 6)]
)
def test_cpus_come_in_whole_sockets(present, asked, expected):
    assert round_cpus(asked, machine(cpus=present, cpu_step=4)) == expected
