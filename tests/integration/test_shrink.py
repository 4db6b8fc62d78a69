import pytest

from hotplug.host.cgroups import KubepodsGroup
from hotplug.sim import Pod
from tests.integration.rig import WEB, kubelet

CROWD = (
    Pod("agent", requests={"cpu": "600m"}, owner="DaemonSet"),
    Pod("db", requests={"cpu": "1"}, priority=100),
    Pod("batch", requests={"cpu": "1"}),
    Pod("tiny", requests={"cpu": "10m"}),
)
PREPARE = "shrink prepare --cpus 2 --memory 2Gi"


@pytest.fixture
def grown(build):
    def grow(**description):
        rig = build(**description)
        rig.machine.plug_cpus(2)
        rig.blocks = rig.machine.plug_memory("2Gi")
        rig.start()
        rig.node.wait_converged()
        return rig

    return grow


def assert_restored(rig):
    rig.wait_for(lambda: rig.capacity("cpu") == "4" and rig.capacity("memory") == "4050756Ki")
    rig.node.wait_converged()
    assert rig.json("status")["shrink"] is None
    assert not rig.conditions_ever_true()


@pytest.mark.parametrize("flags", ["", "--offline"])
def test_prepare_unplug_finish_raises_no_condition(grown, flags):
    rig = grown()
    result = rig.json(f"{PREPARE} {flags}")
    assert result["unplug"] == ({"cpus": "2-3", "blocks": "16-31"} if flags else {"cpus": "", "blocks": ""})
    assert (rig.capacity("cpu"), rig.capacity("memory")) == ("2", "1953604Ki")
    assert rig.kubepods("memory.max") == "1685917696"
    rig.machine.unplug_cpus(2)
    rig.machine.unplug_memory(rig.blocks)
    rig.run("shrink finish")
    rig.node.wait_converged()
    assert not rig.conditions_ever_true()
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: rig.capacity("cpu") == "3")


def test_finish_refuses_while_the_resources_are_still_there(grown):
    rig = grown()
    rig.run(PREPARE)
    assert "2 CPUs and 2 GiB" in rig.run("shrink finish", code=1).stderr
    assert rig.capacity("cpu") == "2"


def test_taking_more_than_was_prepared_is_an_unplug(grown):
    rig = grown()
    rig.run("shrink prepare --cpus 3")
    rig.machine.unplug_cpus(2)
    rig.wait_reason("ResourcesLost", "HotUnplugDetected")


def test_dry_run_shows_it_all_and_changes_nothing(grown):
    rig = grown(pods=CROWD)
    before = rig.node.observed()
    result = rig.json(f"{PREPARE} --evict --offline --dry-run")
    assert result["must_go"] == ["default/batch"]
    assert result["unplug"] == {"cpus": "2-3", "blocks": "16-31"}
    assert {"capacity.cpu", "memory.max"} <= {change["field"] for change in result["changes"]}
    assert rig.node.observed() == before
    assert "default/batch" in rig.run(f"{PREPARE} --dry-run", code=1).stdout


def test_shrink_that_does_not_fit_names_the_pods_and_changes_nothing(grown):
    rig = grown(pods=CROWD)
    calls = len(rig.node.systemd.calls)
    assert rig.json(PREPARE, code=1) == {"ready": False, "must_go": ["default/batch"]}
    assert rig.capacities("cpu") == ["2", "4"]
    assert len(rig.node.systemd.calls) == calls
    assert_restored(rig)


def test_present_use_counts_as_well_as_requests(grown):
    rig = grown(pods=(WEB, Pod("hog")))
    rig.pods.set_memory_use("hog", "2Gi")
    assert rig.json(PREPARE, code=1)["must_go"] == ["default/hog"]


def test_evict_makes_room(grown):
    rig = grown(pods=CROWD)
    assert rig.json(f"{PREPARE} --evict")["evicted"] == ["default/batch"]
    assert rig.pod_names() == {"agent", "db", "tiny"}


def test_disruption_budget_makes_it_time_out_with_all_restored(grown):
    rig = grown(pods=CROWD)
    rig.pods.set_budget("batch", 0)
    assert (
        "budget forbids evicting default/batch"
        in rig.run(f"{PREPARE} --evict --timeout 200ms", code=1).stderr
    )
    assert len(rig.pod_names()) == 4
    assert_restored(rig)


def test_protected_pods_are_never_evicted(grown):
    pods = (
        Pod("agent", requests={"cpu": "700m"}, owner="DaemonSet"),
        Pod("etcd", requests={"cpu": "100m"}, static=True),
        Pod("dns", requests={"cpu": "100m"}, priority=2000000000),
        WEB,
    )
    rig = grown(pods=pods)
    assert "alone do not fit" in rig.run("shrink prepare --cpus 1 --evict", code=1).stderr
    assert len(rig.pod_names()) == 4


