"""Waiting pods that need no growth, or that the scheduler has a further rule for."""

import pytest

from hotplug.planning.autoscaling.snapshot import Explain, Resize
from tests.unit.cluster_objects import HOSTNAME, NOW, OURS, World, node, pod, stamp
from tests.unit.test_autoscaling_growth import leaving, resizing

PRESSURE = {"taints": [{"key": "node.kubernetes.io/memory-pressure", "effect": "NoSchedule"}]}
PER_CORE = {"pods": 28, "readiness": {"pods_per_core": {"count": 14, "most": 30}}}
CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}


def test_a_pod_waits_for_room_that_is_seconds_away_and_only_the_rest_grow_the_node():
    world = World([node("a")], [leaving("old", "1500m"), pod("first", "1500m"), pod("second", "1")])
    assert world.plan() == {"a": (3, 4)}
    assert [each.name for each in world.steps(Resize)[0].pods] == ["second"]
    assert "once its terminating pods have gone" in world.told("first")


@pytest.mark.parametrize(
    ("within", "waited", "grows"),
    [(30, 0, False), (3600, 0, True), (-20, 0, True), (30, 60, True)],
    ids=["soon", "a long grace period", "stuck", "the room keeps going to others"],
)
def test_it_does_not_wait_for_room_that_may_be_far_off(within, waited, grows):
    world = World([node("a")], [leaving("old", "1500m", within=within), pod("p", "1", since=NOW - waited)])
    assert bool(world.plan()) == grows


@pytest.mark.parametrize("waiting", [pod("p", "3"), resizing("p", "Deferred", "2500m")])
@pytest.mark.parametrize(("value", "grows"), [("false", False), ("False", False), ("true", True)])
def test_a_pod_can_opt_out(waiting, value, grows):
    waiting["metadata"]["annotations"] = {f"{OURS}grow-for": value}
    world = World([node("a")], [waiting])
    assert bool(world.plan()) == grows
    assert ('grow-for: "false"' in world.told("p")) != grows


def test_a_node_under_memory_pressure_still_grows_but_as_a_last_resort():
    pressed = node("a", 3, spec=PRESSURE)
    assert World([pressed, node("b")], [pod("p", "3")]).plan() == {"b": (4, 4)}
    world = World([pressed], [pod("p", "3")])
    assert world.plan() == {"a": (4, 4)}
    world.end("a")
    assert world.plan(after=290) == {}
    assert "once the kubelet lifts its memory pressure taint" in world.told("p")


def test_under_pods_per_core_a_cpu_makes_room_for_pods_and_is_kept_for_them():
    running = [pod(f"old-{n}", on="a") for n in range(28)]
    world = World([node("a", **PER_CORE)], [*running, *(pod(f"p{n}") for n in range(3))])
    assert world.plan() == {"a": (3, 4)}
    assert "at the pod limit" in world.told("p2")
    world = World([node("a", 4, annotations={"min-cpus": "1"}, **PER_CORE)], running)
    world.plan()
    assert world.plan(after=600) == {"a": (2, 4)}


def test_one_pass_never_says_both_that_a_node_grows_for_a_pod_and_that_none_does():
    world = World([node("a")], [pod("old", "1500m", since=NOW - 600), pod("new", "1")])
    assert world.plan() == {"a": (3, 4)}
    refused = {step.subject.name for step in world.steps(Explain)}
    assert (refused, [each.name for each in world.steps(Resize)[0].pods]) == ({"old"}, ["new"])


def test_a_pod_that_is_nominated_while_its_volume_is_made_freezes_no_node():
    nominated = pod("first", "1", priority=1, status={"nominatedNodeName": "a"})
    assert World([node("a")], [nominated, pod("p", "1")]).plan() == {"a": (3, 4)}


@pytest.mark.parametrize(("operator", "grows"), [("Gt", True), ("Lt", False)])
def test_a_toleration_may_compare_numbers(operator, grows):
    tainted = node("a", spec={"taints": [{"key": "sla", "value": "950", "effect": "NoSchedule"}]})
    tolerant = pod("p", "3", tolerations=[{"key": "sla", "operator": operator, "value": "900"}])
    assert bool(World([tainted], [tolerant]).plan()) == grows


