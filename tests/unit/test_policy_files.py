from pathlib import Path

import pytest
import yaml

from hotplug.cluster.policy import policy_text

ROOT = Path(__file__).parents[2]
VERSIONS = ["v1alpha1", "v1beta1", "v1"]


def text(version):
    return (ROOT / "manifests" / f"policy-{version}.yaml").read_text()


def test_there_is_one_policy_file_for_each_api_version():
    found = {path.name for path in (ROOT / "manifests").glob("policy-*.yaml")}
    assert found == {f"policy-{version}.yaml" for version in VERSIONS}


@pytest.mark.parametrize("version", VERSIONS)
def test_policy_files_differ_only_in_api_version(version):
    line = "apiVersion: admissionregistration.k8s.io/{}\n".format
    assert text(version).count(line(version)) == 2
    assert text(version).replace(line(version), line("v1")) == text("v1")


@pytest.mark.parametrize("version", VERSIONS)
def test_policy_files_are_current(version):
    assert text(version) == policy_text(version), "Edit policy-v1.yaml, then run `nox -s policies`."


@pytest.mark.parametrize(
    ("copy", "source"),
    {
        "policy.yaml": "policy-v1.yaml",
        "alerts.yaml": "alerts.yaml",
        "dashboard.json": "grafana-dashboard.json",
    }.items(),
)
def test_the_charts_copies_are_current(copy, source):
    ours, theirs = (ROOT / "manifests" / name for name in (f"chart/files/{copy}", source))
    assert ours.read_bytes() == theirs.read_bytes(), f"Edit manifests/{source}, then run `nox -s policies`."


def test_the_chart_has_no_symbolic_link_for_flux_to_drop():
    assert [path for path in (ROOT / "manifests/chart").rglob("*") if path.is_symlink()] == []


def test_binding_names_the_policy():
    policy, binding = yaml.safe_load_all(text("v1"))
    assert (policy["kind"], binding["kind"]) == ("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding")
    assert binding["spec"]["policyName"] == policy["metadata"]["name"]


def test_the_hold_differs_from_the_older_one_only_by_matching_more_under_a_marker():
    # Replacing the policy under a hold must not change what that hold means.
    policy, _ = yaml.safe_load_all(text("v1beta1"))
    older, _ = yaml.safe_load_all((ROOT / "tests/e2e/fixtures/older-policy.yaml").read_text())
    ours, theirs = (each["spec"]["matchConditions"][1].pop("expression") for each in (policy, older))
    assert ours.startswith(theirs.removesuffix(")") + " ||")
    assert "hotplug.internal/marker-" in ours
    for each in (policy, older):
        assert "lastHeartbeatTime" in each["spec"]["mutations"].pop(1)["jsonPatch"]["expression"]
    assert policy == older
