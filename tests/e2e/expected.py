"""The lab's figures at any size, by the kubelet's published rules and with none of hotplug's code."""

import struct

from tests.e2e.lab import to_bytes
from tests.e2e.machine import MIB

PAGE = 4096
RESERVED = 300 * MIB
FIVE_PERCENT = struct.unpack("f", struct.pack("f", 0.05))[0]


def burstable(request, memory, swap):
    """A Burstable container's OOM score and swap limit."""
    return {1000 - 1000 * request // memory}, int(request / memory * swap) // PAGE * PAGE


def values(lab, name):
    container = lab.show()["containers"][name]
    return set(container["oom"]), int(container["swap"])


def wait_container(lab, name="burstable/main", request=512 * MIB):
    """Waits until a Burstable container has the values of the machine as it is."""
    kernel = lab.show()
    lab.wait_equal(name, lambda: values(lab, name), burstable(request, kernel["memory"], kernel["swap"]))


def wait_kubepods(lab):
    def check():
        kernel = lab.show()
        kubepods = kernel["kubepods"]
        assert (kubepods["cpus"], int(kubepods["memory.max"])) == (
            kernel["online"],
            kernel["memory"] - RESERVED,
        )
        return True

    lab.wait_for("kubepods", check)


def wait_resized(lab, cpus, *, unplugged=False):
    """Waits until the Node, its conditions, kubepods and the `burstable` pod all fit the machine."""
    memory = lab.mem_total()
    lab.wait_size(cpus, memory)
    assert lab.allocatable("cpu") == f"{cpus * 1000 - 200}m"
    assert to_bytes(lab.allocatable("memory")) == memory - RESERVED - int(memory * FIVE_PERCENT)
    wait_kubepods(lab)
    wait_container(lab)
    lab.wait_condition("HotPlugPending", "False")
    return lab.wait_condition("HotUnplugDetected", str(unplugged))
