"""Surprise unplugs, balloons and the outside cap."""

import time

import pytest

from hotplug.sim import Pod
from hotplug.sim.pods import schedulable
from tests.integration.rig import WEB, kubelet

LOST = "HotUnplugDetected"
CAP = "etc/hotplug/cap.yaml"
CROWD = (
    Pod("agent", requests={"cpu": "600m"}, owner="DaemonSet"),
    Pod("db", requests={"cpu": "1"}, priority=100),
    Pod("batch", requests={"cpu": "1"}),
)


def test_loss_is_reported_and_clears_when_the_resources_return(build):
    rig = build(cpus=4, memory="4Gi")
    rig.start()
    rig.machine.offline_cpus([2])
    blocks = rig.machine.unplug_memory("1Gi")
    rig.wait_for(lambda: "CPU 2 and 1 GiB of memory" in rig.condition(LOST)["message"])
    assert "still fit" in rig.condition(LOST)["message"]
    rig.node.wait_converged()
    assert rig.wait_for(lambda: rig.events(LOST))
    rig.machine.online_cpus([2])
    rig.machine.plug_memory(f"{len(blocks) * 128}Mi")
    rig.wait_reason("NothingLost", LOST)
    rig.node.wait_converged()
    assert "hotplug.internal/stale" not in rig.api.annotations


def test_losing_what_was_hot_added_is_a_loss_until_accepted(rig):
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    rig.machine.unplug_cpus(1)
    rig.run("run --once")
    assert rig.condition(LOST)["status"] == "True"
    assert "CPU 2" in rig.run("accept").stdout
    assert rig.condition(LOST)["status"] == "False"
    assert "lost nothing" in rig.run("accept").stdout


def test_accept_works_from_a_laptop(rig):
    rig.start()
    rig.machine.offline_cpus([1])
    rig.wait_reason("ResourcesLost", LOST)
    rig.from_laptop("accept")
    rig.wait_reason("NothingLost", LOST)


def test_loss_before_the_first_run_is_found(build):
    rig = build(memory="4Gi")
    rig.machine.offline_cpus([1])
    rig.machine.unplug_memory("512Mi")
    rig.run("run --once")
    assert "CPU 1 and 512 MiB" in rig.condition(LOST)["message"]


def test_reboot_makes_the_smaller_size_normal(build):
    rig = build(cpus=3)
    rig.run("run --once")
    rig.machine.unplug_cpus(1)
    rig.run("run --once")
    rig.node.reboot()
    rig.run("run --once")
    assert rig.condition(LOST)["status"] == "False"
    assert "hotplug.internal/stale" not in rig.api.annotations


def test_memory_limit_stays_above_use_and_follows_it_down(build):
    rig = build(memory="4Gi", pods=(Pod("hog", requests={"memory": "100Mi"}, memory_use="1700Mi"),))
    rig.start()
    rig.machine.unplug_memory("2Gi")
    rig.wait_for(lambda: int(rig.kubepods("memory.max")) < 3 << 30)
    rig.node.kubelet.step()
    assert int(rig.kubepods("memory.max")) * 0.95 > 1700 << 20
    assert not rig.node.kubelet.evicted
    rig.pods.set_memory_use("hog", "100Mi")
    rig.node.wait_converged()


def test_allocatable_stops_at_zero(build):
    rig = build(cpus=4, kubelet=kubelet(system_reserved={"cpu": "2"}))
    rig.machine.unplug_cpus(3)
    rig.run("run --once")
    assert rig.api.node["status"]["allocatable"]["cpu"] == "0"


def test_default_response_only_names_what_no_longer_fits(build):
    rig = build(cpus=4, pods=CROWD)
    rig.machine.unplug_cpus(2)
    rig.run("run --once")
    assert "no longer fit" in rig.condition(LOST)["message"]
    # Made within one second, so either may count as the younger.
    assert rig.json("status")["refused_pods"] in (["default/batch"], ["default/db"])
    assert {rig.pods.get(pod.name).phase for pod in CROWD} == {"Running"}
    assert not rig.api.node["spec"].get("unschedulable")


def test_status_names_pinned_containers_and_reserved_cpus_that_are_gone(build):
    pinned = Pod("pinned", limits={"cpu": "1", "memory": "64Mi"})
    rig = build(
        cpus=4, pods=(pinned,), kubelet=kubelet(cpu_manager_policy="static", reserved_system_cpus="3")
    )
    rig.pin("pinned", "1-2")
    rig.machine.offline_cpus([2, 3])
    status = rig.json("status")
    assert status["pinned_containers_that_lost_cpus"] == {"default/pinned/main": "2"}
    assert status["reserved_cpus_gone"] == "3"


