"""When capacity is given back, and how much. A node of N GiB offers N GiB less 380 MiB."""

import pytest

from hotplug.model.resize import Wanted
from hotplug.model.vm import VmDimm
from hotplug.planning.autoscaling.snapshot import CancelShrink, Resize
from tests.unit.cluster_objects import GIB, NOW, OURS, World, node, pod

FLOOR = {"min-cpus": "1", "min-memory": "1Gi"}


def large(*pods, annotations=FLOOR, most=("8", "16Gi"), **more):
    world = World(
        [node("a", 8, "16Gi", annotations=annotations, most=most)], pods, **{"headroom_percent": 25} | more
    )
    assert world.plan() == {}
    return world


def test_after_ten_minutes_a_node_shrinks_to_its_peak_and_the_headroom():
    world = large(pod("web", "2", "4Gi", on="a"))
    assert world.plan(after=599) == {}
    assert world.plan(after=1) == {"a": (3, 5.375)}


def test_a_short_peak_counts_for_ten_minutes_after_it_has_gone():
    world = large(pod("job", "7", "14Gi", on="a"))
    assert world.plan(after=300) == {}
    world.pods = []
    assert world.plan(after=5) == {}
    assert world.plan(after=599) == {}
    assert world.plan(after=2) == {"a": (1, 1)}


def test_the_minimum_is_the_size_at_which_the_node_was_first_met():
    world = World([node("a")])
    assert world.plan() == world.plan(after=6000) == {}
    world.pods = [pod("p", "5", "9Gi")]
    world.plan(after=1)
    world.end("a")
    world.pods = []
    assert world.plan(after=1) == world.plan(after=599) == {}
    assert world.plan(after=1) == {"a": (2, 4)}


def test_a_resource_with_no_maximum_is_never_moved():
    world = large(most=(None, "16Gi"))
    assert world.plan(after=600) == {"a": (8, 1)}
    assert world.steps(Resize)[0].wanted == Wanted.exactly(memory=GIB, only="shrink")


def test_only_whole_dimms_leave():
    dimms = {
        "removal": "any",
        "dimms": (VmDimm(slot=0, size_bytes=4 * GIB), VmDimm(slot=1, size_bytes=8 * GIB)),
    }
    assert large(pod("web", "7", "4Gi", on="a"), machines={"a": dimms}).plan(after=600) == {"a": (8, 8)}
    assert large(pod("web", "7", "10Gi", on="a"), machines={"a": dimms}).plan(after=600) == {}


def test_the_wait_begins_again_after_a_pause():
    world = large()
    world.nodes["a"]["metadata"]["annotations"][f"{OURS}paused"] = "true"
    assert world.plan(after=600) == {}
    del world.nodes["a"]["metadata"]["annotations"][f"{OURS}paused"]
    assert world.plan(after=5) == {}
    assert world.plan(after=600) == {"a": (1, 1)}


def test_a_node_that_declines_is_asked_later_for_less_and_may_still_grow():
    world = large(pod("web", "7", on="a"), most=("16", "16Gi"))
    assert world.plan(after=600) == {"a": (8, 1)}
    world.end("a", "refused")
    assert world.plan(after=1) == world.plan(after=1199) == {}
    assert world.plan(after=1) == {"a": (8, 8.5)}
    world.end("a", "refused")
    world.pods.append(pod("p", "1"))
    assert world.plan(after=1) == {"a": (9, 16)}


@pytest.mark.parametrize(("cpu", "cancels"), [("500m", False), ("4", True), ("10", True)])
def test_a_pod_that_needs_what_is_being_given_back_cancels_the_shrink(cpu, cancels):
    world = large(most=("16", "16Gi"))
    world.plan(after=600)
    world.pods = [pod("p", cpu, since=world.now)]
    assert world.plan(after=1) == {}
    assert [step.node for step in world.steps(CancelShrink)] == ["a"] * cancels


def test_a_new_leader_undoes_an_interrupted_shrink():
    world = large()
    world.plan(after=600)
    world.abandon("a")
    world.plan(after=20)
    assert [(step.resumed, step.wanted) for step in world.steps(Resize)] == [(True, Wanted(only="shrink"))]


