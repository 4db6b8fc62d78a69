"""`UpToDate`, and `ok` from afar, are said only of a node with nothing left to do."""

import json
import shutil

import pytest

from hotplug.cli.run import build_daemon
from hotplug.cluster.api import STRATEGIC_MERGE
from hotplug.daemon.recorder import ErrorRecorder
from hotplug.model.errors import HotplugError
from hotplug.sim import Pod
from tests.integration.rig import hotplug
from tests.integration.test_damping import metric

LOST = "HotUnplugDetected"


@pytest.fixture
def build(build):
    """Undone work is reported soon."""
    return lambda settings=(), **description: build(
        settings={"pending_after": "300ms", **dict(settings)}, **description
    )


def assert_shown_everywhere(rig, daemon, reason, words):
    assert words in rig.wait_reason(reason)["message"]
    rig.wait_for(lambda: metric(daemon, "condition", type="HotPlugPending", reason=reason) == 1)
    assert words in rig.run("status --exit-code", code=3).stdout
    assert reason in rig.fleet("--exit-code", code=3).stdout
    where = ("--kubeconfig", rig.node.admin_kubeconfig, "--node-name", "sim")
    assert reason in hotplug("doctor", *where, code=None).stdout


def test_a_kubelet_configuration_that_cannot_be_parsed(rig):
    good = rig.node.tree.read("var/lib/kubelet/config.yaml")
    rig.node.tree.write("var/lib/kubelet/config.yaml", "maxPods: [")
    assert_shown_everywhere(rig, rig.start(wait=False), "NodeUnreadable", "config.yaml")
    rig.node.tree.write("var/lib/kubelet/config.yaml", good)
    rig.wait_reason("UpToDate")


def test_a_machine_that_cannot_be_read(rig):
    daemon = rig.start()
    rig.node.inject("meminfo-vanishes")
    assert_shown_everywhere(rig, daemon, "NodeUnreadable", "meminfo")
    rig.node.heal()
    rig.wait_reason("UpToDate")


@pytest.mark.parametrize("fault", ["run-full", "run-read-only"])
def test_without_run_an_unplug_is_seen_and_containers_are_corrected(build, fault):
    rig = build(cpus=3)
    rig.node.inject(fault)
    daemon = rig.start()
    rig.machine.plug_memory("2Gi")
    rig.machine.unplug_cpus(1)
    rig.wait_reason("ResourcesLost", LOST)
    rig.node.wait_converged()
    assert_shown_everywhere(rig, daemon, "RunDirectoryUnwritable", "/run")
    assert "root" not in rig.condition()["message"]
    rig.node.heal()
    rig.wait_reason("UpToDate")


def test_an_emptied_run_hides_no_unplug(build):
    rig = build(cpus=3)
    rig.start()
    rig.machine.unplug_cpus(1)
    rig.wait_reason("ResourcesLost", LOST)
    rig.node.wait_converged()
    with rig.node.lock:
        shutil.rmtree(rig.node.sysroot / "run/hotplug")
        rig.api.annotate("hotplug.internal/state", None)
    assert rig.wait_for(rig.state)["accepted"]["cpus"] == "0-2"
    rig.wait_for(rig.wiring().one_shot.daemon_runs)


def test_memory_that_is_offline_from_boot_is_named_with_its_cure(build):
    rig = build(memory="1Gi", pods=(), settings={"online_memory": True})
    rig.machine.plug_memory("3Gi", online=False)
    daemon = rig.start()
    assert_shown_everywhere(rig, daemon, "OfflineAtStart", "3 GiB")
    assert metric(daemon, "offline_memory_bytes") == rig.json("status")["offline_memory_bytes"] == 3 << 30
    for command, code in (("online", 0), ("doctor", 0), ("wait --memory 4Gi", 1)):
        said = " ".join(rig.run(command, code).output.split())
        assert ("3 GiB" in said, "hotplug online --all" in said) == (True, True), said
    rig.from_laptop("online --all")
    rig.run("wait --memory 4Gi")
    rig.wait_reason("UpToDate")


