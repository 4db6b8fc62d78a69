"""What a ResizePool makes the autoscaler do, and what its status then says."""

import json
from datetime import datetime

import pytest

from hotplug.cluster.pools import check_spec, read_pool
from hotplug.planning.autoscaling.snapshot import CancelShrink, Resize, Store
from hotplug.planning.pools.schedules import window_at
from tests.unit.cluster_objects import GIB, HOSTNAME, NOW, OURS, World, node, pod
from tests.unit.pool_cases import CPUS, MEMORY, SENSELESS, SOUND, manuals_pools, pool, scheduled

IDLE = 601
# NOW is Friday 2027-01-15, 08:00 UTC.
HOUR = 3600


def member(name, cpus=2, memory="4Gi", *, of="workers", most=(None, None), **more):
    return node(name, cpus, memory, most=most, labels={"pool": of}, **more)


def condition(world, kind, index=0):
    found = next(each for each in world.pools[index]["status"]["conditions"] if each["type"] == kind)
    return found["status"], found["reason"], found["message"]


def settle(world):
    for name in list(world.running):
        world.end(name)
    return world.plan(after=1)


def test_the_reader_agrees_with_the_definition_on_what_is_senseless():
    for made in (*manuals_pools(), *(pool(**spec) for spec in SOUND)):
        check_spec(made["spec"])
    for spec, cure in SENSELESS:
        with pytest.raises(ValueError, match=r"^spec") as refusal:
            check_spec(pool(**spec)["spec"])
        assert cure in str(refusal.value)


def test_a_pool_alone_grows_its_nodes_for_a_pod_and_no_other_node():
    world = World([member("in", 2), member("out", 4, of="other")], [pod("big", "5")], pools=[pool(**CPUS)])
    assert world.plan() == {"in": (6, 4)}


def test_a_pools_minimum_is_enforced_and_an_annotations_outside_one_is_not():
    outside = member("out", of="none", most=("8", None), annotations={"min-cpus": "4"})
    world = World(
        [member("in"), outside], pools=[pool(cpus={"min": 4, "max": 8}, memory={"min": "6Gi", "max": "8Gi"})]
    )
    assert world.plan() == {"in": (4, 6)}
    assert condition(world, "Provisioned")[:2] == ("False", "BelowMinimum")
    assert "for the pool workers: pool minimum" in world.steps(Resize)[0].events[0].message
    assert settle(world) == {}
    assert condition(world, "Provisioned")[0] == "True"


@pytest.mark.parametrize(
    ("annotations", "cpu", "size"),
    [
        ({"max-cpus": "64"}, "9", (3, 4)),
        ({"max-cpus": "64"}, "7", (8, 4)),
        ({"max-cpus": "5"}, "7", (3, 4)),
        ({"max-cpus": "1"}, None, (3, 4)),
        ({"min-cpus": "1"}, None, (3, 4)),
        ({"min-cpus": "5"}, None, (5, 4)),
        ({"min-cpus": "64"}, None, (8, 4)),
        ({"min-memory": "8Gi", "max-memory": "64Gi"}, None, (3, 4)),
    ],
)
def test_annotations_can_only_narrow_the_range(annotations, cpu, size):
    pods = [pod("big", cpu)] if cpu else []
    world = World([member("a", annotations=annotations)], pods, pools=[pool(cpus={"min": 3, "max": 8})])
    assert world.plan() == {"a": size}


def test_a_node_in_two_pools_is_left_alone_and_both_say_so():
    everything = pool("all", selector={}, **CPUS)
    nodes = [member("both", most=("8", "16Gi")), member("one", of="other")]
    world = World(nodes, [pod("big", "3", nodeSelector={HOSTNAME: "both"})], pools=[pool(**CPUS), everything])
    assert world.plan() == {}
    for index, other in enumerate(("all", "workers")):
        assert condition(world, "Ready", index)[:2] == ("False", "PoolsOverlap")
        assert f"also in {other}: both" in condition(world, "Ready", index)[2]
    status = world.pools[1]["status"]
    assert (status["nodes"], status["resizableNodes"], status["total"]) == (
        2,
        1,
        {"cpus": 4, "memory": "8Gi"},
    )
    assert "1 node in more than one pool" in world.told("big")
    assert "all, workers" in world.told("both")


def test_the_nodes_of_a_pool_that_cannot_be_read_do_not_go_by_their_annotations():
    world = World([member("a", most=("64", None))], [pod("big", "3")], pools=[pool(memory={"max": "lots"})])
    assert world.plan() == {}
    assert condition(world, "Ready")[:2] == ("False", "InvalidSpec")
    assert "spec.memory.max" in condition(world, "Ready")[2]


def test_a_history_that_cannot_be_read_is_never_overwritten():
    world = World([member("a", annotations={"autoscaler": '{"version": 99}'})], pools=[pool(**MEMORY)])
    assert (world.plan(), world.steps(Store)) == ({}, [])
    assert condition(world, "Ready")[:2] == ("False", "NoNodeResizable")


