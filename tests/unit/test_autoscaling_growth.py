"""Which node grows for which pod. A node of 2 CPUs and 4Gi offers 1800m and 3716Mi."""

from dataclasses import replace

import pytest

from hotplug.model.resize import ResizeReason, Wanted
from hotplug.model.vm import Range
from hotplug.planning.autoscaling.snapshot import Resize
from tests.unit.cluster_objects import (
    GIB,
    HOSTNAME,
    NOW,
    OURS,
    REQUIRED,
    ZONE,
    World,
    container,
    node,
    pod,
    stamp,
)

SIDECAR = {"restartPolicy": "Always"}
PORT = {"containers": [container("main", "2", ports=[{"containerPort": 80, "hostPort": 80}])]}


def term(app, key=HOSTNAME, **more):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **more}


def affinity(kind, *terms):
    return {"affinity": {kind: {REQUIRED: list(terms)}}}


def leaving(name, cpu=None, memory=None, *, on="a", within=30):
    made = pod(name, cpu, memory, on=on)
    made["metadata"]["deletionTimestamp"] = stamp(NOW + within)
    return made


def spread(app, **more):
    return {
        "topologySpreadConstraints": [term(app, ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule") | more]
    }


@pytest.mark.parametrize(
    ("waiting", "size"),
    [
        (pod("p", "1801m"), (3, 4)),
        (pod("p", "2800m", "3717Mi"), (3, 4.125)),
        (pod("p", "1", initContainers=[container("i", "4")]), (5, 4)),
        (pod("p", "2", initContainers=[container("s", "2", **SIDECAR)]), (5, 4)),
        (pod("p", "1", initContainers=[container("s", "1", **SIDECAR), container("i", "4")]), (6, 4)),
        (pod("p", "1", initContainers=[container("i", "4"), container("s", "1", **SIDECAR)]), (5, 4)),
        (pod("p", "1", overhead={"cpu": "1"}), (3, 4)),
        (pod("p", "1", resources={"requests": {"cpu": "6"}}, overhead={"cpu": "1"}), (8, 4)),
    ],
)
def test_a_node_grows_by_what_the_scheduler_counts(waiting, size):
    assert World([node("a")], [waiting]).plan() == {"a": size}


def test_the_eviction_threshold_takes_its_share_of_new_memory():
    # At 10Gi the kubelet offers 10160 * 0.9 - 300 = 8844 MiB.
    assert World([node("a", eviction_percent=10)], [pod("p", memory="8843Mi")]).plan() == {"a": (2, 10)}
    assert World([node("a", eviction_percent=10)], [pod("p", memory="8845Mi")]).plan() == {"a": (2, 10.125)}


def test_growth_is_in_the_hypervisors_steps_and_the_least_in_those_wins():
    machines = {"a": {"step": 4 * GIB}, "b": {"step": GIB}}
    world = World([node("a"), node("b", memory="3Gi")], [pod("p", memory="4Gi")], machines=machines)
    assert world.plan() == {"b": (2, 5)}


def test_a_dimm_is_large_enough_to_keep_the_maximum_within_the_free_slots():
    slots = {"range": {"min_cpus": 1, "max_cpus": 8, "min_memory_bytes": GIB, "free_slots": 4}}
    assert World([node("a", readiness=slots)], [pod("p", memory="3717Mi")]).plan() == {"a": (2, 7)}


def test_a_batch_is_packed_into_one_resize():
    busy = [pod(f"old-{name}", "1800m", on=name) for name in "ab"]
    world = World([node("a"), node("b")], [*busy, *(pod(f"p{n}", "500m") for n in range(5))])
    assert world.plan() == {"a": (5, 4)}
    assert len(world.steps(Resize)[0].pods) == 5


def test_the_higher_priority_gets_the_last_room():
    world = World([node("a", most=("4", None))], [pod("large", "3"), pod("urgent", "2", priority=5)])
    assert world.plan() == {"a": (3, 4)}
    assert world.told("large") == "No node can grow for this pod: 1 node limited by max-cpus."


@pytest.mark.parametrize(
    ("only", "more", "waiting", "cause"),
    [
        (node("a", most=(None, None)), [], pod("p", "2"), "none has a hotplug.internal/max-cpus"),
        (node("a", most=(None, "8Gi")), [], pod("p", "2"), "with no maximum of CPUs"),
        (node("a"), [], pod("p", memory="16Gi"), "limited by max-memory"),
        (node("a", most=("99", None)), [], pod("p", "70"), "machine's ceiling of CPUs"),
        (node("a"), [], pod("p", "2", nodeSelector={"disk": "ssd"}), "outside its node selector"),
        (node("a", spec={"taints": [{"key": "gpu", "effect": "NoExecute"}]}), [], pod("p", "2"), "tainted"),
        (node("a", spec={"unschedulable": True}), [], pod("p", "2"), "cordoned"),
        (
            node("a", spec={"unschedulable": True}),
            [],
            pod("p", "2", tolerations=[{"operator": "Exists"}], owner="DaemonSet"),
            "1 node cordoned.",
        ),
        (node("a", pods=1), [pod("old", on="a")], pod("p", "2"), "at the pod limit"),
        (node("a"), [pod("old", on="a", **PORT)], pod("p", **PORT), "using its host port"),
        (node("a"), [], pod("p", "2", overhead={"example.com/gpu": "1"}), "short of example.com/gpu"),
        (node("a"), [], pod("p", "2", **affinity("podAffinity", term("db"))), "by pod affinity"),
        (
            node("a"),
            [pod("old", on="a", labels={"app": "db"})],
            pod("p", "2", **affinity("podAntiAffinity", term("db"))),
            "by pod anti-affinity",
        ),
        (
            node("a"),
            [pod("old", on="a", **affinity("podAntiAffinity", term("db")))],
            pod("p", "2", labels={"app": "db"}),
            "by pod anti-affinity",
        ),
        (node("a"), [], pod("p", "2", **spread("web")), "by topology spread"),
        (node("a"), [], pod("p", "2", resourceClaims=[{"name": "gpu"}]), "resource claims"),
        (node("a"), [], pod("p", "2", volumes=[{"name": "v", "ephemeral": {}}]), "waits for a volume"),
        (node("a"), [], pod("p", "1", since=NOW - 600), "size is not the obstacle"),
        (node("a", annotations={"paused": "true"}), [], pod("p", "2"), "1 node paused"),
        (node("a", ready=False), [], pod("p", "2"), "not Ready"),
        (node("a", state={"stopped": True}), [], pod("p", "2"), "with no hotplug daemon"),
        (node("a", heartbeat=NOW - 3600), [], pod("p", "2"), "with no hotplug daemon that reports"),
        (node("a", state={"offline": {"cpus": "2"}}), [], pod("p", "2"), "with parts left offline"),
        (node("a", readiness={"resizable": []}), [], pod("p", "2"), "unable to use a hot-add"),
        (
            node("a", state={"shrink": {"to": {"cpus": 1}, "deadline": NOW + 9}}),
            [],
            pod("p", "2"),
            "being resized",
        ),
        (
            node("a", annotations={"resize": f'{{"version":1,"holder":"x","renewed":{NOW}}}'}),
            [],
            pod("p", "2"),
            "being resized",
        ),
        (
            node("a"),
            [leaving("victim"), pod("first", "1", priority=1, status={"nominatedNodeName": "a"})],
            pod("p", "2"),
            "preemption",
        ),
    ],
)
def test_a_pod_that_no_growth_would_help_moves_nothing_and_is_told_why(only, more, waiting, cause):
    world = World([only], [*more, waiting])
    assert world.plan() == {}
    assert cause in world.told("p")


@pytest.mark.parametrize(
    "status",
    [
        {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]},
        {"conditions": []},
        {"nominatedNodeName": "a"},
    ],
)
def test_gated_untried_and_preempting_pods_are_skipped(status):
    world = World([node("a"), node("b")], [pod("p", "4", status=status)])
    assert world.plan() == {}
    assert not world.told("p")


def test_room_on_a_node_with_no_annotation_spares_the_growth():
    assert World([node("a"), node("fixed", 8, most=(None, None))], [pod("p", "4")]).plan() == {}


def test_replicas_spread_over_zones_grow_a_node_in_each():
    nodes = [node("a", labels={ZONE: "1"}), node("b", labels={ZONE: "2"})]
    replicas = [pod(f"p{n}", "2", labels={"app": "web"}, **spread("web")) for n in range(4)]
    assert World(nodes, replicas).plan() == {"a": (5, 4), "b": (5, 4)}


def test_the_first_of_replicas_that_attract_each_other_may_go_anywhere_and_the_rest_follow():
    together = affinity("podAffinity", term("web"))
    replicas = [pod(f"p{n}", "2", labels={"app": "web"}, **together) for n in range(2)]
    assert World([node("a"), node("b")], replicas).plan() == {"a": (5, 4)}


def test_replicas_that_repel_each_other_get_a_node_each():
    apart = affinity("podAntiAffinity", term("web"))
    world = World(
        [node("a"), node("b")], [pod(f"p{n}", "2", labels={"app": "web"}, **apart) for n in range(3)]
    )
    assert world.plan() == {"a": (3, 4), "b": (3, 4)}
    assert "2 nodes ruled out by pod anti-affinity" in world.told("p2")


@pytest.mark.parametrize("bound", [True, False])
def test_a_volumes_zone_chooses_the_node(bound):
    nodes = [node("a", 3, labels={ZONE: "1"}), node("b", labels={ZONE: "2"})]
    world = World(
        nodes, [pod("p", "3", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}])]
    )
    spec = {"volumeName": "pv" * bound, "storageClassName": "late"}
    world.claims = [{"metadata": {"name": "c", "namespace": "default"}, "spec": spec}]
    world.volumes = [{"metadata": {"name": "pv", "labels": {ZONE: "2__3"}}}]
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["2"]}]}]
    world.classes = [
        {
            "metadata": {"name": "late"},
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowedTopologies": zones,
        }
    ]
    assert world.plan() == {"b": (4, 4)}


