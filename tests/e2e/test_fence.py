"""No pod is lost to a resize, however late the kubelet hears of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e import pods
from tests.e2e.api import condition
from tests.e2e.fences import DEAF, assert_fenced, configure, falls
from tests.e2e.lab import closed_by, fence, to_bytes
from tests.e2e.machine import GIB

pytestmark = pytest.mark.lab(late_watch=True)
# It leaves 100m free, and so does each further CPU with its two pods: neither fits without that CPU.
RESIDENT = pods.pod("resident", {"cpu": "1700m"})
HALF_A_CPU = {"cpu": "500m"}


def start_full(lab):
    lab.create(RESIDENT, wait=False)
    lab.start_daemon()
    lab.wait_ready("resident")


def queue_pod(lab, cpus):
    lab.create(pods.pod(f"waiting-{cpus}", HALF_A_CPU), wait=False)
    lab.wait_unschedulable(f"waiting-{cpus}")


def queue_critical_pod(lab, cpus):
    """It comes with the raise. Any sooner, and the scheduler itself would preempt a pod for it."""
    lab.wait_equal("the raise", lambda: lab.capacity("cpu"), str(cpus), timeout=180)
    lab.create(pods.pod(f"critical-{cpus}", HALF_A_CPU, priorityClassName="system-node-critical"), wait=False)


def lacks_cpu(pod):
    return "Insufficient cpu" in condition(pod, "PodScheduled").get("message", "")


def wait_all_running(lab, cpus):
    names = ["resident", *(f"{kind}-{n}" for kind in ("waiting", "critical") for n in range(3, cpus + 1))]
    lab.wait_ready(*names)
    assert not lab.events("Preempting")


@pytest.mark.parametrize("way", [pytest.param("taint", marks=pytest.mark.core), "cordon"])
def test_waiting_pods_run_and_no_figure_dips_however_late_the_watch(lab, grant, way):
    kind = configure(lab, grant, way)
    start_full(lab)
    with lab.record_node() as node:
        for cpus, lag in enumerate((0, 4, 25), start=3):
            lab.lag(lag)
            queue_pod(lab, cpus)
            lab.add_cpu()
            if lag == 25:
                # The kubelet's copy has its own memory, so its next writes carry the stale CPUs alone.
                lab.virtio_mem(256)
            queue_critical_pod(lab, cpus)
            wait_all_running(lab, cpus)
        lab.wait_size(5)
        lab.wait_open()
    assert node.capacity("cpu") == ["2", "3", "4", "5"]
    assert falls(node.versions) == []
    assert_fenced(node.versions, kind)


@pytest.mark.parametrize("way", ["taint", "account's taint"])
def test_waiting_pods_run_after_a_hot_add_with_the_kubelet_or_the_api_server_stopped(lab, grant, way):
    kind = configure(lab, grant, way)
    start_full(lab)
    with lab.record_node() as stopped:
        queue_pod(lab, 3)
        lab.signal("kubelet", "STOP")
        lab.add_cpu()
        queue_critical_pod(lab, 3)
        lab.wait_unschedulable("critical-3")
        assert closed_by(lab.node()) == {kind}
        lab.signal("kubelet", "CONT")
        wait_all_running(lab, 3)
    assert_fenced(stopped.versions, kind)

    lab.lag(4)
    queue_pod(lab, 4)
    lab.stop_api()
    lab.add_cpu()
    with ThreadPoolExecutor() as pool:
        # No watch outlives the server, so the next one must begin the moment that it answers.
        starting = pool.submit(lab.start_api)
        lab.wait_for("the API server", lambda: lab.api.get("/api/v1/nodes"), interval=0.02)
        with lab.record_node() as resumed:
            starting.result()
            # After an outage its watch on pods can be back well before that on Nodes.
            lab.wait_for("the scheduler to see the raise", lambda: not lacks_cpu(lab.pod("waiting-4")), 180)
            queue_critical_pod(lab, 4)
            wait_all_running(lab, 4)
    assert falls(stopped.versions + resumed.versions) == []
    assert_fenced(resumed.versions, kind)


def test_a_raise_with_no_proof_is_taken_back_and_tried_again(lab):
    lab.settings({"fence_timeout": "15s"})
    lab.start_daemon()
    lab.create(pods.pod("wide", {"cpu": "2200m"}), wait=False)
    with lab.record_node() as node:
        lab.signal("kubelet", "STOP")
        lab.add_cpu()

        def given_up():
            now = lab.node()
            return condition(now, "HotPlugPending")["reason"] == "RaiseUnconfirmed" and not fence(now)

        lab.wait_for("the raise to be taken back", given_up)
        assert (lab.capacity("cpu"), lab.condition("HotPlugPending")["status"]) == ("2", "True")
        assert "nodeName" not in lab.pod("wide")["spec"]

        lab.signal("kubelet", "CONT")
        lab.wait_ready("wide")
        lab.wait_condition("HotPlugPending", "False")
    assert node.capacity("cpu") == ["2", "3", "2", "3"]
    assert node.condition("HotUnplugDetected") == ["False"]
    assert_fenced(node.versions, "taint")


def test_a_cap_holds_through_late_writes_and_its_removal_is_fenced(lab):
    lab.start_daemon()
    with lab.record_node() as node:
        lab.add_cpu()
        lab.wait_size(3)
        lab.wait_open()

        lab.lag(12)  # over one status period, so that a write of the kubelet must cross the lowering
        lab.write("/etc/hotplug/cap.yaml", "memory: 1Gi\n")
        lab.wait_size(3, GIB)
        lab.create(pods.pod("large", {"memory": "1Gi"}), wait=False)
        lab.wait_open()
        lab.wait_unschedulable("large")

        lab.lag(4)
        lab.sh("rm /etc/hotplug/cap.yaml")
        lab.wait_ready("large")
    assert node.capacity("cpu") == ["2", "3"]
    assert [to_bytes(size) for size in node.capacity("memory")] == [lab.boot_memory, GIB, lab.boot_memory]
    assert_fenced(node.versions, "taint")


def test_with_the_fence_off_a_late_kubelet_refuses_one_pod_and_kills_another(lab):
    """The control: it shows that the other tests would lose their pods but for the fence."""
    lab.settings({"fence": False})
    start_full(lab)
    with lab.record_node() as node:
        lab.lag(DEAF)
        queue_pod(lab, 3)
        lab.add_cpu()
        lab.wait_equal("the refusal", lambda: lab.pod("waiting-3")["status"].get("reason"), "OutOfcpu")
        queue_critical_pod(lab, 3)
        lab.wait_equal("the kill", lambda: lab.pod("resident")["status"].get("reason"), "Preempting")
    assert node.history(closed_by) == [set()]
