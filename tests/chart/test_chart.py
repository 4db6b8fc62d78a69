"""The chart's output, with no cluster. The real node has the rest, in tests/e2e/test_chart.py."""

import json
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from hotplug import __version__
from hotplug.model.settings import Settings, merge_settings
from tests import helm

GROUP = "admissionregistration.k8s.io"
SERVED = {"1.32": "v1alpha1", "1.33": "v1alpha1", "1.34": "v1beta1", "1.35": "v1beta1", "1.36": "v1"}
IMAGE = "image.repository=registry.example/hotplug"
EVERYTHING = (
    "rbac.eviction=true,uninstall.hook=always,imagePullSecrets[0].name=pull,podLabels.team=a,"
    "podAnnotations.note=b,metrics.podMonitor.enabled=true,metrics.alerts.enabled=true,"
    "metrics.dashboard.enabled=true,tolerations[0].key=gpu,tolerations[0].operator=Exists"
)


def run(verb, *values, flags=(), chart=helm.CHART):
    settings = [f"--set={each}" for each in values]
    name = ["hotplug"] * (verb != "lint")
    command = [helm.program(), verb, *name, chart, "--namespace=kube-system", *settings, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def render(*values, flags=()):
    done = run("template", IMAGE, *values, flags=flags)
    assert done.returncode == 0, done.stderr
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each
    }


def manifest(name):
    return (helm.ROOT / "manifests" / name).read_text()


def test_lint():
    done = run("lint", IMAGE, EVERYTHING, flags=["--strict"])
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("kubernetes", "version"), SERVED.items())
def test_output_fits_the_schemas_and_has_the_policy_that_is_served(kubernetes, version):
    cluster = [f"--kube-version={kubernetes}.0", f"--api-versions={GROUP}/{version}/MutatingAdmissionPolicy"]
    objects = render(EVERYTHING, flags=cluster)
    for each in objects.values():
        if not each["apiVersion"].startswith("monitoring.coreos.com/"):
            kubernetes_validate.validate(each, kubernetes, strict=True)
    policy, binding = yaml.safe_load_all(manifest(f"policy-{version}.yaml"))
    ours = objects["MutatingAdmissionPolicy", "hotplug-chart-hold"]
    assert (ours["apiVersion"], ours["spec"]) == (policy["apiVersion"], policy["spec"])
    assert objects[binding["kind"], "hotplug-chart-hold"]["spec"] == {"policyName": "hotplug-chart-hold"}


def test_the_schema_check_can_fail():
    daemonset = render()["DaemonSet", "hotplug"]
    daemonset["spec"]["template"]["spec"]["hostPid"] = True
    with pytest.raises(kubernetes_validate.ValidationError, match="hostPid"):
        kubernetes_validate.validate(daemonset, "1.34", strict=True)


@pytest.mark.parametrize(
    ("flags", "values", "version"),
    [
        (["--kube-version=1.36.0"], [], "v1"),
        (["--kube-version=1.36.0", "--api-versions=v1/Node"], [], None),
        (["--kube-version=1.34.0"], [], None),
        (["--kube-version=1.34.0"], ["policy.apiVersion=v1beta1"], "v1beta1"),
        (["--kube-version=1.31.4-gke.1"], [], None),
    ],
)
def test_template_output_can_be_applied_as_it_is(flags, values, version):
    objects = render(*values, flags=flags)
    policy = objects.get(("MutatingAdmissionPolicy", "hotplug-chart-hold"))
    assert (policy and policy["apiVersion"]) == (version and f"{GROUP}/{version}")
    assert "helm.sh/hook" not in json.dumps(list(objects.values()))
    assert {kind for kind, _ in objects} >= {"DaemonSet", "ValidatingAdmissionPolicyBinding"}
    for (kind, _), each in objects.items():
        cluster_wide = any(word in kind for word in ("Cluster", "Admission", "Definition"))
        assert ("namespace" in each["metadata"]) != cluster_wide, kind