def test_block_that_stays_online_is_reported_and_the_rest_put_back(grown):
    rig = grown()
    rig.machine.refuse_offline([20])
    writes = []
    rig.node.on_write(lambda write: write.target.endswith("memory31/state") and writes.append(write.value))
    assert "memory block 20" in rig.run(f"{PREPARE} --offline", code=1).stderr
    assert_restored(rig)
    assert rig.node.tree.read("sys/devices/system/memory/memory31/valid_zones").strip() == "Movable"
    assert "offline" not in writes[writes.index("online_movable") :]


def test_offline_spares_reserved_and_pinned_cpus(build):
    pinned = Pod("pinned", limits={"cpu": "1", "memory": "64Mi"})
    rig = build(
        cpus=5, pods=(pinned,), kubelet=kubelet(cpu_manager_policy="static", reserved_system_cpus="0,4")
    )
    rig.pin("pinned", "2-3")
    assert "Keep at least 4" in rig.run("shrink prepare --cpus 3 --offline", code=1).stderr
    result = rig.json("shrink prepare --cpus 4 --offline")
    assert (result["keep_cpus"], result["unplug"]["cpus"]) == ("0,2-4", "1")


def test_prepared_shrink_outlives_the_daemon_and_can_be_aborted(grown):
    rig = grown()
    rig.run(f"{PREPARE} --offline")
    rig.stop()
    rig.start()
    assert rig.json("status")["shrink"]["to"] == {"cpus": 2, "memory_bytes": 2000490496}
    assert "already prepared" in rig.run("shrink prepare --cpus 1", code=1).stderr
    rig.run("shrink abort")
    assert_restored(rig)
    assert rig.json("shrink abort") == {"aborted": False}


def test_a_new_cpu_in_the_place_of_one_that_was_given_back_is_not_brought_online(grown):
    rig = grown()
    rig.run("shrink prepare --cpus 3 --offline")
    rig.machine.unplug_cpus([3])
    rig.run("run --once")
    rig.machine.plug_cpus(1, online=False)
    rig.run("shrink abort")
    assert rig.machine.cpus.online == {0, 1, 2}


def test_deadline_restores_everything(grown):
    rig = grown()
    rig.run(f"{PREPARE} --offline --deadline 2s")
    assert "2" in rig.capacities("cpu")[1:]
    assert_restored(rig)


def test_no_policy_no_shrink(build):
    rig = build(cpus=4, policy="absent")
    assert "install --cluster" in rig.run("shrink prepare --cpus 2", code=1).stderr
    assert not rig.api.stored_writes["hotplug"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cpus 9", "more than the 2 online"),
        ("--cpus 2", "nothing to give back"),
        ("--memory 9Gi", "only 2 GiB"),
        ("--memory 256Mi", "leave pods nothing"),
        ("--memory 1500Mi --offline", "whole blocks"),
        ("--memory 2", "Give a unit"),
        ("", "--cpus, --memory or both"),
    ],
)
def test_senseless_size_is_refused_with_nothing_changed(rig, flags, words):
    assert words in rig.run(f"shrink prepare {flags}", code=2).stderr
    assert not rig.api.stored_writes["hotplug"]


def test_huge_pages_are_no_room_for_memory_in_use(build):
    rig = build(memory="8Gi", hugepages={"2Mi": 1536}, pods=(Pod("hog", memory_use="4Gi"),))
    assert rig.json("shrink prepare --memory 6Gi", code=1)["must_go"] == ["default/hog"]


def test_earlier_loss_is_not_swallowed_by_a_shrink(grown):
    rig = grown()
    rig.machine.unplug_cpus(1)
    assert "hotplug accept" in rig.run("shrink prepare --cpus 2", code=1).stderr


def test_balloon_that_deflates_meanwhile_does_not_stop_finish(build):
    rig = build(memory="8Gi")
    rig.machine.set_balloon("1Gi")
    assert "only a daemon enforces" in rig.run("shrink prepare --memory 6Gi").stderr
    rig.machine.set_balloon(0)
    rig.machine.unplug_memory("2Gi")
    rig.run("shrink finish")
    assert rig.condition("HotUnplugDetected")["status"] == "False"


@pytest.mark.parametrize("in_flight", [False, True])
def test_a_kubelet_that_restarts_in_mid_pass_is_not_taken_to_have_measured_the_target(
    build, monkeypatch, in_flight
):
    rig = build(cpus=4)
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    rig.node.kubelet.restart()
    rig.run("run --once")
    write, starts = KubepodsGroup.write, rig.node.kubelet.starts

    def restarting(*arguments):
        if not in_flight:
            write(*arguments)
        if rig.node.kubelet.starts == starts:
            rig.node.clock.advance(300)  # the policy lets a heartbeat through only this often
            rig.node.kubelet.restart()
        if in_flight:
            write(*arguments)

    monkeypatch.setattr(KubepodsGroup, "write", restarting)
    rig.run(PREPARE)
    assert rig.node.kubelet.starts == starts + 1
    rig.node.kubelet.report()
    assert rig.capacities("cpu") == ["4", "2"]
