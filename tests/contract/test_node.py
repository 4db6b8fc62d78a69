"""How a node behaves with no hotplug on it. Runs on the simulator here, and on a real node in tests/e2e.

A real node takes seconds to reset, so each test tells a whole story.
"""

import pytest

import cri
from hotplug.host import systemd
from hotplug.host.sysroot import HostError, Sysroot

MIB, GIB, PAGE = 1 << 20, 1 << 30, 4096
RESERVED = 300 * MIB
WEB = {"memory": "512Mi"}, {"memory": "1Gi"}
BIG = {"cpu": "2200m", "memory": "2Gi"}
GROWN = {"capacity": {"cpu": "3", "memory": "4Gi"}, "allocatable": {"cpu": "2800m", "memory": "3Gi"}}
THEN = "2024-01-01T00:00:00Z"


def swap_share(request, memory, swap):
    return int(request / memory * swap) // PAGE * PAGE


def hold(node, **changes):
    """The annotations that turn the Node's present figures into GROWN."""
    status = node.get()["status"]
    keys = [(section, name) for section in GROWN for name in GROWN[section]]
    annotations = {
        "boot-id": status["nodeInfo"]["bootID"],
        "stale": ",".join(f"{section}/{name}={status[section][name]}" for section, name in keys),
        "target": ",".join(f"{section}/{name}={GROWN[section][name]}" for section, name in keys),
    }
    return {"annotations": {f"hotplug.internal/{key}": text for key, text in (annotations | changes).items()}}


def cpus(item):
    return item["status"]["capacity"]["cpu"], item["status"]["allocatable"]["cpu"]


def conditions(item):
    return {each["type"]: each for each in item["status"]["conditions"]}


def swap(item):
    return item["status"]["nodeInfo"].get("swap", {}).get("capacity", 0)


def test_kubelet_measures_the_machine_only_when_it_starts(node):
    memory, swap_size = node.meminfo()
    node.add_pod("web", *WEB)
    node.add_pod("guaranteed", limits={"cpu": "100m", "memory": "64Mi"})
    node.add_pod("best-effort")
    node.wait_running("web", "guaranteed", "best-effort")
    stale = (732, swap_share(512 * MIB, memory, swap_size))
    booted = node.get()["status"]
    assert (cpus(node.get()), swap(node.get())) == (("2", "1800m"), swap_size)
    assert booted["capacity"]["memory"] == f"{memory // 1024}Ki"
    assert booted["nodeInfo"]["bootID"] == node.read("/proc/sys/kernel/random/boot_id")
    assert node.kubepods() == (str(memory - RESERVED), "71", "0-1")
    assert [node.values(name) for name in ("web", "guaranteed", "best-effort")] == [
        stale,
        (-997, 0),
        (1000, 0),
    ]

    node.grow()
    assert (node.read("/sys/devices/system/cpu/online"), node.meminfo()[0]) == ("0-2", memory + 2 * GIB)
    node.add_pod("later", *WEB)
    node.wait_running("later")
    assert node.values("later") == stale
    assert node.get()["status"]["allocatable"] == booted["allocatable"]
    assert node.kubepods() == (str(memory - RESERVED), "71", "0-1")

    memory += 2 * GIB
    node.restart_kubelet()
    assert cpus(node.get()) == ("3", "2800m")
    assert node.kubepods() == (str(memory - RESERVED), "110", "0-2")
    node.add_pod("fresh", *WEB)
    node.wait_running("fresh")
    assert node.values("fresh") == (871, swap_share(512 * MIB, memory, swap_size))
    assert node.values("web") == stale


def test_kubelet_takes_back_a_plain_patch_and_refuses_what_does_not_fit(node):
    before = node.get()["status"]
    ours = {"type": "Ours", "status": "True", "lastHeartbeatTime": THEN, "lastTransitionTime": THEN}
    patched = node.patch({"metadata": {"annotations": {"a": "b"}}, "status": GROWN | {"conditions": [ours]}})
    assert cpus(patched) == ("3", "2800m")
    assert conditions(patched).keys() == {"Ours", "Ready", "MemoryPressure", "DiskPressure", "PIDPressure"}

    node.let_kubelet_write()
    after = node.get()
    assert [after["status"][key] for key in GROWN] == [before[key] for key in GROWN]
    assert (conditions(after)["Ours"], after["metadata"]["annotations"]["a"]) == (ours, "b")

    node.add_pod("big", {"cpu": "2200m"}, bound=True)
    node.wait_for(lambda: node.pod_status("big").get("phase") == "Failed")
    assert node.pod_status("big")["reason"] == "OutOfcpu"


