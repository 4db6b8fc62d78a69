"""What a shrink knows beforehand, and how it names the hypervisor's parts."""

import json

import pytest

from hotplug.host.offline import take_offline
from hotplug.host.sysroot import Sysroot
from hotplug.model.idset import IdSet
from hotplug.model.machine import Parts
from hotplug.sim import Pod
from tests.integration.rig import kubelet
from tests.integration.test_damping import metric

GI, LOST = 1 << 30, "HotUnplugDetected"
AUTO = "sys/devices/system/memory/auto_online_blocks"


@pytest.fixture
def plugged(build):
    """2 GiB at boot, and then a DIMM of each size; slot 0 is the first."""

    def plug(*sizes, movable=True, **description):
        rig = build(**{"max_cpus": 8} | description)
        rig.dimms = [rig.machine.plug_memory(size, movable=movable) for size in sizes]
        rig.run("run --once")
        return rig

    return plug


def check(rig, name):
    return next(each for each in rig.json("doctor", code=None)["checks"] if each["name"] == name)


def test_memory_zone_takes_effect_where_the_kernel_is_first(build):
    rig = build(settings={"memory_zone": "online_movable"})
    assert "has no effect yet" in check(rig, "memory-zone")["detail"]
    rig.api.annotate("hotplug.internal/paused", "true")
    rig.run("run --once")
    assert rig.node.tree.read(AUTO).strip() == "online"
    rig.api.annotate("hotplug.internal/paused", None)
    rig.run("run --once")
    assert rig.node.tree.read(AUTO).strip() == "online_movable"
    assert check(rig, "memory-zone")["status"] == "ok"
    rig.write("proc/cmdline", "quiet movable_node\n")
    assert "without movable_node" in check(rig, "memory-zone")["cure"]


def test_memory_zone_never_makes_the_kernel_bring_memory_online(build):
    rig = build(auto_online=False, settings={"memory_zone": "online_movable"})
    rig.write("etc/udev/rules.d/40-mem.rules", 'SUBSYSTEM=="memory", ACTION=="add", ATTR{state}="online"\n')
    rig.run("run --once")
    assert rig.node.tree.read(AUTO).strip() == "offline"
    assert "memhp_default_state=online " in check(rig, "memory-zone")["cure"]