def test_settings_reach_the_daemon_and_a_change_rolls_the_pods():
    given = "settings.online_cpus=true,settings.balloon_hysteresis=134217728,settings.restart_settle=1m30s"
    plain, changed = render(), render(given)
    document = yaml.safe_load(changed["ConfigMap", "hotplug"]["data"]["config.yaml"])
    read = merge_settings(document=document, source="", environment={}, flags={})
    assert (read.online_cpus, read.balloon_hysteresis, read.restart_settle) == (True, 128 << 20, 90)
    templates = [each["DaemonSet", "hotplug"]["spec"]["template"] for each in (plain, changed, render())]
    assert templates[0] == templates[2] != templates[1]


def test_the_schema_and_the_version_follow_the_program():
    schema = json.loads(manifest("chart/values.schema.json"))
    assert set(schema["properties"]["settings"]["properties"]) == set(Settings.__struct_fields__)
    described = yaml.safe_load(manifest("chart/Chart.yaml"))
    assert described["version"] == described["appVersion"] == __version__


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "image.repository is required"),
        ([IMAGE, "settings.online_cpu=true"], "online_cpu"),
        ([IMAGE, "settings.fence_timeout=soon"], "fence_timeout"),
        ([IMAGE, "settings.fence_timeout=0s"], "fence_timeout"),
        ([f"{IMAGE}:0.1.0"], "image.tag"),
        ([IMAGE, "settings.on_unplug=evict"], "rbac.eviction=true"),
        ([IMAGE, "settings.metrics_address=:1"], "metrics.port"),
        ([IMAGE, "nodeselector.a=b"], "nodeselector"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, message):
    done = run("template", *values)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_a_tag_that_yaml_takes_for_a_number_stays_as_it_was_written(tmp_path):
    (tmp_path / "values.yaml").write_text("image: {tag: 20261229}")
    objects = render("image.repository=host:5000/hotplug", flags=["--values", tmp_path / "values.yaml"])
    (container,) = objects["DaemonSet", "hotplug"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "host:5000/hotplug:20261229"


def test_eviction_is_opt_in():
    def may_evict(objects):
        return "pods/eviction" in json.dumps(objects["ClusterRole", "hotplug-daemon"])

    assert (may_evict(render()), may_evict(render("rbac.eviction=true"))) == (False, True)


def test_monitoring_comes_from_the_files_that_units_use():
    def rules(document):
        return [(rule["alert"], rule["expr"]) for group in document["groups"] for rule in group["rules"]]

    objects = render(EVERYTHING)
    assert rules(objects["PrometheusRule", "hotplug"]["spec"]) == rules(
        yaml.safe_load(manifest("alerts.yaml"))
    )
    dashboard = objects["ConfigMap", "hotplug-dashboard"]["data"]["hotplug.json"]
    assert json.loads(dashboard) == json.loads(manifest("grafana-dashboard.json"))
    pod = objects["DaemonSet", "hotplug"]["spec"]["template"]["metadata"]["labels"]
    assert objects["PodMonitor", "hotplug"]["spec"]["selector"]["matchLabels"].items() <= pod.items()


@pytest.mark.parametrize(
    ("version", "upgrade", "refused"),
    [
        ("v4.0.0", True, True),
        ("v4.0.5", True, True),
        ("v4.1.0+g4553a0a", True, True),
        ("v4.1.0", False, False),
        ("v4.1.1", True, False),
        ("v4.10.0", True, False),
        ("v3.19.0", True, False),
    ],
)
def test_a_helm_that_would_delete_the_policy_may_not_upgrade(tmp_path, version, upgrade, refused):
    # Helm has no flag for its own version, so a template in a copy of the chart hands the check another.
    chart = shutil.copytree(helm.CHART, tmp_path / "chart")
    facts = json.dumps(
        {"Release": {"IsUpgrade": upgrade}, "Capabilities": {"HelmVersion": {"Version": version}}}
    )
    (chart / "templates/other.yaml").write_text(f'{{{{ include "hotplug.checkHelm" (fromJson `{facts}`) }}}}')
    done = run("template", IMAGE, chart=chart)
    assert (done.returncode, "Use Helm 4.1.1 or later" in done.stderr) == (refused, refused), done.stderr