def test_spare_room_is_kept_made_again_and_given_back_with_the_pod():
    world = World([member("a")], pools=[pool(**CPUS, **MEMORY, spare={"cpus": 2, "memory": "4Gi"})])
    # The kubelet keeps 200m and 300Mi, and the kernel 80Mi. Memory comes in blocks of 128Mi.
    assert world.plan() == {"a": (3, 4.375)}
    assert condition(world, "Provisioned")[:2] == ("False", "SpareRoomShort")
    assert (settle(world), world.plan(after=IDLE)) == ({}, {})
    world.pods = [pod("web", "2", "2Gi", on="a")]
    assert world.plan() == {"a": (5, 6.375)}
    settle(world)
    world.pods = []
    assert (world.plan(after=1), world.plan(after=IDLE)) == ({}, {"a": (3, 4.375)})


def test_spare_room_yields_to_a_pod_on_a_host_that_is_short():
    pools, short = (
        [pool(memory={"min": "2Gi", "max": "16Gi"}, spare={"memory": "4Gi"})],
        {("rack", "host"): 2 * GIB},
    )
    pinned = pod("big", memory="6Gi", nodeSelector={HOSTNAME: "b"})
    world = World(
        [member("a", 2, "4480Mi"), member("b", 2, "4480Mi")], [pinned], pools=pools, free_memory=short
    )
    assert world.plan() == {"a": (2, 2)}


def test_growth_that_no_pod_needs_leaves_part_of_the_limits_on_resizes():
    world = World([member(f"n{n}") for n in range(12)], pools=[pool(cpus={"min": 3, "max": 8})])
    assert len(world.plan()) == 8
    world.pods = [pod("big", "5", nodeSelector={HOSTNAME: "n11"})]
    assert world.plan() == {"n11": (6, 4)}


def test_a_burst_stops_at_the_limit_which_the_pool_and_the_pods_name():
    pods = [pod(f"p{n}", "1800m") for n in range(12)]
    world = World([member(name) for name in "abc"], pods, pools=[pool(**CPUS, limits={"cpus": 11})])
    world.plan()
    assert world.plan() == {}  # what is under way counts
    total = sum(world.running[name].to.cpus if name in world.running else 2 for name in "abc")
    assert 10 <= total == world.pools[0]["status"]["total"]["cpus"] <= 11
    assert "3 nodes held by limits.cpus of the pool workers" in world.told("p9")
    assert condition(world, "LimitReached")[:2] == ("True", "CPULimit")
    assert "raise limits.cpus" in condition(world, "LimitReached")[2]


def test_nodes_that_cannot_be_resized_count_towards_the_limit():
    nodes = [
        member("a"),
        member("paused", 4, annotations={"paused": "true"}),
        member("bare", 3, annotations={"state": None}),
    ]
    world = World(nodes, pools=[pool(cpus={"min": 6, "max": 8}, limits={"cpus": 10})])
    assert world.plan() == {"a": (3, 4)}
    assert condition(world, "Ready") == (
        "True",
        "SomeNodesLeftAlone",
        "Left alone: 1 node paused (paused); 1 node with no hotplug daemon that reports (bare).",
    )


def test_memory_in_use_grows_only_to_the_limit_and_takes_what_others_leave_idle():
    nodes = [member("busy", use={"used": 3600 << 20}), member("idle", 2, "8Gi")]
    world = World(nodes, pools=[pool(**MEMORY, limits={"memory": "12.5Gi"})])
    assert world.plan() == {"busy": (2, 4.5), "idle": (2, 4)}


def test_a_node_for_which_its_pool_is_making_room_does_not_say_that_it_cannot_grow():
    nodes = [member("busy", use={"used": 3600 << 20}), member("idle", 2, "8Gi")]
    world = World(nodes, pools=[pool(**MEMORY, limits={"memory": "12Gi"})])
    assert (world.plan(), world.told("busy"), world.last.is_pressing) == ({"idle": (2, 4)}, "", True)


def test_spare_room_yields_to_a_pod_at_the_limit_and_does_not_take_the_room_back():
    pools = [pool(**CPUS, spare={"cpus": 3}, limits={"cpus": 12})]
    world = World(
        [member(name, 4) for name in "abc"], [pod("big", "7", nodeSelector={HOSTNAME: "c"})], pools=pools
    )
    assert world.plan() == {"a": (2, 4), "b": (2, 4)}
    assert world.steps(Resize)[0].events[0].reason == "SharingPoolLimit"
    assert world.told("big") == "The pool workers is at its limit, and its nodes are giving idle capacity up."
    world.end("a")
    assert world.plan(after=1) == {}
    assert settle(world) == {"c": (8, 4)}


def test_nothing_is_given_up_for_a_pod_that_the_limit_would_still_rule_out():
    pools = [pool(**CPUS, spare={"cpus": 3}, limits={"cpus": 8})]
    assert World([member("a", 4), member("b", 4)], [pod("big", "7")], pools=pools).plan() == {}


@pytest.mark.parametrize(("requested", "size"), [("3700m", 4), ("5500m", 6), ("7500m", None)])
def test_a_node_above_a_lowered_maximum_shrinks_only_as_its_pods_allow(requested, size):
    world = World([member("a", 8)], [pod("web", requested, on="a")], pools=[pool(cpus={"max": 4})])
    assert world.plan() == {}
    assert world.plan(after=IDLE) == ({"a": (size, 4)} if size else {})


