"""Giving resources back: planned, by surprise, by balloon and by cap."""

import json
import sys

import pytest

from tests.e2e import oracle, pods
from tests.e2e.api import PODS
from tests.e2e.machine import MIB, RUN

LOST = "HotUnplugDetected"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def raised(recorder):
    return {
        (each["type"], each["reason"])
        for node in recorder.versions
        for each in node["status"]["conditions"]
        if each["type"].startswith("Hot") and each["status"] == "True"
    }


def crowd(lab):
    """Three pods that need three CPUs. Without `batch` they fit in two."""
    body = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "high"},
        "value": 9,
    }
    lab.api.apply(f"{CLASSES}/high", body)
    lab.create(
        pods.pod("db", {"cpu": "1200m"}, priorityClassName="high"),
        pods.pod("tiny", {"cpu": "10m"}),
        pods.pod("batch", {"cpu": "1"}, metadata={"labels": {"app": "batch"}}),
    )


@pytest.mark.core
def test_planned_shrink_kills_no_pod_raises_no_condition_and_ends_as_the_kubelet_would(lab):
    lab.start_daemon()
    with lab.record_node() as recorder:
        lab.virtio_mem(512)
        dimm, cpu = lab.add_memory(1024), lab.add_cpu()
        lab.create(pods.BURSTABLE, pods.GUARANTEED)
        lab.wait_size(3)
        containers = lab.container_ids()

        ready = json.loads(lab.hotplug("shrink prepare --cpus 2 --memory 2Gi --offline -o json").stdout)
        assert ready["unplug"]["cpus"] == str(cpu)
        lab.wait_size(2, lab.boot_memory, timeout=0)
        lab.sh("systemctl restart hotplug")
        lab.hotplug("shrink abort")
        lab.wait_size(3, lab.boot_memory + 1536 * MIB)

        lab.hotplug("shrink prepare --cpus 2 --memory 2560Mi")
        lab.remove_memory(dimm)
        lab.set_cpu(cpu, online=False)
        lab.hotplug("shrink finish")
        lab.hotplug("shrink prepare --memory 2304Mi")
        lab.virtio_mem(256)
        lab.hotplug("shrink finish")
        lab.wait_size(2, lab.boot_memory + 256 * MIB)
    assert not raised(recorder)
    assert lab.container_ids() == containers
    oracle.assert_matches_kubelet(lab)


def test_shrink_that_does_not_fit_needs_evict_and_honours_a_budget(lab):
    lab.start_daemon()
    lab.add_cpu()
    crowd(lab)
    refusal = lab.hotplug("shrink prepare --cpus 2 -o json", check=False)
    assert (refusal.returncode, json.loads(refusal.stdout)["must_go"]) == (1, ["default/batch"])
    assert lab.capacity("cpu") == "3"

    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "batch"}}}
    lab.api.post(BUDGETS, {"metadata": {"name": "keep"}, "spec": spec})
    lab.wait_for("the budget", lambda: lab.api.get(f"{BUDGETS}/keep")["status"].get("currentHealthy"))
    blocked = lab.hotplug("shrink prepare --cpus 2 --evict --timeout 3s", check=False)
    assert blocked.returncode == 1
    assert "budget forbids evicting default/batch" in blocked.stderr
    assert (lab.capacity("cpu"), lab.show()["kubepods"]["cpu.weight"]) == ("3", 110)
    assert lab.pods().keys() == {"db", "tiny", "batch"}

    lab.api.delete(f"{BUDGETS}/keep")
    lab.hotplug("shrink prepare --cpus 2 --evict")
    assert lab.capacity("cpu") == "2"
    assert {name for name, pod in lab.pods().items() if pod["status"]["phase"] == "Running"} == {"db", "tiny"}


def test_a_node_is_shrunk_from_outside_the_guest(lab):
    def laptop(words):
        where = ("--kubeconfig", RUN / "admin.conf", "--node-name", "lab")
        return lab.nodelab("inside", sys.executable, "-m", "hotplug", *words.split(), *where).stdout

    lab.start_daemon()
    with lab.record_node() as recorder:
        dimm, cpu = lab.add_memory(1024), lab.add_cpu()
        crowd(lab)
        lab.wait_size(3)
        laptop("shrink prepare --memory 2Gi --offline")
        assert laptop("shrink abort") == "The shrink is undone.\n"
        lab.wait_size(3, lab.boot_memory + 1024 * MIB, timeout=0)

        said = laptop("shrink prepare --cpus 2 --memory 2Gi --evict --offline")
        assert "Evicted default/batch." in said
        assert f"Ready. Unplug CPU {cpu} and the DIMM in slot 0" in said
        assert lab.mem_total() == lab.boot_memory
        lab.remove_memory(dimm)
        assert "2 CPUs" in laptop("shrink finish")
        lab.wait_size(2, lab.boot_memory, timeout=0)
    assert raised(recorder) <= {("HotPlugPending", "Unfinished")}  # if the eviction takes over 15 s
    assert {name for name, pod in lab.pods().items() if pod["status"]["phase"] == "Running"} == {"db", "tiny"}
    lab.set_cpu(1, online=False)
    assert laptop("accept") == "Accepted the loss of CPU 1 on lab.\n"