def test_the_range_is_on_the_node_and_shown_everywhere(plugged):
    rig = plugged("1Gi", cpus=4, kubelet=kubelet(reserved_system_cpus="0,1"))
    rig.machine.plug_memory("512Mi", movable=False)
    rig.machine.plug_memory("256Mi", virtio_mem=True)
    daemon = rig.start()
    expected = {"min_cpus": 2, "max_cpus": 8, "min_memory_bytes": 5 * GI // 2, "free_slots": 14}
    assert (
        json.loads(rig.from_laptop("status -o json").stdout)["range"]
        == rig.json("status")["range"]
        == expected
    )
    assert "2-8 CPUs, from 2.5 GiB" in rig.fleet().stdout
    assert "shrink to 2 CPUs and 2.5 GiB" in rig.from_laptop("doctor").stdout
    assert "the DIMM in slot 1" in check(rig, "room-to-shrink")["detail"]
    assert (metric(daemon, "memory_bytes", size="min"), metric(daemon, "cpus", size="max")) == (2.5 * GI, 8)
    rig.machine.plug_memory("1Gi", movable=False)
    rig.wait_for(lambda: rig.state()["readiness"]["range"]["min_memory_bytes"] == 7 * GI // 2)


def test_a_plan_for_more_cpus_than_are_possible_warns(plugged):
    rig = plugged()
    assert "room for only 8 CPUs" in rig.run("plan --cpus 16").stderr
    assert not rig.run("plan --cpus 8").stderr


@pytest.mark.parametrize("flags", ["", "--offline"])
def test_whole_dimms_are_chosen_and_named(plugged, flags):
    rig = plugged("512Mi", "1Gi", "512Mi", "2Gi")
    dimms = rig.json(f"shrink prepare --memory 4608Mi {flags} --dry-run")["dimms"]
    assert dimms == [
        {"slot": 1, "address": 5 * GI // 2, "size_bytes": GI, "blocks": "20-27"},
        {"slot": 2, "address": 7 * GI // 2, "size_bytes": GI // 2, "blocks": "28-31"},
    ]
    said = rig.run(f"shrink prepare --memory 4608Mi {flags}").stdout
    assert "Unplug the DIMM in slot 1 (1 GiB at 0xa0000000) and the DIMM in slot 2" in said
    assert rig.machine.memory.offline == (set(range(20, 32)) if flags else set())


def test_a_movable_dimm_goes_before_a_higher_one_in_a_kernel_zone(plugged):
    rig = plugged("1Gi")
    rig.machine.plug_memory("1Gi", movable=False)
    assert [each["slot"] for each in rig.json("shrink prepare --memory 3Gi")["dimms"]] == [0]


def test_for_virtio_mem_the_size_to_request_is_given(plugged):
    rig = plugged("2Gi")
    rig.machine.plug_memory("1Gi", virtio_mem=True)
    assert "Request 768Mi of virtio-mem" in rig.run("shrink prepare --memory 4864Mi --dry-run").stdout
    result = rig.json("shrink prepare --memory 2560Mi")
    assert (len(result["dimms"]), result["virtio_mem"]) == (
        1,
        {"reduce_by_bytes": GI // 2, "request_bytes": GI // 2},
    )


def test_a_size_that_no_whole_dimms_make_gets_a_warning(plugged):
    assert (
        "No whole DIMMs make 512 MiB: the machine has 1 GiB in slot 0"
        in plugged("1Gi").run("shrink prepare --memory 2560Mi").stderr
    )


def test_a_request_can_name_the_parts(plugged):
    rig = plugged("1Gi", "1Gi", cpus=4)
    result = rig.json("shrink prepare --remove-dimm 0 --remove-cpus 1-2 --offline")
    assert (result["unplug"], result["cpus"]) == ({"cpus": "1-2", "blocks": "16-23"}, 2)


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--remove-dimm 3", 2, "slot 3 holds no DIMM. Give one of 0"),
        ("--remove-cpus 5", 2, "CPU 5 is not online"),
        ("--remove-cpus 0", 1, "CPU 0 cannot go"),
        ("--remove-cpus 0-1", 1, "CPU 0 cannot go"),
        ("--remove-cpus one", 2, "Write it like 0-3,8"),
        ("--remove-dimm 0 --memory 2Gi", 2, "either the size to keep or the parts"),
    ],
)
def test_parts_that_cannot_go_are_refused(plugged, flags, code, words):
    rig = plugged("1Gi")
    assert words in rig.run(f"shrink prepare {flags}", code).stderr
    assert "shrink" not in rig.state()


def test_blocks_in_a_kernel_zone_are_never_called_safe_without_a_warning(plugged):
    rig = plugged("1Gi", movable=False)
    assert rig.json("shrink prepare --memory 2Gi --offline --dry-run")["kernel_zone_blocks"] == "16-23"
    assert "may never let go of memory blocks 16-23" in rig.run("shrink prepare --memory 2Gi").stderr


def test_no_pod_is_evicted_for_memory_in_a_kernel_zone(plugged):
    rig = plugged("2Gi", movable=False, pods=())
    rig.pods.add(Pod("big", {"memory": "3Gi"}))
    evict = "shrink prepare --memory 2Gi --evict"
    for flags in ("--offline --dry-run", ""):
        assert "memory blocks 16-31" in rig.run(f"{evict} {flags}", code=1).stderr
    rig.pods.set_memory_use("big", "2Gi")  # so that not all of it can be tried first
    rig.run(f"{evict} --offline", code=1)
    rig.pods.set_memory_use("big", 0)
    rig.machine.refuse_offline([17])
    assert "memory block 17" in rig.run(f"{evict} --offline", code=1).stderr
    assert rig.pods.evictions == []
    rig.node.heal()
    assert rig.json(f"{evict} --offline")["evicted"] == ["default/big"]


def test_named_cpus_are_given_back_and_checked_without_offline(plugged):
    rig = plugged(cpus=4)
    assert "Unplug CPU 1," in rig.run("shrink prepare --remove-cpus 1").stdout
    rig.machine.unplug_cpus([3])
    assert "still has CPU 1" in rig.run("shrink finish").stderr


def test_a_nodes_own_shrinks_are_no_restlessness(plugged):
    rig = plugged(cpus=3, settings={"check_interval": "1s"})
    rig.start()
    for _ in range(3):
        rig.run("shrink prepare --cpus 2 --offline")
        rig.run("shrink abort")
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: rig.state()["actual"]["cpus"] == "0-3")


def test_sibling_threads_with_smt_off_are_not_reported(plugged):
    rig = plugged(cpus=4)
    rig.write("sys/devices/system/cpu/smt/control", "off\n")
    rig.machine.offline_cpus([2, 3])
    assert (rig.json("status")["offline"]["cpus"], rig.json("online --all")["problems"]) == ("", [])
    assert rig.machine.cpus.online == {0, 1}


def test_a_dimm_that_the_guest_refuses_is_named(plugged):
    rig = plugged("1Gi")
    rig.run("shrink prepare --memory 2Gi")
    assert (
        "asked for the DIMM in slot 0 (1 GiB at 0x80000000), the guest has refused"
        in rig.run("shrink finish", code=1).stderr
    )


def test_the_wrong_dimm_is_said_to_be_so_and_an_abort_mends_it(plugged):
    rig = plugged("1Gi", "1Gi")
    rig.start()
    rig.run("shrink prepare --memory 3Gi --offline")
    rig.machine.unplug_memory(rig.dimms[0])
    rig.wait_for(
        lambda: (
            "wrong DIMM was pulled: slot 0, in place of the DIMM in slot 1" in rig.condition(LOST)["message"]
        )
    )
    assert "shrink abort" in rig.run("shrink finish", code=1).stderr
    rig.run("shrink abort")
    rig.wait_reason("NothingLost", LOST)
    rig.node.wait_converged()


def test_another_dimm_of_the_same_size_only_gets_a_warning(plugged):
    rig = plugged("1Gi", "1Gi")
    rig.run("shrink prepare --memory 3Gi")
    rig.machine.unplug_memory(rig.dimms[0])
    assert "wrong DIMM" in rig.run("shrink finish").stderr


def test_parts_that_a_finished_shrink_left_plugged_in_stay_in_sight(plugged):
    rig = plugged("1Gi", cpus=3)
    daemon, parts = rig.start(), "CPU 2 and memory blocks 16-23 (1 GiB)"
    rig.run("shrink prepare --cpus 2 --memory 2Gi --offline")
    assert f"Still plugged in, but offline: {parts}" in rig.run("shrink finish").stderr
    for run in (rig.run, rig.from_laptop):
        for command, code in (("status", 0), ("doctor", 0), ("wait --cpus 3 --timeout 0", 3)):
            assert parts in " ".join(run(command, code).output.split()), command
    assert (metric(daemon, "offline_cpus"), metric(daemon, "offline_memory_bytes")) == (1, GI)
    rig.run("online --all")
    rig.run("wait --cpus 3 --memory 3Gi")
    assert rig.json("status")["range"]["min_memory_bytes"] == 2 * GI


def test_a_shrink_that_takes_page_cache_says_so(plugged):
    rig = plugged("2Gi")
    assert "page cache" not in rig.run("shrink prepare --memory 2Gi --dry-run").output
    rig.pods.set_memory_use("web", "3Gi", inactive_file="2560Mi")
    for flags in ("--dry-run", ""):
        assert "of page cache" in rig.run(f"shrink prepare --memory 2Gi {flags}").output


def test_a_movable_block_that_is_busy_is_tried_again_and_its_zone_is_not_blamed(plugged):
    rig = plugged("1Gi")
    rig.machine.refuse_offline(rig.dimms[0][-1:])
    said = rig.run("shrink prepare --memory 2Gi --offline", code=1).stderr
    assert ("busy or pinned" in said, "came online as movable" in said) == (True, False)

    class BusyTwice(Sysroot):
        refusals = 2

        def write_within(self, name, text, *, timeout):
            self.refusals -= 1
            return self.refusals < 0 and super().write_within(name, text, timeout=timeout)

    rig.node.heal()
    take_offline(BusyTwice(rig.node.sysroot), Parts(blocks=IdSet.of(rig.dimms[0][:1])), timeout=30)
    assert rig.machine.memory.offline == {rig.dimms[0][0]}
