"""Growth on memory in use, and sharing a host. A node of 4 GiB offers 3716 MiB, of which 75% are 2787."""

import json
import math
from dataclasses import replace

import pytest

from hotplug.model.resize import ResizeReason
from hotplug.model.vm import Range
from hotplug.planning.autoscaling.snapshot import CancelShrink, Explain, Resize
from tests.unit.cluster_objects import GIB, HOSTNAME, MIB, OURS, World, node, pod
from tests.unit.test_autoscaling_giveback import FLOOR, large
from tests.unit.test_autoscaling_waiting import PRESSURE

HIGH = {"used": 3000 * MIB}
GROWN = (2, 4.75)
"""3000 MiB are 75% of 4000, a tenth more makes 4400, and the node keeps 380 for itself."""
HOST = "rack", "host"
FENCED = {"taints": [{"key": f"{OURS}resizing", "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("use", "policy", "size"),
    [
        ({"used": 2780 * MIB}, {}, None),
        (HIGH, {}, 4.75),
        (HIGH, {"target_utilization": 85}, None),
        (HIGH, {"target_utilization": 50}, 6.875),
        ({"used": 3700 * MIB}, {"target_utilization": 0}, None),
        (HIGH | {"rate": 100 * MIB}, {}, 6.125),
        ({"used": 1000 * MIB, "rate": 200 * MIB}, {}, None),
        ({"used": 1000 * MIB, "rate": 300 * MIB}, {}, 6.125),  # eviction is under 10 s away
        ({"used": 1000 * MIB, "rate": 100 * GIB}, {}, 12.5),
        ({"used": 3300 * MIB, "cache": 2000 * MIB}, {}, None),
        ({"used": 3400 * MIB, "cache": 2000 * MIB}, {}, 4.5),
        ({"used": 1000 * MIB, "stalled": True}, {}, None),
        (HIGH | {"boot": "an earlier one"}, {}, None),
        (HIGH | {"version": 2}, {}, None),
    ],
)
def test_a_node_grows_once_its_use_crosses_the_line_by_a_step_that_follows_the_rate(use, policy, size):
    assert World([node("a", use=use)], **policy).plan() == ({"a": (2, size)} if size else {})


@pytest.mark.parametrize(
    ("more", "facts"),
    [
        ({"readiness": {"movable_memory": False}}, {}),
        ({}, {"memory": Range(least=4 * GIB, most=64 * GIB, steps=((0, 128 * MIB),), one_way=True)}),
    ],
)
@pytest.mark.parametrize(("used", "grows"), [(3300, False), (3400, True)])
def test_memory_that_cannot_leave_again_comes_only_when_eviction_is_near(more, facts, used, grows):
    assert bool(World([node("a", use={"used": used * MIB}, **more)], machines={"a": facts}).plan()) == grows


@pytest.mark.parametrize(
    "spec", [FENCED, PRESSURE, {"unschedulable": True}], ids=["fenced", "under pressure", "cordoned"]
)
def test_no_taint_holds_it_up(spec):
    world = World([node("a", use=HIGH, spec=spec)])
    assert world.plan() == {"a": GROWN}
    assert world.steps(Resize)[0].wanted.urgent
    assert world.desired("a")[1] == (4.75, "memory in use")


def test_a_node_that_lies_about_its_use_gets_no_more_than_its_maximum():
    world = World([node("a", use={"used": 1 << 61, "rate": 1 << 61, "peak": 1 << 61}), node("b")])
    assert world.plan() == {"a": (2, 16)}
    assert world.desired("a")[1] == (16, "memory in use")


def test_no_limit_on_resizes_holds_it_up():
    world = World([node(name, use=HIGH) for name in "abc"], max_concurrent=1, max_per_hour=1)
    assert world.plan() == dict.fromkeys("abc", GROWN)


def test_it_obeys_a_pause_and_says_so():
    world = World([node("a", use=HIGH, annotations={"paused": "true"})])
    assert world.plan() == {}
    assert "cannot grow: it is paused" in world.told("a")


def test_an_old_report_never_asks_for_the_same_growth_twice():
    world = World([node("a", use=HIGH)])
    world.plan()
    assert world.plan(after=1) == {}
    before = world.nodes["a"]["status"]
    world.end("a")
    assert world.plan(after=1) == {}
    world.nodes["a"]["status"] = before  # the raise has been taken back
    assert world.plan(after=1) == {}


@pytest.mark.parametrize("slow", [False, True])
def test_a_running_growth_takes_the_larger_target(slow):
    world = World([node("a")], [pod("p", "3")])
    world.plan()
    world.running["a"] = replace(world.running["a"], slow=slow)
    world.use("a", **HIGH)
    assert world.plan(after=1) == {"a": (4, 4.75)}


def test_it_takes_over_the_resize_of_a_dead_leader():
    world = World([node("a")], [pod("p", "3")])
    world.plan()
    world.abandon("a")
    world.use("a", **HIGH)
    assert world.plan(after=20)["a"][1] == 4.75


def test_after_a_failure_it_tries_again_within_seconds():
    world = World([node("a", use=HIGH)])
    world.plan()
    for seconds in (5, 10, 20, 40, 60, 60):
        world.end("a", "failed")
        assert world.plan(after=seconds - 1) == {}
        assert world.plan(after=1) == {"a": GROWN}


def test_a_failed_shrink_does_not_hold_it_up():
    world = large(most=("8", "32Gi"))
    world.plan(after=600)
    world.end("a", "failed")
    world.use("a", 13 * GIB)
    assert world.plan(after=1) == {"a": (8, 19.5)}


def test_it_goes_as_far_as_the_maximum_and_then_says_so_once():
    world = World([node("a", use=HIGH, most=("8", "4300Mi"))])
    assert world.plan() == {"a": (2, 4.125)}
    world.end("a")
    said = []
    for _ in range(3):
        assert world.plan(after=5) == {}
        said += [step.event.reason for step in world.steps(Explain)]
    assert (said, world.last.cannot_grow) == (["CannotGrowForMemoryUse"], {"a": "limited by max-memory"})


@pytest.mark.parametrize(
    ("use", "cancels"),
    [({"used": 100 * MIB}, False), ({"used": 100 * MIB, "rising": True}, True), ({"used": GIB}, True)],
)
def test_use_that_needs_what_is_being_given_back_cancels_the_shrink(use, cancels):
    world = large()
    world.plan(after=600)
    world.use("a", **use)
    assert world.plan(after=1) == {}
    assert bool(world.steps(CancelShrink)) == cancels


@pytest.mark.parametrize(
    ("more", "demand"),
    [
        ({"use": None}, "unreported memory use"),
        ({"use": {"stalled": True}}, "memory pressure"),
        ({"spec": PRESSURE}, "memory pressure"),
        ({"use": {"rising": True}}, "rising memory use"),
    ],
)
def test_doubt_about_use_keeps_the_memory_but_not_the_cpus(more, demand):
    world = World([node("a", 8, "16Gi", annotations=FLOOR, **more)])
    world.plan()
    assert world.plan(after=600) == {"a": (1, 16)}
    assert world.desired("a")[1] == (16, demand)


def test_a_shrink_never_leaves_use_at_its_line():
    for used in range(500, 10_000, 333):
        world = large()
        world.use("a", used * MIB)
        assert world.plan(after=600)
        world.end("a")
        world.use("a", int(used * 1.08) * MIB)
        assert world.plan(after=1) == {}


def test_cpus_that_come_and_go_do_not_keep_idle_memory_from_going_back():
    world = large(pod("web", "7", on="a"), most=("16", "16Gi"))
    world.pods.append(pod("p", "2", since=world.now + 300))
    assert world.plan(after=300) == {"a": (10, 16)}
    world.end("a")
    world.pods = []
    assert world.plan(after=1) == {}
    assert world.plan(after=299) == {"a": (10, 1)}


def test_a_node_that_is_full_at_its_maximum_still_gives_its_cpus_back():
    world = large()
    world.use("a", 14 * GIB)
    assert world.plan(after=600) == {"a": (1, 16)}
    world.plan(after=1)
    assert not world.steps(CancelShrink)


def test_with_never_it_only_grows():
    world = large(shrink_after=math.inf)
    assert world.plan(after=10**7) == {}
    world.pods = [pod("p", memory="1Gi", on="a")]
    assert world.plan(after=10**7) == {}


def test_the_desired_size_is_stored_seldom_and_goes_with_the_policy():
    def stored():
        return json.loads(world.annotations("a")[f"{OURS}autoscaler"])

    world = large()
    assert stored()["desired"]["memory"] == {"amount": GIB, "demand": "minimum", "shrink_at": world.now + 600}
    world.pods = [pod("web", memory="4Gi", on="a")]
    world.plan(after=5)
    assert stored()["desired"]["memory"]["demand"] == "minimum"
    world.plan(after=25)
    assert stored()["desired"]["memory"]["demand"] == "requests"
    for name in ("max-cpus", "max-memory"):
        del world.annotations("a")[OURS + name]
    world.plan(after=1)
    assert not {"desired", "watch"} & stored().keys()


def on_a_full_host(needy, *donors, pods=(), free=0, **policy):
    return World([needy, *donors], pods, free_memory={HOST: free}, host_reserve=0, **policy)


def idle(name="b", **more):
    return node(name, 2, "12Gi", annotations={"min-memory": "2Gi"}, **more)


def test_use_goes_before_a_waiting_pod_on_a_short_host():
    waiting = pod("p", memory="4000Mi", nodeSelector={HOSTNAME: "a"})
    world = on_a_full_host(node("a"), node("z", use=HIGH), pods=[waiting], free=GIB)
    assert world.plan() == {"z": GROWN}
    assert "short of memory" in world.told("p")


@pytest.mark.parametrize(
    ("needy", "pods", "size"),
    [
        (node("a", use=HIGH), [], 4.75),
        (node("a"), [pod("p", memory="5Gi", nodeSelector={HOSTNAME: "a"})], 5.375),
    ],
    ids=["use", "a waiting pod"],
)
def test_a_neighbour_gives_idle_memory_at_once_and_then_the_node_grows(needy, pods, size):
    world = on_a_full_host(needy, idle("b"), idle("c", use={"used": 3 * GIB}), pods=pods)
    assert world.plan() == {"b": (2, 2)}
    assert (world.steps(Resize)[0].donates_to, world.last.is_pressing) == ("a", True)
    assert world.plan(after=1) == {}
    assert not world.last.cannot_grow
    world.end("b")
    world.returning_memory = {HOST: 10 * GIB}  # the host's own figure lags behind
    assert world.plan(after=1) == {}
    assert "short of memory" not in world.told("p")
    world.free_memory, world.returning_memory = {HOST: 10 * GIB}, {}
    assert world.plan(after=1) == {"a": (2, size)}


@pytest.mark.parametrize(
    ("donor", "pods", "policy", "size"),
    [
        (idle(), [pod("web", memory="5Gi", on="b")], {}, 5.375),
        (idle(use={"peak": 3 * GIB}), [], {}, 4.875),
        (idle(use={"rising": True}), [], {}, None),
        (idle(use={"stalled": True}), [], {}, None),
        (idle(use=None), [], {}, None),
        (idle(spec={"unschedulable": True}), [], {}, None),
        (idle(), [], {"shrink_after": math.inf}, None),
        (idle(), [], {"machines": {"b": {"host": "another"}}}, None),
    ],
)
def test_a_donor_keeps_its_requests_and_its_peak_and_gives_nothing_in_doubt(donor, pods, policy, size):
    world = on_a_full_host(node("a", use=HIGH), donor, pods=pods, **policy)
    assert world.plan() == ({"b": (2, size)} if size else {})
    assert ("short of memory" in world.told("a")) == (size is None)


def test_nothing_is_taken_for_a_pod_that_would_still_not_fit():
    world = on_a_full_host(node("a"), idle(), pods=[pod("p", memory="15Gi", nodeSelector={HOSTNAME: "a"})])
    assert world.plan() == {}


def test_use_takes_what_the_host_has_while_the_donors_work():
    assert on_a_full_host(node("a", use=HIGH), idle(), free=300 * MIB).plan() == {"a": (2, 4.25), "b": (2, 2)}


@pytest.mark.parametrize(("free", "gives"), [(4, True), (6, False)])
def test_during_a_rise_donors_begin_before_the_host_runs_out(free, gives):
    world = on_a_full_host(node("a", use=HIGH | {"rate": 100 * MIB}), idle(), free=free * GIB)
    assert world.plan() == {"a": (2, 6.125)} | ({"b": (2, 2)} if gives else {})


def test_a_donor_that_declines_is_left_in_peace_and_the_next_is_asked():
    world = on_a_full_host(node("a", use=HIGH), idle("b"), idle("c", use={"used": 3 * GIB}))
    world.plan()
    world.end("b", "refused", ResizeReason.REFUSED)
    assert list(world.plan(after=1)) == ["c"]


def test_after_a_donor_that_hangs_the_next_is_asked_and_then_the_node_warns():
    world = on_a_full_host(node("a", use=HIGH), idle("b"), idle("c"))
    assert [world.plan(after=each) for each in (0, 14, 1)] == [{"b": (2, 2)}, {}, {"c": (2, 2)}]
    assert not world.last.cannot_grow
    world.plan(after=15)
    assert world.last.cannot_grow == {"a": "on a host that is short of memory"}


def test_growths_for_use_that_keep_failing_leave_the_hourly_limit_to_others():
    world = World([node("a", use=HIGH), node("b")], max_per_hour=5)
    for _ in range(6):
        assert world.plan(after=60) == {"a": GROWN}
        world.end("a", "failed")
    world.pods = [pod("p", "3", since=world.now, nodeSelector={HOSTNAME: "b"})]
    assert world.plan(after=1) == {"b": (4, 4)}


def test_a_pool_of_huge_pages_is_not_the_hosts_ordinary_memory():
    free = {HOST: 0, ("rack", "host (1 GiB huge pages)"): 100 * GIB}
    nodes, machines = [node("a", use=HIGH), node("b", use=HIGH)], {"b": {"huge_pages": "1 GiB"}}
    assert World(nodes, machines=machines, free_memory=free).plan() == {"b": GROWN}
