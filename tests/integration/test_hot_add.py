"""The main path. Literal figures were measured on a real node of the simulator's default size."""

import pytest
import yaml

from hotplug.sim import Container, Pod, RuntimeSettings
from tests.integration.rig import EVERY_CLASS, WEB, kubelet

HOLD = {f"hotplug.internal/{name}" for name in ("boot-id", "stale", "target")}


def grow(rig):
    rig.machine.plug_cpus(1)
    rig.machine.plug_memory("2Gi")


def test_pending_pod_runs_after_a_hot_add_and_the_kubelet_cannot_undo_it(build):
    rig = build(pods=EVERY_CLASS)
    rig.start()
    rig.pods.add(Pod("big", requests={"cpu": "2200m", "memory": "2Gi"}))
    assert rig.pods.get("big").phase == "Pending"
    grow(rig)
    rig.wait_for(lambda: rig.pods.get("big").phase == "Running")
    rig.node.wait_converged()
    rig.node.kubelet.step()
    assert rig.capacities("cpu") == ["2", "3"]
    assert rig.capacity("memory") == "4050756Ki"
    assert rig.pods.container("default/big/main").score() == 483
    assert not rig.conditions_ever_true()
    assert rig.wait_for(lambda: rig.events("NodeResized"))


def test_plan_lists_exactly_what_a_run_then_does_and_changes_nothing(build):
    rig = build(pods=EVERY_CLASS)
    grow(rig)
    before = rig.node.observed()
    planned = rig.json("plan --exit-code", code=3)["changes"]
    assert rig.json("run --once --dry-run")["changes"] == planned
    assert rig.node.observed() == before
    assert not rig.api.stored_writes["hotplug"]
    assert not (rig.node.sysroot / "run/hotplug").exists()
    score = {"kind": "container", "name": "default/web/main", "field": "oom_score_adj"}
    assert score | {"current": 732, "desired": 871} in planned

    assert rig.json("run --once")["changes"] == planned
    assert rig.node.differences() == []
    assert rig.json("plan --exit-code")["changes"] == []


def test_what_if_predicts_the_real_plan(rig):
    supposed = rig.json("plan --cpus 3 --memory 4Gi")["changes"]
    grow(rig)
    assert supposed
    assert supposed == rig.json("plan")["changes"]


def test_dry_run_daemon_writes_nothing(rig, logged):
    grow(rig)
    before = rig.node.observed()
    rig.start(wait=False, dry_run=True)
    rig.wait_for(lambda: "732 -> 871" in str(logged))
    rig.stop()
    assert rig.node.observed() == before
    assert not rig.api.stored_writes["hotplug"]


@pytest.mark.parametrize("only", ["events", "polling"])
def test_either_way_of_watching_is_enough(rig, only):
    rig.node.uevents.lose(only == "polling")
    rig.start(**{"check_interval": 3600} if only == "events" else {})
    grow(rig)
    rig.node.wait_converged()


def test_kubepods_is_written_before_a_raise_and_after_a_lowering(rig):
    rig.run("run --once")
    order = []
    rig.node.on_write(lambda _: order.append((rig.capacity("cpu"), rig.kubepods("cpuset.cpus"))))
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    rig.machine.unplug_cpus(1)
    rig.run("run --once")
    assert ("3", "0-2") in order
    assert ("3", "0-1") not in order


def test_failed_kubepods_write_blocks_the_raise_until_it_works(rig):
    rig.start()
    rig.node.systemd.fail()
    grow(rig)
    rig.wait_reason("KubepodsUpdateFailed")
    assert rig.capacity("cpu") == "2"
    assert rig.wait_for(lambda: rig.events("FailedNodeResize"))
    rig.node.heal()
    rig.node.wait_converged()
    rig.wait_reason("UpToDate")


def test_failed_lowering_of_the_node_stops_the_tightening_of_kubepods(build):
    rig = build(cpus=4)
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    weight = rig.kubepods("cpu.weight")
    rig.machine.unplug_cpus(1)  # back to the kubelet's size, so no dry run meets the fault first
    rig.api.fail(500, method="PATCH")
    rig.run("run --once", code=1)
    assert (rig.capacity("cpu"), rig.kubepods("cpu.weight")) == ("5", weight)
    rig.node.heal()
    rig.run("run --once")
    assert rig.node.differences() == []


def test_limits_outlive_a_reload_of_systemd(rig):
    grow(rig)
    rig.run("run --once")
    rig.node.systemd.daemon_reload()
    assert rig.node.differences() == []