@pytest.mark.parametrize(
    ("annotations", "error"),
    [
        ({"max-cpus": "2.5"}, 'max-cpus: "2.5" is not a number of CPUs. Write a whole number'),
        ({"max-memory": "32GB"}, 'max-memory: "32GB" is not a quantity. Write 32G or 32Gi.'),
        ({"max-memory": "32"}, "Give a unit"),
        ({"min-mem": "16Gi"}, "min-mem: no such annotation. Did you mean"),
        ({"min-cpus": "9"}, "min-cpus is more than hotplug.internal/max-cpus"),
        ({"autoscaler": '{"version":2}'}, "from a newer hotplug"),
    ],
)
def test_a_bad_annotation_gets_an_event_and_its_node_is_left_alone(annotations, error):
    world = World([node("a", annotations=annotations), node("b", 1)], [pod("p", "2")])
    assert world.plan() == {"b": (3, 4)}
    assert error in world.told("a")


def test_a_hosts_reserve_is_shared_by_its_nodes_and_by_the_growth_under_way():
    pinned = [pod(name, memory="6Gi", nodeSelector={HOSTNAME: name}) for name in "ab"]
    world = World(
        [node("a"), node("b")], pinned, free_memory={("rack", "host"): 6 * GIB}, host_reserve=2 * GIB
    )
    assert world.plan() == {"a": (2, 6.375)}
    assert world.plan(after=1) == {}
    assert "on a host that is short of memory" in world.told("b")