def test_cordon_and_evict_responses(lab):
    lab.settings({"on_unplug": "cordon"})
    lab.start_daemon()
    cpu = lab.add_cpu()
    crowd(lab)
    lab.wait_open()
    lab.set_cpu(cpu, online=False)
    lab.wait_for("the cordon", lambda: lab.node()["spec"].get("unschedulable"))
    assert "fence" not in lab.annotations()
    assert "no longer fit" in lab.wait_condition(LOST, "True")["message"]
    lab.set_cpu(cpu, online=True)
    lab.wait_condition(LOST, "False")
    lab.wait_for("the cordon to lift", lambda: not lab.node()["spec"].get("unschedulable"))
    assert lab.pods().keys() == {"db", "tiny", "batch"}

    lab.settings({"on_unplug": "evict"})
    lab.sh("systemctl restart hotplug")
    lab.set_cpu(cpu, online=False)
    lab.wait_equal("the eviction", lambda: set(lab.pods()), {"db", "tiny"})
    assert "still fit" in lab.condition(LOST)["message"]
    lab.set_cpu(cpu, online=True)
    lab.wait_condition(LOST, "False")


@pytest.mark.lab(kubelet={"systemReserved": {"memory": "700Mi"}})
def test_default_response_spares_pods_that_use_more_than_the_smaller_node_allows(lab):
    """kubepods may have 1.08 GiB at the smaller size, and its pod really uses 1.12 GiB, with no swap."""
    lab.start_daemon()
    lab.add_cpu()  # keeps a hold in place, under which the kubelet's ten-second rounds can be counted
    dimm = lab.add_memory(1024)
    fill = "dd if=/dev/zero of=/fill/it bs=1M count=1150 && sleep 999999"
    main = pods.container(script=fill, volumeMounts=[{"name": "fill", "mountPath": "/fill"}])
    volume = {"name": "fill", "emptyDir": {"medium": "Memory", "sizeLimit": "1200Mi"}}
    lab.wait_size(3)
    lab.create(pods.pod("hog", containers=[main], volumes=[volume]))

    def kubepods(file):
        return int(lab.sh(f"cat /sys/fs/cgroup/kubepods.slice/{file}"))

    lab.wait_for("the pod to fill its memory", lambda: kubepods("memory.current") > 1150 * MIB)
    containers = lab.container_ids()
    lab.remove_memory(dimm)
    lab.wait_size(3, lab.boot_memory)
    assert "1 GiB of memory" in lab.wait_condition(LOST, "True")["message"]
    lab.wait_for("kubepods to tighten", lambda: kubepods("memory.max") < 1500 * MIB)
    lab.wait_status_writes(3)
    assert (lab.pod("hog")["status"]["phase"], lab.container_ids()) == ("Running", containers)
    assert not lab.events("Evicted")
    lab.api.delete(f"{PODS}/hog")
    exact = (lab.boot_memory - 800 * MIB) // 4096 * 4096
    lab.wait_equal("the limit to follow use down", lambda: kubepods("memory.max"), exact)
    lab.add_memory(1024)
    lab.wait_condition(LOST, "False")


def test_balloon_and_cap_move_capacity_with_no_error(lab):
    lab.settings({"balloon_settle": "3s"})
    lab.start_daemon()
    with lab.record_node() as recorder:
        lab.balloon(512)
        lab.wait_size(2, lab.boot_memory - 512 * MIB)
        lab.balloon(0)
        lab.wait_size(2, lab.boot_memory)

        lab.write("/etc/hotplug/cap.yaml", "cpus: 1\nmemory: 1Gi\n")
        lab.wait_size(1, 1024 * MIB)
        lab.wait_status_writes(1)
        lab.wait_size(1, 1024 * MIB, timeout=0)
        lab.sh("rm /etc/hotplug/cap.yaml")
        lab.wait_size(2, lab.boot_memory)
    assert not raised(recorder)
