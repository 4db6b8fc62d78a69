"""The chart's pod proves a raise by its own volume, and never early."""

import json
import time

import pytest

from tests.e2e import pods
from tests.e2e.api import Api, ApiError
from tests.e2e.chart import NAMESPACE
from tests.e2e.fences import DEAF
from tests.e2e.lab import closed_by, fence, markers
from tests.e2e.machine import RUN

pytestmark = pytest.mark.lab(install=False, policy=False, late_watch=True)
POKE = "hotplug.internal/poke"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
LIMIT_RANGE = f"/api/v1/namespaces/{NAMESPACE}/limitranges/defaults"
CAP = "/etc/hotplug/cap.yaml"


def wait_proof(lab, chart, reason):
    lab.wait_equal("the proof", lambda: chart.state()["readiness"].get("proof", {}).get("reason"), reason)


def volume(lab, pod, name):
    return lab.sh(f"cat /var/lib/kubelet/pods/{pod['metadata']['uid']}/volumes/*downward-api/witness/{name}")


def wait_poke_answered(lab, pod, since):
    """Until the kubelet has rewritten the volume for a later poke than `since`."""
    lab.wait_for("the volume", lambda: volume(lab, pod, "poke").split("-")[0] != since.split("-")[0])


def queue_pod(lab, name, cpu):
    lab.create(pods.pod(name, {"cpu": cpu}), wait=False)
    lab.wait_unschedulable(name)


def assert_stays_closed(lab, waiting):
    """For many times as long as a proof takes."""
    until = time.monotonic() + 4
    while time.monotonic() < until:
        assert closed_by(lab.node()) == {"taint"}
        time.sleep(0.2)
    assert "nodeName" not in lab.pod(waiting)["spec"]


def raise_to(lab, cpus, grow):
    grow()
    lab.wait_equal("the raise", lambda: lab.capacity("cpu"), str(cpus))


def test_it_proves_a_raise_but_not_after_a_fall_or_a_restart_that_the_kubelet_has_not_heard_of(lab, chart):
    chart.install()
    pod = chart.wait_serving()
    wait_proof(lab, chart, "WitnessAgrees")
    for cpus, lag in ((3, 0), (4, 4)):
        lab.wait_open()
        lab.lag(lag)
        queue_pod(lab, f"needs-{cpus}", "2200m" if cpus == 3 else "1")
        with lab.record_node() as node:
            last = lab.add_cpu()
            lab.wait_ready(f"needs-{cpus}")
        assert any(
            "awaited" in each["metadata"]["annotations"].get("hotplug.internal/fence", "")
            for each in node.versions
        )
    lab.lag(0)
    lab.delete("needs-3", "needs-4")

    # Down to a held size, and then to the kubelet's own, which removes the hold.
    for low in (3, 2):
        lab.wait_open()
        lab.lag(DEAF)
        raise_to(lab, low, lambda low=low: lab.write(CAP, f"cpus: {low}\n"))
        queue_pod(lab, "wide", "3200m")
        poke = volume(lab, pod, "poke")
        raise_to(lab, 4, lambda: lab.sh(f"rm {CAP}"))
        wait_poke_answered(lab, pod, poke)
        assert volume(lab, pod, "cpu") == "3800"
        assert_stays_closed(lab, "wide")
        lab.lag(0)
        lab.wait_ready("wide")
        lab.delete("wide")

    # A new kubelet lowers the Node itself, which leaves no marker, and its own copy keeps 4 CPUs.
    lab.wait_open()
    lab.lag(DEAF)
    daemon = json.loads(lab.sh("cat /run/hotplug/daemon.json"))["value"]["pid"]
    lab.sh(f"kill -STOP {daemon}")
    lab.set_cpu(last, online=False)
    lab.restart_kubelet()
    lab.wait_equal("the kubelet's own figures", lambda: lab.capacity("cpu"), "3")
    lab.sh(f"kill -CONT {daemon}")
    lab.wait_for("the new kubelet", lambda: chart.state()["kubelet"]["pid"] == lab.kubelet_pid())
    queue_pod(lab, "wide", "3200m")
    assert markers(lab.node()) == []
    poke = volume(lab, pod, "poke")
    raise_to(lab, 4, lambda: lab.set_cpu(last, online=True))
    wait_poke_answered(lab, pod, poke)
    assert volume(lab, pod, "cpu") == "3800"
    assert_stays_closed(lab, "wide")
    lab.lag(0)
    lab.wait_ready("wide")


