"""Shrinking in the hypervisor's parts, with the stock command line and with movable_node."""

import json
import sys

import pytest

from tests.e2e import pods
from tests.e2e.machine import GIB, MIB, ROOT, RUN
from tests.e2e.test_shrink import BUDGETS, LOST, raised

AUTO = "/sys/devices/system/memory/auto_online_blocks"
STOCK, MOVABLE_NODE = pytest.mark.lab(), pytest.mark.lab(cmdline="movable_node")
on_both = pytest.mark.parametrize(
    "movable", [pytest.param(False, marks=STOCK), pytest.param(True, marks=MOVABLE_NODE)]
)


def as_stock(lab, **settings):
    """The lab makes new memory movable, which Debian does not."""
    lab.sh(f"echo online >{AUTO}")
    lab.settings(settings)


def laptop(lab, words, code=0):
    where = ("--kubeconfig", RUN / "admin.conf", "--node-name", "lab")
    done = lab.nodelab("inside", sys.executable, "-m", "hotplug", *words.split(), *where, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def as_json(lab, words):
    return json.loads(laptop(lab, f"{words} -o json").stdout)


def qemu_dimms(lab):
    """{id: as hotplug should name it}"""
    found = (each["data"] for each in lab.qmp("query-memory-devices") if each["type"] == "dimm")
    return {each["id"]: (each["slot"], each["addr"], each["size"]) for each in found}


def named(lab, result):
    ids = {facts: name for name, facts in qemu_dimms(lab).items()}
    return [ids[each["slot"], each["address"], each["size_bytes"]] for each in result["dimms"]]


def wait_floor(lab, memory):
    lab.wait_equal(
        "the range", lambda: (as_json(lab, "status")["range"] or {}).get("min_memory_bytes"), memory
    )


def replicas(lab, name, count, requests, **spec):
    template = pods.pod(name, requests, metadata={"labels": {"app": name}}, **spec)
    body = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": name},
        "spec": {
            "replicas": count,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": template["spec"]},
        },
    }
    lab.api.post("/apis/apps/v1/namespaces/default/replicasets", body)
    names = lab.wait_for(
        "the replicas", lambda: len(found := [n for n in lab.pods() if n.startswith(name)]) == count and found
    )
    lab.wait_ready(*names)
    return names


@on_both
def test_it_is_known_beforehand_which_memory_can_leave(lab, movable):
    as_stock(lab)
    lab.start_daemon()
    lab.add_memory(512)
    lab.wait_size(2)
    wait_floor(lab, 2 * GIB + 512 * MIB * (not movable))
    assert as_json(lab, "status")["range"] | {"min_memory_bytes": 0} == {
        "min_cpus": 1,
        "max_cpus": 8,
        "min_memory_bytes": 0,
        "free_slots": 15,
    }
    assert "only 8 CPUs" in lab.hotplug("plan --cpus 16").stderr
    lab.create(pods.pod("big", {"memory": "1700Mi"}))
    dry = laptop(lab, "shrink prepare --memory 2Gi --evict --offline --dry-run", code=int(not movable))
    assert ("kernel zone" in dry.stderr, "which has no controller" in dry.stdout) == (not movable, True)
    if movable:
        return
    laptop(lab, "shrink prepare --memory 2Gi --evict", code=1)
    assert lab.pod("big")["status"]["phase"] == "Running"

    lab.settings({"memory_zone": "online_movable"})
    lab.sh("systemctl restart hotplug")
    lab.wait_equal("memory_zone to take effect", lambda: lab.sh(f"cat {AUTO}"), "online_movable")
    dimm = lab.add_memory(512)
    lab.wait_size(2)
    result = as_json(lab, "shrink prepare --memory 2560Mi --offline")
    assert (named(lab, result), result["warnings"]) == ([dimm], [])
    lab.remove_memory(dimm)
    laptop(lab, "shrink finish")
    checks = json.loads(lab.hotplug("doctor -o json", check=False).stdout)["checks"]
    assert "until the next reboot" in next(each["detail"] for each in checks if each["name"] == "memory-zone")