def test_hold_stands_against_the_kubelet_that_it_fits_and_no_other(node):
    memory, swap_size = node.meminfo()
    node.add_pod("big", BIG)
    node.grow()
    node.add_swap()
    kubepods = node.kubepods()
    assert node.pod_status("big") == {}

    node.patch({"metadata": hold(node, swap=f"{swap_size},{node.meminfo()[1]}")})
    node.let_kubelet_write()
    version = node.get()["metadata"]["resourceVersion"]
    node.let_kubelet_write()
    held = node.get()
    assert (cpus(held), swap(held)) == (("3", "2800m"), node.meminfo()[1])
    assert held["metadata"]["resourceVersion"] == version, "the kubelet's repeated tries are not stored"
    node.wait_running("big")
    assert node.values("big") == (3, 0)
    assert node.kubepods() == kubepods

    node.restart_kubelet()
    assert node.get()["status"]["capacity"]["memory"] == f"{(memory + 2 * GIB) // 1024}Ki"
    assert node.pod_status("big")["phase"] == "Running"


def test_kubelet_deletes_a_marker_and_until_then_the_hold_survives_a_partial_patch(node):
    marker = "hotplug.internal/marker-1"
    node.patch({"metadata": hold(node)})
    stale_cpus = {"capacity": {"cpu": "2"}, "allocatable": {"cpu": "1800m"}}
    marked = stale_cpus | {"allocatable": {"cpu": "1800m", marker: "0"}}

    def tried(status):
        return cpus(node.patch({"status": status}, path="/status?dryRun=All"))

    assert (tried(marked), tried(stale_cpus)) == (("3", "2800m"), ("2", "1800m"))

    assert marker in node.patch({"status": {"allocatable": {marker: "0"}}})["status"]["allocatable"]
    node.let_kubelet_write()
    node.wait_for(lambda: marker not in node.get()["status"]["allocatable"])
    assert cpus(node.get()) == ("3", "2800m")