def test_a_limit_range_and_a_terminating_pod_give_no_early_proof(lab, chart):
    """The default is the very allocatable of the raise."""
    limits = [{"type": "Container", "default": {"cpu": "2800m"}, "defaultRequest": {"cpu": "1m"}}]
    body = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}}
    lab.api.apply(LIMIT_RANGE, body | {"spec": {"limits": limits}})
    try:
        chart.install()
        assert volume(lab, chart.wait_serving(), "cpu") == "1800"
        wait_proof(lab, chart, "WitnessAgrees")

        # Without the chart's explicit zero, the LimitRange fills its default in.
        remove = [{"op": "remove", "path": "/spec/template/spec/initContainers/0/resources"}]
        daemonset = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/hotplug"
        lab.api.request("PATCH", daemonset, remove, "application/json-patch+json")
        wait_proof(lab, chart, "WitnessDisagrees")
        assert volume(lab, chart.wait_serving(), "cpu") == "2800"
    finally:
        lab.api.delete(LIMIT_RANGE)
    queue_pod(lab, "needs-3", "2200m")
    lab.lag(DEAF)
    raise_to(lab, 3, lab.add_cpu)
    assert_stays_closed(lab, "needs-3")
    lab.lag(0)
    lab.wait_ready("needs-3")

    lab.api.delete(f"{PODS}/{chart.pod()['metadata']['name']}")
    wait_proof(lab, chart, "WitnessAgrees")
    pod = chart.wait_serving()
    lab.wait_open()
    queue_pod(lab, "needs-4", "1")
    lab.lag(DEAF)
    with lab.record_node() as node:
        raise_to(lab, 4, lab.add_cpu)
        assert "awaited" in json.loads(lab.annotations()["fence"])
        lab.api.delete(f"{PODS}/{pod['metadata']['name']}")
        lab.wait_for("the raise to be taken back", lambda: not fence(lab.node()))
    opened = [each for each in node.versions if not closed_by(each)]
    assert {each["status"]["capacity"]["cpu"] for each in opened} == {"3"}
    lab.lag(0)
    lab.wait_ready("needs-4")


def test_its_token_may_change_one_annotation_of_its_own_pod_and_nothing_else(lab, chart):
    lab.api.post(PODS, pods.pod("other", nodeSelector={"no": "where"}))
    chart.install()
    own = chart.wait_serving()["metadata"]
    token = lab.sh(f"cat /var/lib/kubelet/pods/{own['uid']}/volumes/kubernetes.io~projected/*/token")
    account = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/hotplug-daemon"
    podless = lab.api.post(f"{account}/token", {})["status"]["token"]
    poke = {"metadata": {"annotations": {POKE: "1"}}}

    def denial(body, path=f"{PODS}/{own['name']}/status", token=token):
        try:
            answer = Api(RUN, token=token).patch(f"{path}?dryRun=All", body)
        except ApiError as error:
            assert error.status == 403, error  # noqa: PT017
            return str(error)
        assert answer["spec"] == chart.pod()["spec"]
        return ""

    assert denial(poke) == denial({"spec": {"containers": [{"name": "hotplug", "image": "evil"}]}}) == ""
    assert "only its own pod" in denial(poke, f"{PODS}/other/status")
    assert "only its own pod" in denial(poke, token=podless)
    assert "cannot patch" in denial(poke, f"{PODS}/{own['name']}")
    assert "cannot patch" in denial(poke, "/api/v1/namespaces/default/pods/any/status")
    for annotations in ({"new": "1"}, {"checksum/settings": None}, {POKE: "x" * 65}):
        assert "only the annotation" in denial({"metadata": {"annotations": annotations}})
    assert "metadata.labels" in denial({"metadata": {"labels": {"app": "web"}}})
    assert "metadata.finalizers" in denial({"metadata": {"finalizers": ["a.b/c"]}})
    assert "the status" in denial({"status": {"message": "hello"}})
