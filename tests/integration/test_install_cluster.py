import pytest
import yaml

from hotplug.ops.install import cluster
from tests.integration.operating import as_json, hotplug, sim


def admin(node):
    return ("--cluster", "--kubeconfig", node.admin_kubeconfig)


@pytest.mark.parametrize(
    ("kubernetes", "served"), [("1.32.3", "v1alpha1"), ("1.34.3", "v1beta1"), ("1.36.0", "v1")]
)
def test_the_policy_is_applied_in_the_served_version_once(kubernetes, served):
    with sim({"version": kubernetes}, policy="absent") as node:
        done = as_json(node, "install", *admin(node))
        assert done["actions"][0] == f"created MutatingAdmissionPolicy hotplug-hold ({served})"
        assert done["verdict"]["reaches_scheduler"]
        assert node.api.policy.state == "current"
        assert hotplug(node, "install", *admin(node)).stdout.startswith("Nothing was changed.")


def test_an_older_policy_is_updated():
    with sim(policy="older") as node:
        actions = as_json(node, "install", *admin(node))["actions"]
        assert actions == ["updated MutatingAdmissionPolicy hotplug-hold (v1beta1)"]
        assert node.api.policy.state == "current"


@pytest.mark.parametrize(
    ("kubernetes", "cure"),
    [
        ("1.31.4", "needs Kubernetes 1.32"),
        (
            "1.33.4",
            "MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1alpha1=true",
        ),
        ("1.35.0", "MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true"),
    ],
)
def test_a_server_without_the_policy_gets_the_gate_to_switch_on(kubernetes, cure):
    with sim({"version": kubernetes}, policy="unserved") as node:
        assert cure in hotplug(node, "install", *admin(node), code=1).stderr


def test_a_policy_that_is_stored_but_never_run_is_a_failure(monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE", 0)
    with sim(policy="absent") as node:
        node.api.policy.mutate = lambda old, new: None
        verdict = as_json(node, "install", *admin(node), code=1)["verdict"]
    assert "--feature-gates=MutatingAdmissionPolicy=true" in verdict["cure"]


def test_a_dry_run_prints_only_the_manifest(tmp_path):
    with sim(policy="absent") as node:
        done = hotplug(node, "install", "--dry-run", *admin(node))
        assert node.api.policy.state == "absent"
    versions = [each["apiVersion"] for each in yaml.safe_load_all(done.stdout)]
    assert versions == ["admissionregistration.k8s.io/v1beta1"] * 2
    assert "would have created" in done.stderr
    assert (
        hotplug(tmp_path, "install", "--cluster", "--dry-run", "--api-version", "v1beta1").stdout
        == done.stdout
    )


def test_the_kubelets_credentials_are_not_enough():
    with sim(policy="absent") as node:
        assert "403" in hotplug(node, "install", "--cluster", "--kubeconfig", node.kubeconfig, code=1).stderr


@pytest.mark.parametrize(
    "words",
    ["install --cluster --devices", "install --api-version v1", "uninstall --cluster --restart-kubelet"],
)
def test_flags_that_do_not_go_together_are_refused(tmp_path, words):
    assert "--cluster" in hotplug(tmp_path, *words.split(), code=2).stderr


def test_the_policy_stays_while_a_node_is_held():
    with sim() as node:
        node.machine.plug_cpus(1)
        hotplug(node, "run", "--once")
        assert (
            "1 node would fall back to a stale size: sim"
            in hotplug(node, "uninstall", *admin(node), code=1).stderr
        )
        assert node.api.policy.state == "current"
        hotplug(node, "uninstall")
        assert len(as_json(node, "uninstall", *admin(node))["actions"]) == 2
        assert node.api.policy.state == "absent"
        assert not as_json(node, "uninstall", *admin(node))["changed"]


def test_force_removes_the_policy_from_under_a_hold():
    with sim() as node:
        node.machine.plug_cpus(1)
        hotplug(node, "run", "--once")
        hotplug(node, "uninstall", "--force", *admin(node))
        assert node.api.policy.state == "absent"