def cordoned(rig):
    return rig.api.node["spec"].get("unschedulable", False)


def test_our_cordon_is_lifted_when_the_resources_return(build):
    rig = build(settings={"on_unplug": "cordon"})
    rig.start()
    rig.machine.offline_cpus([1])
    rig.wait_for(lambda: cordoned(rig))
    assert "hotplug has cordoned" in rig.condition(LOST)["message"]
    assert rig.json("status")["cordoned_by_hotplug"]
    rig.machine.online_cpus([1])
    rig.wait_for(lambda: not cordoned(rig))


def test_the_node_opens_only_after_the_condition_has_cleared_and_the_plan_says_so(build):
    rig = build(settings={"on_unplug": "cordon"})
    rig.machine.offline_cpus([1])
    rig.run("run --once")
    rig.machine.online_cpus([1])
    planned, since = rig.json("plan")["changes"], len(rig.api.history)
    assert rig.json("run --once")["changes"] == planned
    assert not cordoned(rig)
    opened = next(each.node for each in list(rig.api.history)[since:] if schedulable(each.node))
    assert [each["status"] for each in opened["status"]["conditions"] if each["type"] == LOST] == ["False"]


def test_our_cordon_is_the_operators_after_a_reboot_as_a_drain_may_have_come_between(build):
    rig = build(settings={"on_unplug": "cordon"})
    rig.machine.offline_cpus([1])
    rig.run("run --once")
    assert cordoned(rig)
    rig.cordon(True)  # all that a drain writes to the Node, and it changes nothing
    rig.node.reboot()
    rig.run("run --once")
    assert cordoned(rig)
    assert not rig.json("status")["cordoned_by_hotplug"]
    assert ["kubectl uncordon sim" in message for message in rig.events("CordonKept")] == [True]


def test_uninstall_after_a_reboot_leaves_the_cordon_too(build):
    rig = build(settings={"on_unplug": "cordon"})
    rig.machine.offline_cpus([1])
    rig.run("run --once")
    rig.node.reboot()
    rig.run("uninstall")
    assert cordoned(rig)


@pytest.mark.parametrize("when", ["before", "after lifting ours"])
def test_an_operators_cordon_is_never_lifted(build, when):
    rig = build(settings={"on_unplug": "cordon"})
    if when == "before":
        rig.cordon(True)
    rig.machine.offline_cpus([1])
    rig.run("run --once")
    if when != "before":
        rig.cordon(False)
        rig.run("run --once")
        assert not cordoned(rig)
        rig.cordon(True)
    rig.machine.online_cpus([1])
    rig.run("run --once")
    assert cordoned(rig)


def test_evict_response_takes_only_the_least_important_pod(build):
    rig = build(cpus=4, pods=CROWD, settings={"on_unplug": "evict"})
    rig.start()
    rig.machine.unplug_cpus(2)
    rig.wait_for(lambda: "still fit" in rig.condition(LOST)["message"])
    assert rig.pod_names() == {"agent", "db"}


def test_nothing_is_evicted_from_a_node_that_would_take_it_straight_back(build):
    rig = build(cpus=4, pods=CROWD, policy="absent", settings={"on_unplug": "evict"})
    rig.machine.unplug_cpus(2)
    rig.run("run --once")
    assert rig.pod_names() == {"agent", "db", "batch"}


def test_balloon_is_followed_both_ways_with_no_error(build):
    rig = build(memory="4Gi", settings={"balloon_settle": "50ms"})
    rig.start()
    full = rig.capacity("memory")
    rig.machine.set_balloon("1Gi")
    rig.wait_for(lambda: rig.capacity("memory") == f"{int(full[:-2]) - (1 << 20)}Ki")
    rig.node.wait_converged()
    rig.machine.set_balloon(0)
    rig.wait_for(lambda: rig.capacity("memory") == full)
    assert not rig.conditions_ever_true()


@pytest.mark.parametrize(
    ("settings", "falls"), [({"balloon_settle": "1h"}, ["3002180Ki"]), ({"balloon": "ignore"}, [])]
)
def test_swinging_or_ignored_balloon_hides_no_real_change(build, settings, falls):
    rig = build(memory="4Gi", settings=settings)
    rig.start()
    full = rig.capacity("memory")
    for cpus, size in enumerate(("1Gi", "256Mi", "1Gi"), start=3):
        rig.machine.set_balloon(size)
        rig.machine.plug_cpus(1)
        rig.wait_for(lambda cpus=cpus: rig.capacity("cpu") == str(cpus))
    assert rig.capacities("memory") == [full, *falls]
    rig.machine.unplug_memory("512Mi")
    assert "512 MiB" in rig.wait_reason("ResourcesLost", LOST)["message"]