def test_memory_that_is_meant_to_be_offline_can_be_left_so(build):
    rig = build()
    rig.machine.plug_memory("256Mi", online=False)
    assert "memory blocks 16-17" in rig.run("online --leave-offline").stdout
    assert (rig.condition()["reason"], rig.json("status")["offline"]["blocks"]) == ("UpToDate", "16-17")


def test_a_second_daemon_exits_and_names_the_first(rig):
    rig.start()
    writes = rig.api.stored_writes["hotplug"]
    with pytest.raises(HotplugError, match=r"already runs on this node: PID \d+"):
        build_daemon(rig.wiring(balloon="ignore")).run()
    assert rig.api.stored_writes["hotplug"] == writes


@pytest.mark.parametrize(
    ("cpus", "reason", "said"),
    [
        ("3", "Node didn't have enough capacity: cpu, requested: 3000, capacity: 1800", "--restart-kubelet"),
        ("3", "In-place resize of containers with swap is not supported.", "with swap is not supported"),
        ("9", "Node didn't have enough capacity: cpu, requested: 9000, capacity: 1800", ""),
    ],
)
def test_a_resize_beyond_the_kubelets_first_size_is_named_with_its_cure(build, cpus, reason, said):
    rig = build(pods=(Pod("web", {"cpu": "1"}),))
    rig.machine.plug_cpus(2)
    rig.run("run --once")
    pod = rig.as_admin("GET", "/api/v1/namespaces/default/pods/web")
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpus
    pod["status"]["containerStatuses"][0]["allocatedResources"] = {"cpu": "1"}
    pod["status"]["conditions"] = [
        {"type": "PodResizePending", "status": "True", "reason": "Infeasible", "message": reason}
    ]
    rig.api.pods.put("default/web", pod)
    rig.run("run --once")
    found = rig.condition()
    assert (found["reason"] == "PodResizeInfeasible") == ("default/web" in found["message"]) == bool(said)
    assert said in found["message"]
    assert ("--restart-kubelet" in found["message"]) == (said == "--restart-kubelet")


def test_kubepods_that_cannot_come_down_is_work_undone(build):
    rig = build(memory="4Gi", pods=(Pod("hog", memory_use="2Gi"),))
    daemon = rig.start()
    rig.machine.unplug_memory("1536Mi")
    rig.run("accept")
    assert_shown_everywhere(rig, daemon, "Unfinished", "memory.max falls")
    rig.pods.set_memory_use("hog", 0)
    rig.wait_reason("UpToDate")


def test_a_kubelet_that_stays_down_cannot_be_told_from_one_that_is_well(rig):
    daemon = rig.start()
    rig.node.kubelet.stop()
    assert_shown_everywhere(rig, daemon, "Unfinished", "no kubelet is running")


def test_with_the_api_server_away_the_metric_says_so(rig):
    daemon = rig.start()
    rig.api.stop()
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: metric(daemon, "condition", type="HotPlugPending", reason="Unfinished") == 1)


def test_cpus_that_are_only_renumbered_are_no_unplug(build):
    rig = build(cpus=4, settings={"on_unplug": "cordon"})
    rig.machine.offline_cpus([2, 3])
    rig.node.kubelet.restart()
    rig.run("run --once")
    rig.machine.online_cpus([3])
    rig.machine.offline_cpus([1])
    rig.run("run --once")
    assert (rig.conditions_ever_true(), rig.kubepods("cpuset.cpus")) == (set(), "0,3")
    assert not rig.api.node["spec"].get("unschedulable")


def test_a_stopped_daemon_is_not_ok_from_afar(rig):
    rig.start()
    assert " ok " in rig.fleet("--exit-code").stdout
    assert "will reach the scheduler" in rig.from_laptop("doctor").stdout
    rig.stop()
    assert "daemon-stopped" in rig.fleet("--exit-code", code=3).stdout
    assert "has been stopped" in rig.from_laptop("doctor", code=1).stdout
    rig.start()
    rig.wait_for(lambda: " ok " in rig.fleet().stdout)


