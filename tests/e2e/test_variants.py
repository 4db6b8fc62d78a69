"""The kubelet is the oracle on other versions, runtimes and cgroup drivers. Each boots its own lab."""

import re

import pytest

from tests.e2e import expected, oracle, pods


def grow_and_compare(lab, when_grown=lambda lab: None):
    """Gives the figures before the hot-add, and those that hotplug and the kubelet agree on after it."""
    lab.create(*pods.EVERY_CLASS)
    lab.create(pods.BIG, wait=False)
    lab.start_daemon()
    before = oracle.record(lab)
    with lab.record_node() as node:
        lab.add_cpu()
        lab.add_memory(2048)
        lab.wait_ready("big")
        expected.wait_resized(lab, 3)
        oracle.wait_converged(lab)
        lab.wait_open()
        when_grown(lab)
        # What systemd does not know of, it would undo here.
        lab.stop_daemon()
        lab.sh("systemctl daemon-reload")
        assert node.capacity("cpu") == ["2", "3"]
    return before, oracle.assert_matches_kubelet(lab, converged=True)


def cgroup(lab):
    return lab.show()["containers"]["burstable/main"]["cgroup"]


def check_exec_is_corrected(lab):
    """crun leaves the process the shim's score."""
    name = re.search("[0-9a-f]{64}", cgroup(lab))[0]
    count = len(lab.show()["containers"]["burstable/main"]["oom"])
    lab.sh(f"systemd-run --collect ctr -n k8s.io tasks exec --exec-id late {name} sleep 999999")
    lab.wait_equal("the process", lambda: len(lab.show()["containers"]["burstable/main"]["oom"]), count + 1)
    expected.wait_container(lab)


@pytest.mark.lab(cgroup_driver="cgroupfs")
def test_cgroupfs_driver(lab):
    grow_and_compare(lab)
    assert cgroup(lab).startswith("/sys/fs/cgroup/kubepods/burstable/")


@pytest.mark.lab(runtime="crun", kubelet={"featureGates": {"MemoryQoS": True}})
def test_crun_with_memory_qos(lab):
    before, after = grow_and_compare(lab, when_grown=check_exec_is_corrected)
    assert cgroup(lab).endswith(".scope/container")
    high = [int(record["containers"]["sidecar/main"]["memory.high"]) for record in (before, after)]
    assert high[0] < high[1]


@pytest.mark.lab(suite="forky")
def test_containerd_2_with_a_custom_cgroup_root(lab):
    assert lab.node()["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://2.")
    lab.forget_node()
    lab.sh("systemctl start pool.slice && echo +cpuset +hugetlb >/sys/fs/cgroup/cgroup.subtree_control")
    lab.kubelet_drop_in({"cgroupRoot": "/pool"})
    lab.start_kubelet()
    grow_and_compare(lab)
    assert cgroup(lab).startswith("/sys/fs/cgroup/pool.slice/pool-kubepods.slice/")


@pytest.mark.lab(k8s="1.33.4")
def test_kubernetes_1_33(lab):
    assert lab.node()["status"]["nodeInfo"]["kubeletVersion"] == "v1.33.4"
    grow_and_compare(lab)


@pytest.mark.lab(k8s="1.32.3")
def test_kubernetes_1_32(lab):
    assert lab.node()["status"]["nodeInfo"]["kubeletVersion"] == "v1.32.3"
    grow_and_compare(lab)


@pytest.mark.lab(k8s="1.31.4", policy=False)
def test_kubernetes_1_31_has_no_policy_but_cgroups_and_containers_follow(lab):
    assert lab.node()["status"]["nodeInfo"]["kubeletVersion"] == "v1.31.4"
    lab.create(*pods.EVERY_CLASS)
    lab.start_daemon()
    with lab.record_node() as node:
        lab.add_cpu()
        lab.add_memory(2048)
        expected.wait_kubepods(lab)
        expected.wait_container(lab)
        assert lab.wait_condition("HotPlugPending", "True")["reason"] == "NoHoldPolicy"
        oracle.wait_converged(lab)
        assert node.capacity("cpu") == ["2"]
    oracle.assert_matches_kubelet(lab, node=False, converged=True)