def test_capacity_on_its_way_counts_even_behind_the_fence_and_for_a_new_leader():
    world = World([node("a"), node("b")], [pod("p", "3")])
    assert world.plan() == {"a": (4, 4)}
    world.nodes["a"]["spec"]["taints"] = [{"key": f"{OURS}resizing", "effect": "NoSchedule"}]
    world.pods.append(pod("small", "800m", nodeSelector={HOSTNAME: "a"}))
    assert world.plan(after=5) == {}
    assert "Node a is growing from 2 CPUs and 4 GiB to 4 CPUs and 4 GiB" in world.told("small")
    world.abandon("a")
    assert world.plan(after=400) == {"a": (4, 4)}
    assert world.steps(Resize)[0].resumed


def test_a_pod_that_the_scheduler_leaves_pending_gets_no_second_growth_and_the_capacity_returns():
    world = World([node("a"), node("b")], [pod("p", "3")])
    world.plan()
    world.end("a")
    assert world.plan(after=30) == {}
    assert not world.told("p")
    assert world.plan(after=31) == {}
    assert "Node a grew for this pod, but the scheduler has not placed it" in world.told("p")
    assert world.plan(after=600) == {"a": (2, 4)}
    world.end("a")
    assert world.plan(after=3600) == {}
    assert "No node will grow for it again" in world.told("p")


