"""The autoscaler on the real node: installed by the chart, and driving a real libvirtd from its pod."""

import json

import pytest

from tests.e2e import pods
from tests.e2e.api import NODE, PODS, condition
from tests.e2e.autoscaler import autoscaler_values, build_autoscaler_image, libvirt_for_pods
from tests.e2e.lab import closed_by
from tests.e2e.machine import GIB, MIB
from tests.e2e.test_resize import CPU_EVENTS, UNDER_LIBVIRT, is_idle

BARE = pytest.mark.lab(**UNDER_LIBVIRT.kwargs, install=False, policy=False)
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
RANGE = {"hotplug.internal/max-cpus": "4", "hotplug.internal/max-memory": "5Gi"}

# So that they are built before the lab's lock is taken.
pytestmark = pytest.mark.usefixtures("image", "autoscaler_image")


@pytest.fixture(scope="session")
def autoscaler_image(tmp_path_factory):
    return build_autoscaler_image(tmp_path_factory)


@pytest.fixture
def installed(autoscaler_image, lab, chart):
    with libvirt_for_pods(lab):
        chart.install(autoscaler=autoscaler_values(chart, autoscaler_image) | {"shrinkAfter": "30s"})
        chart.wait_serving()
        chart.pod("autoscaler")
        lab.api.patch(NODE, {"metadata": {"annotations": RANGE}})
        lab.wait_for("the autoscaler to meet the node", lambda: record(lab).get("first"))
        yield


def record(lab):
    return json.loads(lab.annotations().get("autoscaler", "{}"))


def told(lab, name, reason):
    def messages():
        return [each["message"] for each in lab.events(reason) if each["involvedObject"]["name"] == name]

    return lab.wait_for(f"{reason} on {name}", messages)[-1]


def scale(lab, replicas):
    spec = pods.pod("web", {"cpu": "400m", "memory": "600Mi"})["spec"]
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    lab.api.apply(f"{DEPLOYMENTS}/web", deployment)
    lab.wait_equal(
        "the replicas",
        lambda: lab.api.get(f"{DEPLOYMENTS}/web")["status"].get("readyReplicas"),
        replicas,
        300,
    )


def wait_idle(lab, cpus, memory):
    lab.wait_equal("the machine", lambda: (lab.qemu_size(), is_idle(lab)), ((cpus, memory), True), 300)
    lab.wait_size(cpus)
    assert closed_by(lab.node()) == set()


@BARE
def test_a_node_follows_its_pods_with_no_command_typed(lab, chart, installed):
    with lab.record_pods() as seen:
        scale(lab, 1)
        lab.create(
            pods.pod("elsewhere", {"cpu": "2"}, nodeSelector={"disk": "ssd"}),
            pods.pod("huge", {"memory": "6Gi"}),
            pods.pod("gated", {"cpu": "2"}, schedulingGates=[{"name": "example.com/hold"}]),
            wait=False,
        )
        assert "outside its node selector" in told(lab, "elsewhere", "NoNodeCanGrow")
        assert "limited by max-memory" in told(lab, "huge", "NoNodeCanGrow")
        assert (lab.qemu_size(), record(lab).get("recent")) == ((2, 2 * GIB), None)

        scale(lab, 5)
        cpus, memory = lab.qemu_size()
        # Five pods ask for 2 CPUs and 3000Mi, beside 200m, 300Mi and 5% that the kubelet keeps.
        assert cpus == 3
        assert 3300 * MIB / 0.95 < memory <= 4 * GIB
        assert lab.events("NodeGrowing")

        scale(lab, 1)
        wait_idle(lab, 2, 2 * GIB)

        lab.sh(f"echo mask >{CPU_EVENTS}")  # the guest does not hear of a new CPU, so the resize must wait
        try:
            lab.create(pods.pod("survivor", {"cpu": "2"}), wait=False)
            lab.wait_equal("the new CPU", lambda: lab.qemu_size()[0], 3)
            assert not is_idle(lab)
            leader = chart.pod("autoscaler")["status"]["containerStatuses"][0]["containerID"].partition(
                "://"
            )[2]
            lab.sh(f"ctr -n k8s.io tasks kill --signal KILL {leader}")
        finally:
            lab.sh(f"echo unmask >{CPU_EVENTS}")
        lab.wait_ready("survivor")
        wait_idle(lab, 3, 2 * GIB)
        assert "failures" not in record(lab)
        assert chart.pod("autoscaler")["status"]["containerStatuses"][0]["restartCount"] == 1

        lab.delete("survivor")
        wait_idle(lab, 2, 2 * GIB)
    assert not [each["metadata"]["name"] for each in seen.versions if condition(each, "DisruptionTarget")]
    assert not [each["status"] for each in seen.versions if each["status"].get("reason")]
    assert not lab.events("HotUnplugDetected")


@BARE
def test_a_deferred_resize_grows_the_node_and_an_infeasible_one_does_not(lab, installed):
    def resize(name, cpu):
        body = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}}
        lab.api.patch(f"{PODS}/{name}/resize", body)

    def granted(name):
        return lab.pod(name)["status"]["containerStatuses"][0]["allocatedResources"]["cpu"]

    lab.create(*(pods.pod(name, {"cpu": "800m"}) for name in ("modest", "greedy")))
    resize("greedy", "2500m")
    lab.wait_equal(
        "the verdict", lambda: condition(lab.pod("greedy"), "PodResizePending").get("reason"), "Infeasible"
    )
    resize("modest", "1500m")
    assert "to 3 CPUs and 2 GiB" in told(lab, "modest", "NodeGrowing")
    lab.wait_equal("the deferred resize", lambda: granted("modest"), "1500m", 300)
    wait_idle(lab, 3, 2 * GIB)
    assert (granted("greedy"), condition(lab.pod("greedy"), "PodResizePending")["reason"]) == (
        "800m",
        "Infeasible",
    )
    lab.delete("modest", "greedy")
    wait_idle(lab, 2, 2 * GIB)