def test_a_resource_that_no_node_lists_may_be_a_claim_in_disguise():
    world = World([node("a")], [pod("p", "3", overhead={"example.com/gpu": "1"})])
    assert world.plan() == {}
    assert "If a DRA driver provides it" in world.told("p")


def with_claim(*, metadata=None, spec=None, phase="Pending", provisioner="csi", volumes=(), others=()):
    """Of its two nodes, `a` would need the least growth."""
    world = World([node("a", 3), node("b")], [pod("p", "3", **CLAIM), *others])
    asked = {"storageClassName": "late", "resources": {"requests": {"storage": "10Gi"}}}
    names = {"name": "c", "namespace": "default"} | (metadata or {})
    world.claims = [{"metadata": names, "spec": asked | (spec or {}), "status": {"phase": phase}}]
    late = {"volumeBindingMode": "WaitForFirstConsumer", "provisioner": provisioner}
    world.classes, world.volumes = [{"metadata": {"name": "late"}} | late], list(volumes)
    return world


def local_volume(on, size="10Gi", phase="Available", **spec):
    there = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [on]}]}
    own = {"storageClassName": "late", "nodeAffinity": {"required": {"nodeSelectorTerms": [there]}}}
    spec = own | {"capacity": {"storage": size}} | spec
    return {"metadata": {"name": f"pv-{on}"}, "spec": spec, "status": {"phase": phase}}


def test_a_volume_that_is_being_made_on_one_node_rules_the_others_out():
    selected = {"annotations": {"volume.kubernetes.io/selected-node": "b"}}
    assert list(with_claim().plan()) == ["a"]
    assert list(with_claim(metadata=selected).plan()) == ["b"]


@pytest.mark.parametrize(
    "unsuitable",
    [
        local_volume("a", "5Gi"),
        local_volume("a", phase="Released"),
        local_volume("a", volumeMode="Block"),
        local_volume("a", storageClassName="other"),
        local_volume("a", claimRef={"namespace": "default", "name": "another"}),
    ],
)
def test_with_no_provisioner_only_a_node_with_a_suitable_free_volume_grows(unsuitable):
    static = "kubernetes.io/no-provisioner"
    assert with_claim(provisioner=static, volumes=[unsuitable]).plan() == {}
    assert list(with_claim(provisioner=static, volumes=[unsuitable, local_volume("b")]).plan()) == ["b"]


@pytest.mark.parametrize(
    "claim",
    [
        {"metadata": {"deletionTimestamp": stamp(NOW)}},
        {"spec": {"volumeName": "pv-a"}, "phase": "Lost"},
        {"spec": {"volumeName": "pv-a"}, "phase": "Pending"},
        {
            "spec": {"volumeName": "pv-a", "accessModes": ["ReadWriteOncePod"]},
            "phase": "Bound",
            "others": [pod("holder", on="a", **CLAIM)],
        },
    ],
)
def test_no_node_grows_for_a_pod_whose_claim_cannot_be_used(claim):
    world = with_claim(volumes=[local_volume("a", phase="Bound")], **claim)
    assert world.plan() == {}
    assert "waits for a volume" in world.told("p")


@pytest.mark.parametrize(("owner", "grows"), [("uid-p", True), ("uid-of-its-predecessor", False)])
def test_an_ephemeral_claim_must_be_the_pods_own(owner, grows):
    world = with_claim(metadata={"name": "p-v", "ownerReferences": [{"uid": owner, "controller": True}]})
    world.pods = [pod("p", "3", volumes=[{"name": "v", "ephemeral": {}}])]
    assert bool(world.plan()) == grows


@pytest.mark.parametrize(("heartbeat", "grown"), [(NOW, {}), (NOW - 3600, {"b": (4, 4)})])
def test_room_behind_a_fence_counts_only_while_a_daemon_is_there_to_lift_it(heartbeat, grown):
    fenced = {"taints": [{"key": f"{OURS}resizing", "effect": "NoSchedule"}]}
    assert World([node("a", 8, spec=fenced, heartbeat=heartbeat), node("b")], [pod("p", "3")]).plan() == grown


def test_a_pod_moves_on_from_a_node_that_grew_for_it_and_came_under_pressure():
    world = World([node("a"), node("b")], [pod("p", "3")])
    assert world.plan() == {"a": (4, 4)}
    world.end("a")
    world.nodes["a"]["spec"] = PRESSURE
    assert world.plan(after=1) == {"b": (4, 4)}