def test_policy_holds_only_a_sound_hold_and_a_dry_run_shows_it(node):
    before = node.get()
    size = swap(before)

    def tried(status=None, **changes):
        body = {"metadata": hold(node, **changes), "status": status or {}}
        answer = node.patch(body, path="/status?dryRun=All")
        return cpus(answer)[0], swap(answer)

    assert tried() == ("3", size)
    assert tried(swap=f"{size},4096") == ("3", 4096)
    assert tried(swap=f"{size},0") == ("3", 0)
    assert tried({"nodeInfo": {"swap": None}}, swap="0,4096") == ("3", 4096)
    assert tried(target="capacity/cpu=1") == ("1", size)
    for text in ("", "1,2", f"{size},-1", f"{size},1Gi", f"{size},{10**15}", f"{size},1,2"):
        assert tried(swap=text) == ("3", size), text
    for changes in (
        {"boot-id": "another"},
        {"stale": "capacity/cpu=4"},
        {"stale": "capacity/cpu=2000m"},
        {"stale": ""},
        {"stale": None},
        {"target": "capacity/cpu=3,capacity/memory=3GB"},
        {"target": "capacity/cpu=3,allocatable/cpu=-200m"},
        {"target": ""},
    ):
        assert tried(swap=f"{size},4096", **changes) == ("2", size), changes
    bad_news = {"metadata": hold(node), "status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    assert conditions(node.patch(bad_news, path="/status?dryRun=All"))["Ready"]["status"] == "False"
    assert cpus(node.patch({"metadata": hold(node)}, path="?dryRun=All"))[0] == "2"

    node.set_policy("older")
    assert tried(swap=f"{size},4096") == ("3", 4096)
    node.set_policy("absent")
    assert tried(swap=f"{size},4096") == ("2", size)
    assert (cpus(node.get()), "hotplug" in str(node.get()["metadata"].get("annotations"))) == (
        cpus(before),
        False,
    )

    node.set_policy("current")
    node.patch({"metadata": hold(node)})
    node.set_policy("absent")
    node.let_kubelet_write()
    assert cpus(node.get()) == ("2", "1800m")


def test_api_server_guards_respells_and_restricts_the_kubelets_writes(node):
    path = f"/api/v1/nodes/{node.name}"

    def code(method, path, body=None):
        return node.request(method, path, body)[0]

    old = node.get()["metadata"]["resourceVersion"]
    ours = {"type": "Ours", "status": "False", "lastHeartbeatTime": THEN}
    change = {"metadata": {"annotations": {"a": "b"}}, "status": {"conditions": [ours]}}
    version = node.patch(change)["metadata"]["resourceVersion"]
    assert version != old
    assert node.patch(change)["metadata"]["resourceVersion"] == version
    assert (
        code("PATCH", f"{path}/status", {"metadata": {"resourceVersion": old, "annotations": {"a": "c"}}})
        == 409
    )

    undo = {
        "metadata": {"annotations": {"a": None}},
        "status": {"conditions": [{"type": "Ours", "$patch": "delete"}]},
    }
    undone = node.patch(undo)
    assert ("a" in undone["metadata"].get("annotations", {}), "Ours" in conditions(undone)) == (False, False)

    figures = {"cpu": "3000m", "memory": "1048576Ki", "pods": "1000", "hugepages-2Mi": "0Mi"}
    spelled = node.patch({"status": {"capacity": figures}}, path="/status?dryRun=All")["status"]["capacity"]
    assert {name: spelled[name] for name in figures} == {
        "cpu": "3",
        "memory": "1Gi",
        "pods": "1k",
        "hugepages-2Mi": "0",
    }
    for status in (
        {"capacity": {"cpu": "-1"}},
        {"capacity": {"memory": "3GB"}},
    ):
        assert code("PATCH", f"{path}/status", {"status": status}) in (400, 422), status

    both = {"spec": {"unschedulable": True}, "status": GROWN}
    assert "unschedulable" not in node.patch(both, path="/status?dryRun=All")["spec"]
    cordoned = node.patch(both, path="?dryRun=All")
    assert (cordoned["spec"]["unschedulable"], cpus(cordoned)[0]) == (True, "2")

    assert code("PATCH", path, {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}) == 403
    assert code("GET", f"/api/v1/nodes?fieldSelector=metadata.name={node.name}") == 200
    policy = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies/hotplug-hold"
    for forbidden in ("/api/v1/nodes", "/api/v1/nodes/other", "/api/v1/pods", "/api/v1/events", policy):
        assert code("GET", forbidden) == 403, forbidden


def test_runtime_and_systemd_keep_what_they_are_told_but_not_an_oom_score(node):
    node.add_pod("web", *WEB)
    node.wait_running("web")
    web = node.container("web")
    assert (web.running, web.oom_score_adj, web.runtime_type) == (True, 732, "io.containerd.runc.v2")
    assert web.requested_oom_score_adj == 732
    assert int(web.requested_unified["memory.swap.max"]) // PAGE * PAGE == node.values("web")[1]

    with node.runtime() as runtime:
        assert (runtime.version().runtime_name, runtime.cgroup_driver()) == ("containerd", None)
        runtime.update_container_resources(
            web.id, oom_score_adj=871, unified={"memory.swap.max": "100000000"}
        )
        with pytest.raises(cri.CriError) as gone:
            runtime.container_status("0" * 64)
        assert gone.value.code == "NOT_FOUND"
    assert node.values("web") == (732, 100000000 // PAGE * PAGE)

    node.write(f"/proc/{web.pid}/oom_score_adj", "871")
    assert node.container("web").oom_score_adj == 732

    node.grow()
    sysroot = Sysroot(node.sockets)
    properties = [
        ("MemoryMax", ("t", 3 * GIB + 1)),
        ("CPUWeight", ("t", 110)),
        ("AllowedCPUs", ("ay", b"\x07")),
    ]
    systemd.Systemd(sysroot).call("SetUnitProperties", "sba(sv)", ("kubepods.slice", True, properties))
    node.wait_for(lambda: node.kubepods() == (str(3 * GIB), "110", "0-2"))
    with pytest.raises(HostError, match="out of range"):
        systemd.Systemd(sysroot).call(
            "SetUnitProperties", "sba(sv)", ("kubepods.slice", True, [("CPUWeight", ("t", 10_001))])
        )

    node.write("/sys/fs/cgroup/kubepods.slice/cpu.weight", "500")
    node.reload_systemd()
    node.wait_for(lambda: node.kubepods() == (str(3 * GIB), "110", "0-2"))
    assert node.values("web") == (871, 100000000 // PAGE * PAGE)
