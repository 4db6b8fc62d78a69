"""`doctor` finds a descheduler that would evict a fenced Node's pods."""

import json

import pytest
import yaml

from tests.integration.operating import hotplug as on_node
from tests.integration.operating import sim
from tests.integration.rig import hotplug

PLUGIN, TAINT = "RemovePodsViolatingNodeTaints", "hotplug.internal/resizing"
HELM = {"name": "tidy", "namespace": "ops", "labels": {"app.kubernetes.io/name": "descheduler"}}


def profile(*, enabled=(PLUGIN,), **args):
    config = [{"name": "DefaultEvictor"}, {"name": PLUGIN} | ({"args": args} if args else {})]
    return {"name": "default", "pluginConfig": config, "plugins": {"deschedule": {"enabled": list(enabled)}}}


def add(node, policy, metadata=HELM):
    text = yaml.safe_dump({"kind": "DeschedulerPolicy"} | policy)
    key = f"{metadata['namespace']}/{metadata['name']}"
    node.api.config_maps.put(key, {"metadata": metadata, "data": {"policy.yaml": text}})


def finding(result):
    return next(each for each in json.loads(result.stdout)["checks"] if each["name"] == "descheduler")


def from_afar(node):
    return finding(hotplug("doctor", "sim", "--kubeconfig", node.admin_kubeconfig, "-o", "json", code=None))


@pytest.mark.parametrize(
    ("policy", "status"),
    [
        ({"profiles": [profile()]}, "warn"),
        ({"profiles": [profile(excludedTaints=[TAINT])]}, "ok"),
        ({"profiles": [profile(excludedTaints=[TAINT]), profile(excludedTaints=["other"])]}, "warn"),
        ({"profiles": [profile(includedTaints=["other"])]}, "ok"),
        ({"profiles": [profile(includedTaints=[TAINT])]}, "warn"),
        ({"profiles": [profile(enabled=())]}, "ok"),
        ({"strategies": {PLUGIN: {"enabled": True}}}, "warn"),
        ({"strategies": {PLUGIN: {"enabled": True, "params": {"excludedTaints": [TAINT]}}}}, "ok"),
        ({"profiles": "garbled"}, "warn"),
    ],
)
def test_a_policy_is_judged_by_whether_it_evicts_for_the_taint(policy, status):
    with sim() as node:
        add(node, policy)
        found = from_afar(node)
    assert found["status"] == status, found
    assert ("ops/tidy" in found["detail"], TAINT in found["cure"]) == (status == "warn",) * 2


@pytest.mark.parametrize(
    "metadata",
    [
        {"name": "descheduler-policy-configmap", "namespace": "kube-system"},
        {"name": "cluster", "namespace": "openshift-kube-descheduler-operator"},
    ],
)
def test_one_that_helm_did_not_install_is_found_too(metadata):
    with sim() as node:
        add(node, {"profiles": [profile()]}, metadata)
        assert from_afar(node)["status"] == "warn"


def test_on_the_node_it_needs_the_rights_and_goes_by_the_kind_of_fence():
    with sim() as node:
        add(node, {"profiles": [profile(excludedTaints=[TAINT])]})
        assert "as a cluster admin" in finding(on_node(node, "doctor", "-o", "json", code=1))["detail"]
        admin = ("doctor", "-o", "json", "--kubeconfig", node.admin_kubeconfig)
        assert finding(on_node(node, *admin, code=1))["status"] == "ok"
        cordon = finding(on_node(node, *admin, code=1, env={"HOTPLUG_FENCE": "cordon"}))
    assert "node.kubernetes.io/unschedulable" in cordon["cure"]
