"""A reboot keeps the size, on a kernel that leaves hot-plugged memory offline."""

import json

import pytest

from tests.e2e import pods
from tests.e2e.lab import to_bytes
from tests.e2e.machine import MIB

BLOCKS = "/sys/devices/system/memory"
LEAVES_OFFLINE = pytest.mark.lab(
    cmdline="memhp_default_state=offline memory_hotplug.online_policy=auto-movable"
)


def boot_memory(lab):
    return json.loads(lab.annotations()["state"]).get("readiness", {}).get("boot_memory")


def movable_bytes(lab):
    return int(lab.sh(f"cat {BLOCKS}/memory*/valid_zones | grep -cx Movable", check=False)) * 128 * MIB


def keeps_size_and_pod(lab, name, reboot):
    before, restarts = lab.mem_total(), lab.pod(name)["status"]["containerStatuses"][0]["restartCount"]
    reboot()

    def running_again():
        status = lab.pod(name)["status"]
        if status["phase"] == "Failed":
            raise RuntimeError(status)
        (container,) = status["containerStatuses"]
        return container["restartCount"] > restarts and container["ready"]

    lab.wait_for("the pod to run again", running_again, timeout=240)
    assert abs(lab.mem_total() - before) < 4 * MIB
    assert to_bytes(lab.capacity("memory")) == lab.mem_total()


@pytest.mark.core
@LEAVES_OFFLINE
def test_a_grown_node_comes_back_whole_and_can_shrink_again(lab):
    """The kubelet starts at boot, and no daemon runs then, so only the file can have helped."""
    lab.sh(f"echo offline >{BLOCKS}/auto_online_blocks")
    lab.start_kubelet_at_boot()
    lab.settings({"online_memory": True})
    lab.start_daemon()
    dimm = lab.add_memory(1024)
    lab.virtio_mem(1280)  # over 1 GiB, at which its driver pauses until blocks are online
    lab.wait_equal("all to be online", lab.mem_total, lab.boot_memory + 2304 * MIB)
    lab.create(pods.pod("big", {"memory": "3400Mi"}))
    kept = {"onlined_by": "hotplug", "bytes_at_stake": 2304 * MIB}
    lab.wait_equal("the daemon's word", lambda: boot_memory(lab), kept)
    lab.stop_daemon()

    keeps_size_and_pod(lab, "big", lab.reboot)
    assert movable_bytes(lab) == 2304 * MIB
    refusal = lab.hotplug("uninstall", check=False)
    assert (refusal.returncode, "memhp_default_state=online" in refusal.stderr) == (1, True), refusal

    lab.delete("big")
    lab.remove_memory(dimm)
    lab.virtio_mem(0)