def test_a_dead_daemon_is_not_ok_from_afar(rig):
    rig.start()
    rig.wait_for(lambda: rig.state().get("daemon"))
    running = rig.api.annotations["hotplug.internal/state"]
    rig.stop()
    rig.api.annotate("hotplug.internal/state", running)
    old = rig.condition() | {"lastHeartbeatTime": "2020-01-01T00:00:00Z"}
    rig.as_admin(
        "PATCH",
        "/api/v1/nodes/sim/status",
        body={"status": {"conditions": [old]}},
        content_type=STRATEGIC_MERGE,
    )
    (node,) = json.loads(rig.fleet("-o json").stdout)["nodes"]
    assert (node["daemon"], node["well"]) == ("silent", False)


def test_a_policy_that_goes_from_under_an_unheld_node_shows_from_afar(build):
    rig = build(settings={"verdict_interval": "50ms"})
    daemon = rig.start()
    assert (metric(daemon, "hot_add_ready"), metric(daemon, "hold_policy")) == (1, 1)
    rig.api.set_policy("absent")
    rig.wait_for(lambda: "no-policy,hot-add-blocked" in rig.fleet().stdout)
    assert (metric(daemon, "hot_add_ready"), metric(daemon, "hold_policy")) == (0, 0)
    checks = json.loads(rig.from_laptop("doctor -o json", code=1).stdout)
    assert "no hold policy" in checks["verdict"]["message"]
    assert "cgroup-version" not in {each["name"] for each in checks["checks"]}
    rig.api.set_policy("current")
    rig.wait_for(lambda: " ok " in rig.fleet().stdout)


def test_a_pause_shows_in_a_metric_and_makes_a_node_unwell(rig):
    daemon = rig.start()
    rig.api.annotate("hotplug.internal/paused", "true")
    rig.wait_for(lambda: metric(daemon, "paused") == 1)
    rig.fleet("--exit-code", code=3)


def test_the_fleet_view_takes_a_selector(rig):
    rig.start()
    rig.as_admin(
        "PATCH",
        "/api/v1/nodes/sim",
        body={"metadata": {"labels": {"pool": "a"}}},
        content_type=STRATEGIC_MERGE,
    )
    assert "sim" in rig.fleet("-l pool=a --exit-code").stdout
    assert "sim" not in rig.fleet("-l pool=b --exit-code", code=3).stdout


@pytest.mark.parametrize("daemon", [False, True])
def test_wait_checks_the_machine_as_well_as_the_node(build, daemon):
    rig = build(cpus=7, max_cpus=8)
    rig.start() if daemon else rig.run("run --once")
    rig.api.annotate("hotplug.internal/paused", "true")
    rig.machine.unplug_cpus(2)
    if daemon:
        rig.wait_reason("Paused")
    assert "paused" in (rig.from_laptop if daemon else rig.run)("wait --cpus 7", code=1).stderr


def test_decimal_gigabytes_get_a_warning(build):
    rig = build(memory="60Gi")
    rig.run("run --once")
    assert "64G is 59.6 GiB" in rig.run("wait --memory 64G").stderr
    assert not rig.run("wait --memory 60Gi").stderr


def test_an_error_whose_text_holds_a_time_is_logged_once(rig, logged):
    recorder = ErrorRecorder(rig.wiring().observer, dry_run=False)
    for second in range(10, 30):
        recorder.failing("machine", f"certificate has expired: current time 2026-12-01T10:00:{second}Z")
    assert len(logged) == 1


def test_without_run_no_container_gets_values_that_a_later_daemon_would_not_know(rig):
    rig.start()
    rig.stop()
    rig.node.inject("run-full")
    rig.machine.plug_memory("1Gi")
    rig.wiring().reconcilers()[1].run()  # and then it dies, before any pass over the Node
    rig.machine.plug_memory("1Gi")
    rig.start()
    rig.node.wait_converged()


def test_an_offline_cpu_is_not_taken_for_an_arrival_after_a_file_was_missing(build):
    rig = build(cpus=3, settings={"online_cpus": True})
    rig.run("run --once")
    rig.machine.offline_cpus([1])
    rig.node.tree.hide("sys/devices/system/cpu/present")
    rig.run("run --once")
    rig.node.heal()
    rig.run("run --once")
    assert rig.machine.cpus.online == {0, 2}
