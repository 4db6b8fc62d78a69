"""Which writes of others a patch of hotplug's outlasts, and which stop it. Each API server must agree."""

import itertools
import json

import pytest

from hotplug.cluster.api import STRATEGIC_MERGE, ApiError
from hotplug.model.hold import Hold, hold_patch
from hotplug.model.node import FENCE_TAINT, PENDING, UNPLUGGED, Condition, NodePatch
from hotplug.model.node_resources import NodeResources

STATE, MARKER = "hotplug.internal/state", "hotplug.internal/marker-1"
AWKWARD = '{"a":"1 -> 2 & <3> \\" \u2028 é \x7f \t \x08 😀"}'
THEIRS = {"key": "example.com/busy", "effect": "PreferNoSchedule"}
OURS = {"key": FENCE_TAINT.key, "effect": "NoSchedule"}
NOW, THEN = 1_800_000_000, "2030-01-01T00:00:00Z"
ONE_CPU = NodeResources.parse({"capacity/cpu": "1", "allocatable/cpu": "800m"})
LOST = Condition(type=UNPLUGGED, active=True, reason="ResourcesLost", heartbeat=NOW, since=NOW)
NOTE = {"metadata": {"annotations": {"example.com/seen": "1"}}}

HARMLESS = {
    "an annotation": NOTE,
    "a label": {"metadata": {"labels": {"a": "b"}}},
    "a taint": {"spec": {"taints": [THEIRS]}},
    "a device": {"status": {"capacity": {"example.com/gpu": "2"}}},
}
CONFLICTING = {
    "the state": {"metadata": {"annotations": {STATE: "{}"}}},
    "a pause": {"metadata": {"annotations": {"hotplug.internal/paused": "true"}}},
    "a cordon": {"spec": {"unschedulable": True}},
    "a figure": {"status": {"allocatable": {"memory": "1Gi"}}},
    "swap": {"status": {"nodeInfo": {"swap": {"capacity": 4096}}}},
    "the proof": {"status": {"allocatable": {MARKER: None}}},
    "a reboot": {"status": {"nodeInfo": {"bootID": "other"}}},
    "a new kubelet": {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": THEN}]}},
    "our condition": {"status": {"conditions": [{"type": PENDING, "reason": "Paused"}]}},
}


def write(cluster, body):
    """As another manager."""
    path = f"/api/v1/nodes/{cluster.node_name}{'/status' if 'status' in body else ''}"
    query = {"fieldManager": "neighbour"}
    cluster.api.request("PATCH", path, query=query, body=body, content_type=STRATEGIC_MERGE)


def stored(cluster):
    return json.loads(cluster.api.request("GET", f"/api/v1/nodes/{cluster.node_name}"))


def loss(node):
    hold = Hold.between(boot=node.boot, kubelet_reported=node.resources, target=node.resources | ONE_CPU)
    annotations = hold_patch(hold) | {STATE: "new"}
    return NodePatch(resources=ONE_CPU, annotations=annotations, conditions=(LOST,), markers={MARKER: False})


class GuardedWrites:
    """A subclass gives the fixture `cluster`: an admin's view of a new Node, under the hold policy."""

    @pytest.fixture
    def node(self, cluster):
        fine = Condition(type=PENDING, active=False, reason="UpToDate", heartbeat=NOW, since=NOW)
        first = NodePatch(annotations={STATE: AWKWARD}, markers={MARKER: True}, conditions=(fine,))
        return cluster.patch(cluster.fetch_node(), first)

    @pytest.mark.parametrize("change", HARMLESS)
    def test_a_loss_lands_beside(self, cluster, node, change):
        write(cluster, HARMLESS[change])
        before = cluster.fetch_node()

        after = cluster.patch(node, loss(node))

        assert after.resources == node.resources | ONE_CPU
        assert after.conditions == {**node.conditions, UNPLUGGED: LOST}
        assert (after.annotations[STATE], after.markers) == ("new", set())
        assert (after.taints, after.labels) == (before.taints, before.labels)
        assert after.annotators == before.annotators
        assert ("example.com/gpu" in stored(cluster)["status"]["capacity"]) == (change == "a device")

    def test_the_policy_holds_a_loss_that_landed_beside_another_write(self, cluster, node):
        write(cluster, NOTE)
        cluster.patch(node, loss(node))

        assert cluster.dry_run(NodePatch(resources=node.resources)).resources == node.resources | ONE_CPU

    @pytest.mark.parametrize("change", CONFLICTING)
    def test_nothing_lands_after(self, cluster, node, change):
        write(cluster, CONFLICTING[change])
        before = stored(cluster)

        for patch in (loss(node), NodePatch(taints=(FENCE_TAINT,))):
            with pytest.raises(ApiError) as refusal:
                cluster.patch(node, patch)
            assert refusal.value.status == 409
        assert stored(cluster) == before

    def test_conditions_are_replaced_and_dropped_beside_another_write(self, cluster, node):
        paused = Condition(type=PENDING, active=True, reason="Paused", heartbeat=NOW + 1, since=NOW + 1)
        write(cluster, NOTE)
        both = cluster.patch(node, NodePatch(conditions=(LOST, paused)))
        assert both.conditions == {**node.conditions, PENDING: paused, UNPLUGGED: LOST}

        write(cluster, HARMLESS["a label"])
        after = cluster.patch(both, NodePatch(drop_conditions=(UNPLUGGED, PENDING)))
        assert set(after.condition_types) == set(node.condition_types) - {PENDING}

    def test_a_fence_comes_and_goes_beside_the_taints_of_others(self, cluster, node):
        late = THEIRS | {"key": "example.com/late"}
        write(cluster, NOTE)
        fenced = cluster.patch(node, NodePatch(taints=(FENCE_TAINT,)))
        write(cluster, {"spec": {"taints": [OURS, THEIRS]}})
        opened = cluster.patch(fenced, NodePatch(taints=()))
        assert stored(cluster)["spec"]["taints"] == [THEIRS]

        write(cluster, {"spec": {"taints": [THEIRS, late]}})
        fenced = cluster.patch(opened, NodePatch(taints=(*opened.taints, FENCE_TAINT)))
        assert stored(cluster)["spec"]["taints"] == [OURS, THEIRS, late]

        # A pass's later step was planned before its earlier one brought news of `late`.
        cluster.patch(fenced, NodePatch(taints=opened.taints))
        assert stored(cluster)["spec"]["taints"] == [THEIRS, late]

    def test_a_lift_never_removes_a_taint_that_has_taken_the_place_of_ours(self, cluster, node):
        fenced = cluster.patch(node, NodePatch(taints=(FENCE_TAINT,)))
        write(cluster, {"spec": {"taints": [THEIRS, OURS]}})

        with pytest.raises(ApiError, match="has changed"):
            cluster.patch(fenced, NodePatch(taints=()))
        assert stored(cluster)["spec"]["taints"] == [THEIRS, OURS]

    def test_our_cordon_is_lifted_beside_another_write_and_a_new_cordon_is_not(self, cluster, node):
        beats = itertools.count()

        def lift_too_late(_node):
            write(cluster, {"metadata": {"annotations": {"example.com/beat": str(next(beats))}}})
            return NodePatch(unschedulable=False)

        write(cluster, NOTE)
        assert cluster.patch(node, NodePatch(unschedulable=True)).unschedulable
        assert not cluster.update(lift_too_late).unschedulable

        cordoned = cluster.update(lambda _: NodePatch(unschedulable=True))
        write(cluster, {"spec": {"unschedulable": None}})
        write(cluster, {"spec": {"unschedulable": True}})
        with pytest.raises(ApiError, match="has changed"):
            cluster.patch(cordoned, NodePatch(unschedulable=False))
        assert stored(cluster)["spec"]["unschedulable"]

    def test_an_invalid_write_beside_another_is_a_refusal_and_no_conflict(self, cluster, node):
        write(cluster, NOTE)

        with pytest.raises(ApiError, match="Too long") as refusal:
            cluster.patch(node, NodePatch(annotations={STATE: "x" * (256 << 10)}))
        assert refusal.value.is_refusal
