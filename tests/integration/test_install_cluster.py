from contextlib import closing

import pytest
import yaml

from hotplug.cluster.api import Api
from hotplug.model.errors import HotplugError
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
        assert [each for each in actions if "hold" in each] == [
            "updated MutatingAdmissionPolicy hotplug-hold (v1beta1)"
        ]
        assert node.api.policy.state == "current"


@pytest.mark.parametrize(
    ("kubernetes", "cure"),
    [
        ("1.31.4", "needs Kubernetes 1.32"),
        (
            "1.33.4",
            "MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1alpha1=true",
        ),
        ("1.33.4", "With the upgrade to 1.34, add admissionregistration.k8s.io/v1beta1=true"),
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
    assert versions == [f"admissionregistration.k8s.io/{v}" for v in ("v1beta1", "v1beta1", "v1", "v1")]
    assert "fence-roles.yaml" in done.stderr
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
        assert len(as_json(node, "uninstall", *admin(node))["actions"]) == 8
        assert node.api.policy.state == "absent"
        assert not as_json(node, "uninstall", *admin(node))["changed"]


def test_force_removes_the_policy_from_under_a_hold():
    with sim() as node:
        node.machine.plug_cpus(1)
        hotplug(node, "run", "--once")
        hotplug(node, "uninstall", "--force", *admin(node))
        assert node.api.policy.state == "absent"


def rights(node):
    found = node.api.fence_rights
    return found.confined, found.user_may_patch, found.kubelets_may_impersonate


def test_the_fences_roles_never_exist_without_its_policy():
    with sim(fence_rights=False) as node:
        seen = []
        node.on_write(lambda write: seen.append(rights(node)))
        hotplug(node, "install", *admin(node))
        assert rights(node) == (True, True, True)
        hotplug(node, "uninstall", *admin(node))
        assert rights(node) == (False, False, False)
    assert all(confined or not (patch or impersonate) for confined, patch, impersonate in seen)


@pytest.mark.parametrize("had_roles", [False, True])
def test_a_fence_policy_that_is_stored_but_never_run_leaves_no_roles(had_roles):
    with sim(fence_rights=had_roles) as node, closing(Api(str(node.admin_kubeconfig))) as api:
        node.api.fence_rights.admit_creation = lambda node: None
        with pytest.raises(HotplugError, match="does not run the ValidatingAdmissionPolicy hotplug-fence"):
            cluster.install_cluster(api, "v1beta1", did=print, patience=0)
        assert rights(node) == (True, False, False)


def test_the_fences_policy_stays_while_its_user_may_patch_nodes():
    with sim() as node, closing(Api(str(node.admin_kubeconfig))) as api:
        node.api.fence_rights.delete = lambda plural, name: None  # as if the authorizer never heard of it
        with pytest.raises(HotplugError, match="may still patch Nodes"):
            cluster.uninstall_cluster(api, force=False, did=print, note=print, patience=0)
        assert node.api.policy.state == "current"
    assert not [path for method, path in node.api.requests if method == "DELETE" and "policies" in path]


def test_the_roles_stay_while_a_unit_needs_them_to_open_its_node():
    with sim() as node:
        taint = {"key": "hotplug.internal/resizing", "effect": "NoSchedule"}
        node.api.patch_node("sim", {"spec": {"taints": [taint]}}, agent="hotplug")
        assert "would stay closed" in hotplug(node, "uninstall", *admin(node), code=1).stderr
        assert rights(node) == (True, True, True)
        assert "kubectl taint node" in as_json(node, "uninstall", "--force", *admin(node))["notes"][0]