def test_a_pools_own_times_and_target_go_over_the_flags():
    nodes = [member("a", 8), member("b", 8, of="kept", use={"used": 3600 << 20})]
    never = pool("kept", **CPUS, **MEMORY, shrinkAfter="never", targetMemoryUtilization=0)
    world = World(nodes, pools=[pool(**CPUS, shrinkAfter="1m"), never])
    assert (world.plan(), world.plan(after=61), world.plan(after=100 * HOUR).get("b")) == (
        {},
        {"a": (2, 4)},
        None,
    )


def test_a_deleted_pool_cancels_its_shrink_and_leaves_no_decision_on_the_node():
    world = World([member("a", 8)], pools=[pool(**CPUS, **MEMORY)])
    assert (world.plan(), world.plan(after=IDLE)) == ({}, {"a": (2, 4)})
    world.pools = []
    world.plan()
    assert [step.node for step in world.steps(CancelShrink)] == ["a"]
    assert not {"assignment", "desired", "watch"} & set(
        json.loads(world.annotations("a")[f"{OURS}autoscaler"])
    )


def test_a_schedule_starts_and_ends():
    schedule = {"cron": "0 10 * * 1-5", "duration": "2h", "timeZone": "Europe/Berlin", "cpus": {"min": 6}}
    world = World([member("a")], pools=[pool(**CPUS, schedules=[schedule])])
    assert (world.plan(), world.plan(after=HOUR - 1)) == ({}, {})
    assert "from Fri 2027-01-15 10:00 CET" in condition(world, "ScheduleActive")[2]
    assert world.plan(after=1) == {"a": (6, 4)}
    assert "until Fri 2027-01-15 12:00 CET" in condition(world, "ScheduleActive")[2]
    assert (settle(world), world.plan(after=2 * HOUR - 2)) == ({}, {})
    assert world.plan(after=1) == {"a": (2, 4)}
    assert "from Mon 2027-01-18 10:00 CET" in condition(world, "ScheduleActive")[2]


def test_a_schedule_that_can_never_start_is_named_and_the_rest_of_the_pool_holds():
    never = {"cron": "0 0 31 2 *", "duration": "1h", "cpus": {"min": 8}}
    always = {"cron": "* * * * *", "duration": "1h", "spare": {"cpus": 3}}
    world = World([member("a")], pools=[pool(**CPUS, schedules=[never, always])])
    assert world.plan() == {"a": (4, 4)}
    assert condition(world, "Ready")[:2] == ("False", "InvalidSchedule")
    assert "spec.schedules[0].cron" in condition(world, "Ready")[2]


# Berlin's clocks go from 02:00 to 03:00 on 2027-03-28, and from 03:00 back to 02:00 on 2027-10-31.
@pytest.mark.parametrize(
    ("cron", "duration", "now", "start", "end"),
    [
        ("0 7 * * *", "1h", "03-27T00:00", "03-27T06:00", "03-27T07:00"),
        ("0 7 * * *", "1h", "03-28T00:00", "03-28T05:00", "03-28T06:00"),
        ("30 2 * * *", "1h", "03-28T00:00", "03-28T01:00", "03-28T02:00"),
        ("30 2 * * *", "20m", "10-31T00:40", "10-31T00:30", "10-31T00:50"),
        ("30 2 * * *", "20m", "10-31T01:40", "11-01T01:30", "11-01T01:50"),
        ("0 22 * * *", "8h", "10-31T03:59", "10-30T20:00", "10-31T04:00"),
        ("0 7-9 * * *", "1h", "01-15T06:30", "01-15T06:00", "01-15T09:00"),
    ],
)
def test_a_schedule_follows_its_zones_clock(cron, duration, now, start, end):
    def utc(text):
        return datetime.fromisoformat(f"2027-{text}Z").timestamp()

    made = pool(**scheduled(cron=cron, duration=duration, timeZone="Europe/Berlin"))
    window = window_at(read_pool(json.dumps(made).encode()).spec.schedules[0], utc(now))
    assert (window.start, window.end) == (utc(start), utc(end))


def test_a_status_stays_the_same_until_something_changes_and_follows_the_generation():
    world = World([member("a")], pools=[pool(**CPUS, limits={"cpus": 10})])
    world.plan()
    world.plan(after=IDLE)
    assert world.reports[0].status == world.reports[0].pool.status
    world.pools[0]["metadata"]["generation"] = 2
    world.nodes.clear()
    world.plan()
    status = world.pools[0]["status"]
    assert {each["observedGeneration"] for each in (status, *status["conditions"])} == {2}
    changed = {
        each["type"]: datetime.fromisoformat(each["lastTransitionTime"]).timestamp()
        for each in status["conditions"]
    }
    assert changed == {"Ready": NOW + IDLE, "Provisioned": NOW, "LimitReached": NOW}
    assert condition(world, "Ready")[:2] == ("False", "NoNodes")
