"""A reboot keeps the size, on a kernel that leaves hot-plugged memory offline."""

import json

import pytest

from tests.e2e import pods
from tests.e2e.machine import GIB, MIB

FILE = "/etc/tmpfiles.d/hotplug-memory.conf"
BLOCKS = "/sys/devices/system/memory"
AT_BOOT = "/etc/systemd/system/multi-user.target.wants/kubelet.service"
LEAVES_OFFLINE = pytest.mark.lab(
    cmdline="memhp_default_state=offline memory_hotplug.online_policy=auto-movable"
)


def boot_memory(lab):
    return json.loads(lab.annotations()["state"]).get("readiness", {}).get("boot_memory")


def movable_bytes(lab):
    return int(lab.sh(f"cat {BLOCKS}/memory*/valid_zones | grep -cx Movable", check=False)) * 128 * MIB


def reboot_with_its_pods(lab, name):
    before, restarts = lab.mem_total(), lab.pod(name)["status"]["containerStatuses"][0]["restartCount"]
    lab.reboot()

    def running_again():
        status = lab.pod(name)["status"]
        if status["phase"] == "Failed":
            raise RuntimeError(status)
        return status["containerStatuses"][0]["restartCount"] > restarts

    lab.wait_for("the pod to run again", running_again, timeout=240)
    assert abs(lab.mem_total() - before) < MIB


@LEAVES_OFFLINE
def test_a_grown_node_comes_back_whole_and_can_shrink_again(lab):
    """The kubelet starts at boot, and no daemon runs then, so only the file can have helped."""
    lab.sh(f"echo offline >{BLOCKS}/auto_online_blocks; ln -s ../kubelet.service {AT_BOOT}")
    try:
        lab.settings({"online_memory": True})
        lab.start_daemon()
        dimm = lab.add_memory(1024)
        lab.virtio_mem(1280)  # over 1 GiB, at which its driver pauses until blocks are online
        lab.wait_equal("all to be online", lab.mem_total, lab.boot_memory + 2304 * MIB)
        lab.create(pods.pod("big", {"memory": "3400Mi"}))
        kept = {"onlined_by": "hotplug", "bytes_at_stake": 2304 * MIB}
        lab.wait_equal("the daemon's word", lambda: boot_memory(lab), kept)
        lab.stop_daemon()

        reboot_with_its_pods(lab, "big")
        assert movable_bytes(lab) > 2 * GIB
        refusal = lab.hotplug("uninstall", check=False)
        assert (refusal.returncode, "memhp_default_state=online" in refusal.stderr) == (1, True), refusal

        lab.delete("big")
        lab.remove_memory(dimm)
        lab.virtio_mem(0)
    finally:
        lab.sh(f"rm -f {AT_BOOT} {FILE}")