def test_a_pod_whose_room_another_has_taken_may_ask_again():
    world = World([node("a")], [pod("p", "3")])
    world.plan()
    world.end("a")
    world.pods.append(pod("quicker", "3", on="a"))
    assert world.plan(after=1) == {"a": (7, 4)}


def resizing(name, reason, asked):
    granted = {"name": "main", "allocatedResources": {"cpu": "1"}, "resources": {"requests": {"cpu": "1"}}}
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    return pod(name, asked, on="a", status={"conditions": [pending], "containerStatuses": [granted]})


def test_a_deferred_resize_grows_its_own_node_once():
    world = World([node("a"), node("b", 8)], [pod("old", "700m", on="a"), resizing("p", "Deferred", "1500m")])
    assert world.plan() == {"a": (3, 4)}
    world.end("a")
    assert world.plan(after=120) == {}


def test_a_deferred_resize_beyond_the_maximum_does_not_hold_up_a_smaller_one():
    pods = [resizing("large", "Deferred", "2800m"), resizing("small", "Deferred", "1900m")]
    world = World([node("a", 3, most=("4", None))], [pod("old", "300m", on="a"), *pods])
    assert world.plan() == {"a": (4, 4)}
    assert "limited by max-cpus" in world.told("large")


def test_an_infeasible_resize_grows_nothing_and_counts_as_granted():
    assert World([node("a")], [resizing("p", "Infeasible", "4"), pod("new", "800m")]).plan() == {}


def test_a_failure_puts_the_node_in_backoff_for_longer_each_time():
    world = World([node("a")], [pod("p", "3")])
    world.plan()
    for seconds in (60, 120, 240):
        world.end("a", "failed")
        assert world.plan(after=seconds - 1) == {}
        assert "in backoff after a failed resize" in world.told("p")
        assert world.plan(after=2) == {"a": (4, 4)}


def one_pod_each(names, **more):
    return World(
        [node(name) for name in names], [pod(n, "2", nodeSelector={HOSTNAME: n}) for n in names], **more
    )


def test_three_failures_put_their_hypervisor_alone_in_backoff():
    world = one_pod_each("abcde", machines={"e": {"hypervisor": "other"}})
    later, world.pods = world.pods[3:], world.pods[:3]
    for name in world.plan():
        world.end(name, "failed")
    world.pods += later
    assert list(world.plan(after=1)) == ["e"]
    assert "on a hypervisor in backoff" in world.told("d")


def test_a_hanging_hypervisor_cannot_take_the_last_slot_and_its_pods_go_elsewhere_in_the_end():
    world = one_pod_each("abcd", machines={"d": {"hypervisor": "other"}}, max_concurrent=3)
    assert list(world.plan()) == ["a", "b", "d"]
    assert "limit of resizes under way" in world.told("c")
    world = World(
        [node("a", 3), node("b"), node("c")], [pod("p", "3")], machines={"c": {"hypervisor": "other"}}
    )
    assert list(world.plan()) == ["a"]
    assert world.plan(after=299) == {}
    assert list(world.plan(after=2)) == ["b"]  # one machine that hangs says nothing of its hypervisor


def test_the_hourly_limit_is_read_from_the_nodes():
    world = one_pod_each("abc", max_per_hour=2)
    for name in world.plan():
        world.end(name)
    world.pods = world.pods[2:]
    assert world.plan(after=1) == {}
    assert "limit of resizes per hour" in world.told("c")
    assert world.plan(after=3600)["c"] == (3, 4)


@pytest.mark.parametrize(
    ("only", "facts", "why"),
    [
        (node("a"), {"memory": Range(least=4 * GIB, most=64 * GIB, one_way=True)}, "cannot unplug memory"),
        (node("a", readiness={"movable_memory": False}), {}, "auto-movable"),
    ],
)
def test_growth_that_cannot_be_undone_is_announced_once(only, facts, why):
    world = World([only], [pod("p", memory="5Gi")], machines={"a": facts})
    world.plan()
    assert why in world.steps(Resize)[0].events[0].message
    world.end("a")
    world.pods = [pod("larger", memory="9Gi")]
    assert world.plan(after=1)
    assert world.steps(Resize)[0].events == ()


