"""The autoscaler's part of the chart's output."""

import kubernetes_validate
import pytest

from hotplug.cli.autoscale import command
from tests.chart.test_chart import IMAGE, render, run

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