def test_cap_lowers_and_its_removal_restores(build):
    rig = build(cpus=4, pods=(WEB,))
    rig.start()
    path = rig.write(CAP, "cpus: 3\nmemory: 64Gi\n")
    rig.wait_for(lambda: rig.capacity("cpu") == "3")
    rig.node.kubelet.step()
    assert (rig.capacity("cpu"), rig.capacity("memory")) == ("3", "1953604Ki")
    path.unlink()
    rig.wait_for(lambda: rig.capacity("cpu") == "4")
    assert not rig.conditions_ever_true()


@pytest.mark.parametrize(
    "text",
    ["", "cpus: 1", "cpus: 0\n", "cpu: 2\n", "memory: 3\n", '{"cpus": ', "cpus:\nmemory: 1Gi\n", "[\n"],
)
def test_bad_cap_keeps_the_last_good_one(build, text):
    rig = build(cpus=4)
    rig.write(CAP, "cpus: 3\n")
    rig.run("run --once")
    rig.write(CAP, text)
    rig.run("run --once")
    assert rig.capacity("cpu") == "3"
    assert rig.condition()["reason"] == "BadCapFile"
    assert "cap.yaml" in rig.condition()["message"]


def test_cap_is_lifted_while_a_kubelet_admits_pods_that_exceed_it(build):
    rig = build(cpus=4, pods=(Pod("big", requests={"cpu": "3"}),))
    rig.write(CAP, "cpus: 2\n")
    rig.run("run --once")
    assert rig.json("status")["refused_pods"] == ["default/big"]
    rig.node.kubelet.stop()
    rig.run("run --once")
    rig.node.kubelet.start()
    rig.run("run --once")
    assert (rig.pods.get("big").phase, rig.capacity("cpu")) == ("Running", "4")
    wiring = rig.wiring()
    wiring.clock.now = lambda: time.time() + 120
    wiring.one_shot.run_node()
    assert rig.capacity("cpu") == "2"


def test_eviction_stops_at_a_budget_and_says_so(build):
    rig = build(cpus=4, pods=CROWD, settings={"on_unplug": "evict"})
    rig.pods.set_budget("batch", 0)
    rig.machine.unplug_cpus(3)
    assert "budget forbids evicting default/batch" in rig.json("run --once")["skipped"][0]["reason"]
    assert rig.pod_names() == {"agent", "db", "batch"}
    rig.pods.set_budget("batch", 1)
    rig.run("run --once")
    assert any(each.startswith("Evicted default/batch, which no longer fits.") for each in rig.events(LOST))


def test_lost_cpu_is_no_reason_to_evict_for_a_balloon(build):
    rig = build(cpus=4, memory="4Gi", pods=(Pod("big", {"memory": "3Gi"}),), settings={"on_unplug": "evict"})
    rig.run("run --once")
    rig.machine.unplug_cpus(1)
    rig.machine.set_balloon("2Gi")
    rig.run("run --once")
    assert rig.pod_names() == {"big"}


def test_commands_take_the_installed_daemons_settings(build):
    rig = build(cpus=4)
    rig.write("other.yaml", "cpus: 2\n")
    unit = "[Service]\nEnvironment=HOTPLUG_CAP_FILE=/other.yaml\nExecStart=/usr/local/bin/hotplug run\n"
    rig.write("etc/systemd/system/hotplug.service", unit)
    for command in ("run --once", "online", "accept"):
        rig.run(command)
    assert rig.capacities("cpu") == ["4", "2"]


def test_cap_that_comes_and_goes_between_two_checks_is_not_left_in_force(build, monkeypatch):
    monkeypatch.setattr("hotplug.daemon.service.fingerprint", lambda _: "the checks never see it")
    rig = build(cpus=4)
    rig.start(check_interval=1)
    rig.api.annotate("hotplug.internal/state", None)
    rig.wait_for(lambda: "hotplug.internal/state" in rig.api.annotations)  # so the watch is running
    path = rig.write(CAP, "cpus: 3\n")
    rig.api.annotate("hotplug.internal/paused", "false")
    rig.wait_for(lambda: rig.events("NodeResized"))
    path.unlink()
    rig.wait_for(lambda: rig.capacities("cpu") == ["4", "3", "4"])