@pytest.mark.parametrize(
    "description",
    [
        {"kubelet": kubelet(cgroup_driver="cgroupfs")},
        {"kubelet": kubelet(cgroup_root="/custom-root")},
        {"kubelet": kubelet(cgroup_driver="cgroupfs", cgroup_root="/a/b")},
        {"kubelet": kubelet(memory_qos=True)},
        {"kubelet": kubelet(pods_per_core=10, enforce_pods=False)},
        {"kubelet": kubelet(swap_behavior="NoSwap", reserved_system_cpus="0")},
        {"kubelet": kubelet(version="1.32.3")},
        {"kubelet": kubelet(version="1.36.2")},
        {"runtime": RuntimeSettings(oci="crun")},
        {"runtime": RuntimeSettings(version="2.1.4")},
        {"runtime": RuntimeSettings(name="cri-o", version="1.36.3", oci="crun")},
        {"page_size": 65536},
    ],
)
def test_every_kind_of_node_ends_as_a_fresh_kubelet_would_have_it(build, description):
    pods = (
        *EVERY_CLASS,
        Pod("etcd", requests={"memory": "100Mi"}, static=True),
        Pod("cni", requests={"memory": "50Mi"}, priority=2000001000, priority_class="system-node-critical"),
        Pod(
            "shared",
            containers=(Container("a", {"memory": "20Mi"}), Container("b")),
            pod_requests={"memory": "99Mi"},
        ),
    )
    rig = build(pods=pods, **description)
    assert rig.json("plan")["changes"] == []
    grow(rig)
    rig.run("run --once")
    rig.node.kubelet.step()
    assert rig.node.differences() == []
    assert rig.json("plan")["changes"] == []


@pytest.mark.parametrize(
    "change",
    [
        lambda machine: machine.set_hugepages("2Mi", 64),
        lambda machine: machine.set_swap("3Gi"),
        lambda machine: machine.set_swap(0),
        lambda machine: machine.set_disk("12Gi"),
        lambda machine: (machine.plug_memory("1Gi", numa=1), machine.plug_cpus(2, numa=1)),
        lambda machine: machine.shift_memory(-62 << 20),
    ],
    ids=["huge pages", "swapon", "swapoff", "disk", "NUMA node", "virtio-mem"],
)
def test_other_resources_are_followed_and_held(rig, change):
    rig.start()
    change(rig.machine)
    assert rig.wait_for(lambda: rig.events("NodeResized"))
    rig.node.wait_converged()
    rig.stop()
    rig.node.kubelet.step()
    assert rig.node.differences() == []
    assert not rig.conditions_ever_true()


def test_swap_appears_on_a_node_that_had_none(build):
    rig = build(swap=0)
    rig.machine.set_swap("1Gi")
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    rig.node.kubelet.step()
    assert rig.api.node["status"]["nodeInfo"]["swap"] == {"capacity": 1 << 30}
    assert rig.node.differences() == []


def test_the_released_policy_holds_everything_too(build):
    rig = build(policy="older")
    rig.machine.set_swap("3Gi")
    grow(rig)
    rig.run("run --once")
    rig.node.kubelet.step()
    assert rig.node.differences() == []
    assert rig.condition()["reason"] == "UpToDate"


def test_without_a_policy_only_the_node_waits(build):
    rig = build(policy="absent")
    rig.start()
    grow(rig)
    assert "hotplug install --cluster" in rig.wait_reason("NoHoldPolicy")["message"]
    rig.wait_for(lambda: rig.pods.container("default/web/main").score() == 871)
    assert rig.kubepods("cpuset.cpus") == "0-2"
    assert rig.capacities("cpu") == ["2"]
    assert not HOLD & rig.api.annotations.keys()
    rig.api.set_policy("current")
    rig.node.wait_converged()
    rig.wait_reason("UpToDate")


def test_hold_is_released_with_its_kubelet_and_the_next_hot_add_is_held_anew(rig):
    rig.start()
    grow(rig)
    rig.node.wait_converged()
    rig.node.kubelet.stop()
    rig.wait_for(lambda: not HOLD & rig.api.annotations.keys())
    rig.node.kubelet.start()
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: rig.capacity("cpu") == "4")
    rig.node.kubelet.step()
    assert rig.capacities("cpu") == ["2", "3", "4"]
    assert "capacity/cpu=3" in rig.api.annotations["hotplug.internal/stale"]


def test_restart_and_hot_add_that_the_daemon_slept_through(rig):
    grow(rig)
    rig.run("run --once")
    rig.node.kubelet.restart()
    grow(rig)
    rig.run("run --once")
    rig.node.kubelet.step()
    assert rig.node.differences() == []


