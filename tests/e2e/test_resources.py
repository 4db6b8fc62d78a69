"""Huge pages, swap, disk and NUMA nodes."""

import re
import shlex

from tests.e2e import expected, oracle, pods
from tests.e2e.lab import to_bytes
from tests.e2e.machine import GIB, MIB

WRITE_HUGE_PAGES = """
import mmap, os, time
file = os.open("/mnt/pages", os.O_CREAT | os.O_RDWR)
os.ftruncate(file, 8 << 20)
pages = mmap.mmap(file, 8 << 20)
pages.write(b"x" * (8 << 20))
time.sleep(1e6)
"""
# set_mempolicy(MPOL_BIND, {1}) fails unless the pod's cgroup may use that node.
WRITE_TO_NUMA_NODE_1 = """
import ctypes, time
assert ctypes.CDLL(None).syscall(238, 2, ctypes.byref(ctypes.c_ulong(2)), 64) == 0
data = b"x" * (32 << 20)
time.sleep(1e6)
"""


def python_pod(name, program, requests, limits=None, huge_pages=False):
    """busybox cannot map memory, so this pod borrows the guest's Python."""
    volumes = [{"name": "host", "hostPath": {"path": "/"}}]
    mounts = [{"name": "host", "mountPath": "/host", "readOnly": True}]
    if huge_pages:
        volumes.append({"name": "huge", "emptyDir": {"medium": "HugePages"}})
        mounts.append({"name": "huge", "mountPath": "/host/mnt"})
    script = f"exec chroot /host /usr/bin/python3 -c {shlex.quote(program)}"
    main = pods.container("main", requests, limits, script, volumeMounts=mounts)
    return pods.pod(name, containers=[main], volumes=volumes)


def cgroup_file(lab, pod, name):
    return lab.sh(f"cat {lab.show()['containers'][f'{pod}/main']['cgroup']}/{name}")


def node_swap(node):
    return node["status"]["nodeInfo"].get("swap", {}).get("capacity", 0)


def grow_disk(lab):
    size = int(lab.sh("cat /sys/block/vda/size")) * 512 + GIB
    lab.qmp("block_resize", device="virtio0", size=size)
    lab.wait_equal("the larger disk", lambda: int(lab.sh("cat /sys/block/vda/size")) * 512, size)
    lab.sh("resize2fs /dev/vda")
    return int(lab.sh("df -B1 --output=size /var/lib/kubelet").split()[-1])


def test_huge_pages_swap_and_disk_follow_with_no_kubelet_restart(lab):
    huge = python_pod("huge", WRITE_HUGE_PAGES, {"memory": "64Mi"}, {"hugepages-2Mi": "8Mi"}, huge_pages=True)
    lab.create(pods.BURSTABLE, huge, wait=False)
    lab.start_daemon()
    lab.wait_ready("burstable")
    lab.wait_unschedulable("huge")
    kubelet, memory = lab.kubelet_pid(), to_bytes(lab.allocatable("memory"))

    with lab.record_node() as node:
        lab.sh("echo 16 >/proc/sys/vm/nr_hugepages")
        lab.wait_ready("huge")
        lab.wait_equal("the pages", lambda: int(cgroup_file(lab, "huge", "hugetlb.2MB.current")), 8 * MIB)
        assert lab.allocatable("hugepages-2Mi") == "32Mi"
        assert to_bytes(lab.allocatable("memory")) == memory - 32 * MIB

        before = node_swap(lab.node())
        swap = lab.add_swap()
        lab.wait_equal("the Node's swap", lambda: node_swap(lab.node()), swap)
        expected.wait_container(lab)
        extra = swap - before
        for command, size in [
            ("off /dev/vdb", extra),
            ("off /swap", 0),
            ("on /swap", extra),
            ("on /dev/vdb", swap),
        ]:
            lab.sh(f"swap{command}")
            lab.wait_equal("the Node's swap", lambda: node_swap(lab.node()), size)
            expected.wait_container(lab)

        disk = grow_disk(lab)
        lab.wait_equal("the Node's disk", lambda: to_bytes(lab.capacity("ephemeral-storage")), disk)
        lab.wait_status_writes(2)
        assert node.history(node_swap) == [before, swap, extra, 0, extra, swap]
        disks = [to_bytes(size) for size in node.capacity("ephemeral-storage")]
        assert disks == sorted(disks)
        assert node.condition("HotUnplugDetected") == ["False"]

    assert lab.kubelet_pid() == kubelet
    oracle.assert_matches_kubelet(lab)


def test_pods_use_memory_on_a_new_numa_node(lab):
    lab.create(pods.BURSTABLE, python_pod("far", WRITE_TO_NUMA_NODE_1, {"memory": "2Gi"}), wait=False)
    lab.start_daemon()
    lab.wait_ready("burstable")
    lab.wait_unschedulable("far")
    assert lab.sh("cat /sys/devices/system/node/online") == "0"

    lab.add_memory(2048, numa_node=1)
    lab.wait_ready("far")

    def used():
        return int(re.search(r"^anon N0=\d+ N1=(\d+)", cgroup_file(lab, "far", "memory.numa_stat"), re.M)[1])

    lab.wait_for("pages on the new node", lambda: used() >= 32 * MIB)
    assert lab.show()["containers"]["burstable/main"]["mems"] == "0-1"
    oracle.assert_matches_kubelet(lab)
