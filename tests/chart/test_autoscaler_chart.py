"""The autoscaler's part of the chart's output."""

import json

import kubernetes_validate
import pytest
import yaml

from hotplug.cli.autoscale import command
from tests.chart.test_chart import IMAGE, manifest, render, run

ENABLED = "autoscaler.enabled=true,autoscaler.hypervisorsSecret=racks"


def container(*values):
    return render(ENABLED, *values)["Deployment", "hotplug-autoscaler"]["spec"]["template"]["spec"][
        "containers"
    ][0]


def parsed(arguments):
    words = [each.replace("$(POD_IP)", "10.0.0.1") for each in arguments[1:]]
    return command.make_context("autoscale", words).params


def test_it_is_opt_in_and_fits_the_schemas():
    added = render(
        ENABLED, "podAnnotations.a=b,imagePullSecrets[0].name=pull,autoscaler.tolerations[0].operator=Exists"
    )
    assert not [name for _, name in render() if "autoscaler" in name]
    ours = [each for (_, name), each in added.items() if "autoscaler" in name]
    assert len(ours) == 8
    for each in ours:
        kubernetes_validate.validate(each, "1.34", strict=True)


def test_its_defaults_are_the_commands_and_its_values_reach_the_command():
    plain = container()
    assert plain["image"].startswith("registry.example/hotplug-autoscaler:")
    given = {"file": "/etc/hotplug/hypervisors.yaml", "metrics_address": "[10.0.0.1]:9954"}
    assert parsed(plain["args"]) == parsed(["autoscale"]) | given
    changed = parsed(
        container("autoscaler.shrinkAfter=90,autoscaler.hostReserve=0,autoscaler.maxPerHour=2000000")["args"]
    )
    assert (changed["shrink_after"], changed["host_reserve"], changed["max_per_hour"]) == (90, 0, 2_000_000)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("autoscaler.enabled=true", "autoscaler.hypervisorsSecret is required"),
        (f"{ENABLED},autoscaler.hostReserve=2GB", "hostReserve"),
        (f"{ENABLED},autoscaler.shrinkafter=1m", "shrinkafter"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, message):
    done = run("template", IMAGE, values)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def pod(*values):
    return render(ENABLED, *values)["Deployment", "hotplug-autoscaler"]["spec"]["template"]["spec"]


def test_it_has_no_empty_dir_to_stop_a_drain():
    assert [volume for volume in pod()["volumes"] if "emptyDir" in volume] == []


def test_it_tolerates_pressure_beside_what_the_operator_adds():
    keys = [each["key"] for each in pod("autoscaler.tolerations[0].key=gpu")["tolerations"]]
    assert keys == [*(f"node.kubernetes.io/{each}-pressure" for each in ("memory", "disk", "pid")), "gpu"]


def test_the_definition_of_pools_is_always_there_and_outlasts_an_uninstall():
    definition = render()["CustomResourceDefinition", "resizepools.hotplug.internal"]
    assert definition["spec"] == yaml.safe_load(manifest("resizepool-crd.yaml"))["spec"]
    assert definition["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_pools_in_the_values_become_objects_and_a_misspelt_field_is_refused():
    given = "pools.a.nodeSelector.matchLabels.pool=a,pools.a.cpus.max=8"
    made = render(given)["ResizePool", "a"]
    assert made["spec"] == {"nodeSelector": {"matchLabels": {"pool": "a"}}, "cpus": {"max": 8}}
    assert "annotations" not in made["metadata"]
    # Helm 3 would let the API server drop these, and a pool with an empty selector takes every node.
    for slip in ("nodeSelector.pool", "cpus.maximum", "limit"):
        done = run("template", IMAGE, given, f"pools.a.{slip}=1")
        assert (done.returncode, slip.rpartition(".")[2] in done.stderr) == (1, True), done.stderr


def test_the_values_schema_knows_every_field_of_a_pool():
    (version,) = yaml.safe_load(manifest("resizepool-crd.yaml"))["spec"]["versions"]
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    values = json.loads(manifest("chart/values.schema.json"))["properties"]["pools"]
    known = values["additionalProperties"]["properties"]
    assert set(known) == set(spec)
    assert set(known["schedules"]["items"]["properties"]) == set(spec["schedules"]["items"]["properties"])