def test_static_manager_withholds_only_its_own_resource(build):
    rig = build(kubelet=kubelet(cpu_manager_policy="static"))
    rig.node.tree.write("sys/fs/cgroup/kubepods.slice/cpuset.cpus", "0-1")
    grow(rig)
    rig.run("run --once")
    assert (rig.capacity("cpu"), rig.capacity("memory")) == ("2", "4050756Ki")
    assert rig.kubepods("cpuset.cpus") == "0-1"
    assert "static CPU manager" in rig.condition()["message"]


def test_configuration_edited_under_a_running_kubelet_changes_nothing(rig):
    config = rig.node.sysroot / "var/lib/kubelet/config.yaml"
    config.write_text(config.read_text().replace("200Mi", "900Mi"))
    assert rig.json("plan")["changes"] == []
    grow(rig)
    rig.run("run --once")
    assert (rig.capacity("cpu"), rig.capacity("memory")) == ("3", "1953604Ki")
    assert rig.condition()["reason"] == "KubeletConfigMismatch"


@pytest.mark.parametrize("away", ["nothing", "api", "kubelet"])
def test_edit_staged_after_a_resize_takes_nothing_back(rig, away):
    grow(rig)
    rig.run("run --once")
    before = rig.node.observed()
    config = rig.node.sysroot / "var/lib/kubelet/config.yaml"
    config.write_text(config.read_text().replace("200Mi", "900Mi"))
    if away != "nothing":
        getattr(rig.node, away).stop()
    rig.run("run --once", code=int(away == "api"))
    assert rig.node.observed() == before


def test_kubepods_only_loosens_before_the_configuration_is_confirmed(rig):
    config = rig.node.sysroot / "var/lib/kubelet/config.yaml"
    config.write_text(config.read_text().replace("200Mi", "900Mi"))
    rig.api.stop()
    rig.machine.plug_cpus(1)
    rig.run("run --once", code=1)
    assert (rig.kubepods("memory.max"), rig.kubepods("cpuset.cpus")) == ("1685917696", "0-2")


def test_hold_is_released_by_a_daemon_that_starts_while_the_kubelet_is_down(rig):
    grow(rig)
    rig.run("run --once")
    rig.node.kubelet.stop()
    rig.start()
    rig.wait_for(lambda: not HOLD & rig.api.annotations.keys())


def switch_on_self_resizing(rig, gate="InPlaceNodeResourceResize", **settings):
    config = (rig.node.sysroot / "var/lib/kubelet/config.yaml").read_text()
    document = yaml.safe_load(config) | {"featureGates": {gate: True}}
    rig.configure(kubelet_config=str(rig.write("gate.yaml", yaml.safe_dump(document))), **settings)


@pytest.mark.parametrize("gate", ["InPlaceNodeResourceResize", "NodeResourceHotPlug"])
def test_kubelet_that_resizes_itself_gets_parts_online_and_containers_corrected_and_no_more(rig, gate):
    switch_on_self_resizing(rig, gate, online_cpus=True)
    rig.run("run --once")
    rig.machine.plug_cpus(1, online=False)
    rig.machine.plug_memory("2Gi")
    report = rig.json("run --once")
    assert {change["kind"] for change in report["changes"]} == {"machine", "container"}
    assert "resizes the node itself" in report["skipped"][0]["reason"]
    assert (rig.machine.cpus.online, rig.pods.container("default/web/main").score()) == ({0, 1, 2}, 871)
    assert rig.capacities("cpu") == ["2"]


def test_hold_is_released_for_a_kubelet_that_resizes_itself(rig):
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    rig.machine.unplug_cpus(1)
    switch_on_self_resizing(rig)
    rig.node.kubelet.restart()
    assert rig.capacity("cpu") == "3"
    rig.run("run --once")
    assert not HOLD & rig.api.annotations.keys()
    assert rig.capacity("cpu") == "2"


def test_paused_node_keeps_its_hold_and_changes_nothing(build):
    rig = build(pods=(WEB,))
    rig.start()
    grow(rig)
    rig.node.wait_converged()
    rig.api.annotate("hotplug.internal/paused", "true")
    rig.stop()
    before = rig.node.observed()
    grow(rig)
    rig.start()
    rig.wait_reason("Paused")
    rig.node.kubelet.step()
    assert rig.node.observed() == before
    assert {"name": "sim", "reason": "paused: capacity.cpu 3 → 4"} in rig.json("plan")["skipped"]
    assert "paused" in rig.run("online", code=1).stderr
    rig.api.annotate("hotplug.internal/paused", None)
    rig.node.wait_converged()


def test_another_machines_node_is_never_written(rig):
    rig.node.tree.write("proc/sys/kernel/random/boot_id", "another-boot")
    grow(rig)
    rig.run("run --once")
    assert not rig.api.stored_writes["hotplug"]