@on_both
def test_evictions_come_last_and_nothing_is_left_hidden(lab, movable):
    as_stock(lab, **({} if movable else {"memory_zone": "online_movable"}))
    lab.start_daemon()
    lab.wait_for("movable memory", lambda: movable or lab.sh(f"cat {AUTO}") == "online_movable")
    first, second, cpu = lab.add_memory(512), lab.add_memory(512), lab.add_cpu()
    lab.virtio_mem(256)
    lab.wait_size(3)
    lab.create(pods.pod("bare", {"cpu": "1500m"}))
    web = replicas(lab, "web", 3, {"cpu": "300m"})
    lab.api.post(
        BUDGETS,
        {
            "metadata": {"name": "web"},
            "spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}},
        },
    )
    lab.wait_equal("the budget", lambda: lab.api.get(f"{BUDGETS}/web")["status"].get("disruptionsAllowed"), 1)
    assert "allowed 1 eviction" in laptop(lab, "shrink prepare --cpus 2 --evict", code=1).stderr
    lab.nodelab("kubectl", "apply", "-f", ROOT / "manifests/rbac-budgets.yaml")
    assert "allowed 1 eviction" in lab.hotplug("shrink prepare --cpus 2 --evict", check=False).stderr
    lab.nodelab("kubectl", "delete", "-f", ROOT / "manifests/rbac-budgets.yaml")
    assert lab.pods().keys() == {"bare", *web}
    lab.api.delete(f"{BUDGETS}/web")

    # The wrong DIMM.
    assert named(lab, as_json(lab, "shrink prepare --remove-dimm 0 --offline")) == [first]
    lab.remove_memory(second)
    lab.wait_for("the alarm", lambda: "wrong DIMM was pulled: slot 1" in lab.condition(LOST)["message"])
    assert "shrink abort" in laptop(lab, "shrink finish", code=1).stderr
    laptop(lab, "shrink abort")
    lab.wait_condition(LOST, "False")

    assert (
        as_json(lab, "shrink prepare --memory 2688Mi --dry-run")["virtio_mem"]["request_bytes"] == 128 * MIB
    )
    done = laptop(lab, "shrink prepare --cpus 2 --remove-dimm 0 --evict --offline")
    assert done.stdout.index("before any eviction") < done.stdout.index("Evicted default/web-")
    assert lab.pod("bare")["status"]["phase"] == "Running"
    assert f"offline: CPU {cpu} and memory blocks" in laptop(lab, "shrink finish").stderr
    assert as_json(lab, "status")["offline_memory_bytes"] == 512 * MIB
    counts = [
        len(lab.events(reason))
        for reason in ("ShrinkStarted", "ShrinkUndone", "EvictedForShrink", "ShrinkFinished")
    ]
    assert counts == [2, 1, 2, 1]

    laptop(lab, "online --all")
    plugged = sum("qom-path" in slot for slot in lab.qmp("query-hotpluggable-cpus"))  # earlier tests' too
    lab.wait_size(plugged, lab.boot_memory + 768 * MIB)
    lab.wait_ready(*lab.pods())
    lab.sh("for cpu in /sys/devices/system/cpu/cpu[2-7]; do echo 0 >$cpu/online; done")
    lab.wait_size(2)
    assert "a restarted kubelet would fail" in laptop(lab, "accept").stderr
    assert "pods-do-not-fit" in laptop(lab, "status -A --exit-code", code=3).stdout


@MOVABLE_NODE
def test_twenty_rounds_of_two_dimms_in_and_one_out_with_a_reboot_half_way(lab):
    """Each round also gives back what the one before it kept, as the guest has only 16 slots."""
    as_stock(lab)
    lab.sh("systemctl enable hotplug")
    lab.start_daemon()
    churn = "while :; do for n in 1 2 3 4; do dd if=/dev/zero of=/fill/$n bs=1M count=60; sleep 5; done; done"
    main = pods.container(
        requests={"memory": "300Mi"}, script=churn, volumeMounts=[{"name": "fill", "mountPath": "/fill"}]
    )
    volume = {"name": "fill", "emptyDir": {"medium": "Memory"}}
    lab.create(*(pods.pod(name, containers=[main], volumes=[volume]) for name in ("one", "two")))

    def give_back():
        keep = 2048 + 128 * (len(lab.dimms()) - 1)
        (dimm,) = named(lab, as_json(lab, f"shrink prepare --memory {keep}Mi --offline"))
        lab.remove_memory(dimm)
        assert as_json(lab, "shrink finish")["warnings"] == []

    for half in range(2):
        containers = lab.container_ids()
        with lab.record_node() as recorder:
            for _ in range(10):
                lab.add_memory(128)
                lab.add_memory(128)
                give_back()
                if len(lab.dimms()) > 2:
                    give_back()
            laptop(lab, f"wait --memory {2048 + 128 * len(lab.dimms())}Mi")
        assert lab.container_ids() == containers
        assert {kind for kind, _ in raised(recorder)} <= {"HotPlugPending"}
        if not half:
            lab.reboot()
            lab.wait_for(
                "the pods to start again",
                lambda old=containers: not set(lab.container_ids().values()) & set(old.values()),
            )
            lab.wait_ready("one", "two")
            laptop(lab, "wait --cpus 2")
    assert not lab.events("Evicted")