def test_shrinks_leave_half_of_the_slots_to_growth():
    world = World([node(name, 8, annotations=FLOOR) for name in "abcdef"], max_concurrent=4)
    world.plan()
    assert len(world.plan(after=600)) == 2


def test_a_pod_that_never_used_the_room_does_not_keep_it():
    world = large(pod("stuck", "4", since=NOW - 60))
    assert world.plan(after=600) == {"a": (1, 1)}
    world.plan(after=1)
    assert not world.steps(CancelShrink)


def test_growth_for_a_pod_that_can_no_longer_go_there_is_given_back():
    world = World([node("a")], [pod("p", "3")])
    world.plan()
    world.end("a")
    world.nodes["a"]["spec"]["taints"] = [{"key": "gpu", "effect": "NoSchedule"}]
    world.plan(after=1)
    assert world.plan(after=600) == {"a": (2, 4)}


def test_a_job_that_runs_every_quarter_of_an_hour_soon_keeps_its_room():
    world, resizes = World([node("a")]), []
    for second in range(0, 3 * 3600, 30):
        name, age = f"job-{second // 900}", second % 900
        world.pods = [pod(name, "4", "6Gi", on="a" if age else None, since=world.now)] if age < 240 else []
        for resized, (cpus, _) in world.plan(after=30).items():
            resizes.append(cpus)
            world.end(resized)
    assert resizes == [5, 2, 5]
    assert world.plan(after=20 * 60) == {"a": (2, 4)}


def test_replicas_that_the_scheduler_refuses_grow_each_node_only_once():
    world, resizes = World([node("a"), node("b")], [pod(f"p{n}", "7") for n in range(6)]), []
    for _ in range(120):
        for name, (cpus, _) in world.plan(after=30).items():
            resizes.append((name, cpus))
            world.end(name)
    assert sorted(resizes) == [("a", 2), ("a", 8), ("b", 2), ("b", 8)]


def test_an_unfinished_unplug_is_picked_up_after_the_backoff_and_holds_no_pod_meanwhile():
    world = large()
    assert "a" in world.plan(after=601)
    world.end("a", "unfinished")
    world.nodes["b"], world.pods = node("b"), [pod("p", "3", since=world.now)]
    world.nodes["a"]["status"] = node("a", 1, "1Gi")["status"]
    assert list(world.plan(after=1)) == ["b"]
    world.plan(after=60)
    assert [(step.node, step.resumed) for step in world.steps(Resize)] == [("a", True)]


@pytest.mark.parametrize(
    ("target", "size"),
    [
        (75, 6.25),  # 4 GiB are 75% of 5.33, and a tenth more keeps the next byte from growing it again
        (0, 5.375),  # with no target, use counts as a request does: 4 GiB and a quarter
    ],
)
def test_the_peak_of_use_is_kept_with_room_above_it(target, size):
    world = large(target_utilization=target)
    world.use("a", 0, peak=4 * GIB)
    assert world.plan(after=600) == {"a": (1, size)}
    assert world.desired("a") == ((1, "requests"), (size, "peak memory use"))


def test_growths_do_not_use_up_the_shrinks_share_of_the_hour():
    nodes = [node("idle", 8, annotations=FLOOR), *(node(name) for name in "abc")]
    pods = [pod(name, "2", nodeSelector={"kubernetes.io/hostname": name}) for name in "abc"]
    world = World(nodes, pods, max_per_hour=4)
    for name in world.plan():
        world.end(name)
    assert world.last.last_hour == 3
    assert list(world.plan(after=600)) == ["idle"]


def test_failed_shrinks_hold_up_the_next_shrink_and_no_growth():
    world = large(most=("16", "32Gi"))
    for _ in range(6):
        while not world.plan(after=600):
            pass
        world.end("a", "failed")
    assert [world.plan(after=each) for each in (1, 1200)] == [{}, {}]
    world.pods = [pod("p", "10", since=world.now)]
    assert world.plan(after=1) == {"a": (11, 16)}
    world.end("a", "failed")
    assert [world.plan(after=each) for each in (59, 1)] == [{}, {"a": (11, 16)}]