@pytest.mark.parametrize(
    "reason", [ResizeReason.MACHINE_FAILED, ResizeReason.DAEMON_SILENT, ResizeReason.API_FAILED]
)
def test_only_a_hypervisors_own_failures_count_against_it(reason):
    world = one_pod_each("abcd")
    later, world.pods = world.pods[3:], world.pods[:3]
    for name in world.plan():
        world.end(name, "failed", reason)
    world.pods += later
    assert list(world.plan(after=1)) == ["d"]
    assert len(world.plan(after=5)) == (0 if reason is ResizeReason.MACHINE_FAILED else 3)


def test_a_node_that_is_slow_to_answer_keeps_neither_its_pod_nor_its_slot():
    world = World([node("a", 3), node("b")], [pod("p", "3")], max_concurrent=1)
    assert list(world.plan()) == ["a"]
    world.running["a"] = replace(world.running["a"], slow=True)
    assert world.plan(after=5) == {"a": (3, 4), "b": (4, 4)}  # should it wake, it stays as it is
    assert world.plan(after=1) == {}


def test_a_slow_node_keeps_its_target_for_a_pod_that_can_go_nowhere_else():
    world = World([node("a")], [pod("p", "3")])
    world.plan()
    world.running["a"] = replace(world.running["a"], slow=True)
    assert world.plan(after=5) == {}


def test_slow_resizes_at_most_double_the_limit_of_those_under_way():
    world = one_pod_each("abcdef", max_concurrent=2)
    for _ in range(3):
        world.plan(after=5)
        world.running = {name: replace(each, slow=True) for name, each in world.running.items()}
    assert len(world.running) == 4


def test_by_default_a_daemonset_on_140_full_nodes_meets_no_hourly_limit():
    world, grown = one_pod_each([f"n{number}" for number in range(140)], max_concurrent=70), []
    for _ in range(2):
        for name in world.plan(after=20):
            world.end(name)
            grown.append(name)
    assert len(set(grown)) == 140


def test_a_running_growth_gets_a_larger_target_and_needs_no_other_turn():
    world = World([node("a")], [pod("p", "3")], max_concurrent=1, max_per_hour=1)
    assert world.plan() == {"a": (4, 4)}
    world.pods.append(pod("later", "2"))
    assert world.plan(after=4) == {"a": (6, 4)}
    assert world.steps(Resize)[0].wanted == Wanted.exactly(cpus=6, only="grow")


def test_a_record_that_no_pod_waits_for_plugs_nothing():
    world = World([node("a")], [pod("p", "7")])
    world.plan()
    world.abandon("a")
    world.pods = []
    assert world.plan(after=20) == {"a": (2, 4)}
    assert world.steps(Resize)[0].wanted == Wanted(only="grow")


@pytest.mark.parametrize(
    ("more", "tolerates", "grows"),
    [
        ({}, {"operator": "Exists"}, False),
        ({}, {"key": f"{OURS}resizing", "operator": "Exists"}, False),
        ({"owner": "DaemonSet", "priority": 2_000_001_000}, {"operator": "Exists"}, False),
        ({"owner": "DaemonSet"}, {"operator": "Exists"}, True),
        ({"priority": 2_000_001_000}, {"operator": "Exists", "effect": "NoExecute"}, True),
    ],
)
def test_no_node_grows_for_a_pod_whose_race_with_the_fence_could_do_harm(more, tolerates, grows):
    world = World([node("a")], [pod("p", "3", tolerations=[tolerates], **more)])
    assert bool(world.plan()) == grows
    assert ("tolerates the taint" in world.told("p")) != grows


def test_a_host_that_cannot_afford_a_large_dimm_still_gives_the_pod_a_small_one():
    slots = {"range": {"min_cpus": 1, "max_cpus": 8, "min_memory_bytes": GIB, "free_slots": 4}}
    nodes = [node("a", most=("8", "64Gi"), readiness=slots)]
    world = World(nodes, [pod("p", memory="4Gi")], free_memory={("rack", "host"): 12 * GIB})
    assert world.plan() == {"a": (2, 4.375)}


def test_a_kubelet_that_cannot_follow_is_not_taken_for_a_low_maximum():
    world = World([node("a", readiness={"resizable": ["memory"]})], [pod("p", "3")])
    assert world.plan() == {}
    assert "1 node unable to use more CPUs" in world.told("p")
