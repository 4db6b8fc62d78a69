"""hotplug as a DaemonSet, on a guest that has nothing of hotplug but the image."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.e2e import expected, oracle, pods
from tests.e2e.api import NODE, Api, ApiError
from tests.e2e.chart import NAMESPACE, REPOSITORY, WITHOUT_SYSTEMD
from tests.e2e.fences import DEAF, amounts, assert_fenced, falls
from tests.e2e.lab import TAINT, closed_by, fence
from tests.e2e.machine import RUN
from tests.helm import CHART

BARE = {"install": False, "policy": False}
ONLINE = {"online_cpus": True, "online_memory": True}
STATE = "hotplug.internal/state"
SECOND = "/api/v1/nodes/second"


def assert_nothing_left(lab, chart):
    node = lab.node()
    assert (lab.annotations(), closed_by(node), chart.pods()) == ({}, set(), [])
    assert [each for each in node["status"]["conditions"] if each["type"].startswith("Hot")] == []
    assert lab.sh("ls -d /run/hotplug /var/lib/hotplug*", check=False) == ""
    assert "hotplug" not in lab.nodelab("kubectl", "get", "clusterroles,validatingadmissionpolicies").stdout
    lab.wait_equal("the policy to go", lab.policy_holds, set())


@pytest.mark.lab(**BARE)
def test_one_helm_install_gets_a_waiting_pod_running(lab, chart):
    lab.create(*pods.EVERY_CLASS, pods.BIG, wait=False)
    notes = chart.install(settings=ONLINE)
    assert "WARNING" not in notes
    address = chart.wait_serving()["status"]["podIP"]
    lab.wait_unschedulable("big")
    with lab.record_node() as node:
        lab.plug_cpu()
        lab.add_memory(2048)
        lab.wait_ready("big", *(each["metadata"]["name"] for each in pods.EVERY_CLASS))
        expected.wait_resized(lab, 3)
        lab.wait_open()
    assert_fenced(node.versions, "taint")
    assert "hotplug_cpus" in lab.sh(f"curl -s {address}:9953/metrics")
    found = {c["name"]: c for c in json.loads(chart.exec("hotplug doctor -o json").stdout)["checks"]}
    assert {found[name]["status"] for name in ("pod", "daemon", "udev", "policy", "runtime")} == {"ok"}, found
    refused = chart.exec("hotplug shrink prepare --cpus 2 --dry-run", check=False)
    assert (refused.returncode, "default/big" in refused.stdout) == (1, True), refused
    assert json.loads(chart.exec("hotplug plan -o json").stdout)["changes"] == []

    ours = oracle.record(lab)
    ours["containers"] = {k: v for k, v in ours["containers"].items() if not k.startswith("hotplug-")}
    before = lab.container_ids()
    refusal = chart.helm(
        "upgrade", "hotplug", CHART, "--reuse-values", "--set=policy.apiVersion=none", check=False
    )
    assert "lab would fall back" in refusal.stderr
    assert chart.uninstall(check=False).returncode
    assert (
        "default/big"
        in chart.pods("uninstall")[0]["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    )
    assert "hotplug-uninstall" not in lab.nodelab("kubectl", "get", "clusterrolebindings").stdout
    assert lab.capacity("cpu") == "3"
    chart.helm("rollback", "hotplug", "1")
    chart.upgrade(settings=ONLINE, uninstall={"whenPodsDoNotFit": "warn"})
    chart.uninstall()
    assert_nothing_left(lab, chart)
    assert (lab.capacity("cpu"), lab.container_ids()) == ("2", before)
    assert "default/big" in lab.events("HoldReleased")[0]["message"]
    assert ours == oracle.ask_kubelet(lab)


@pytest.mark.lab(**BARE)
def test_uninstall_refuses_by_default_then_stops_the_autoscaler_first_and_keeps_the_range(lab, chart):
    hypervisors = "hypervisors: [{name: none, driver: command, command: [hotplug]}]"
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hypervisors"}}
    path = f"/api/v1/namespaces/{NAMESPACE}/secrets/hypervisors"
    lab.api.apply(path, secret | {"stringData": {"hypervisors.yaml": hypervisors}})
    # The daemon's image will do for an autoscaler that resizes nothing.
    autoscaler = {"enabled": True, "hypervisorsSecret": "hypervisors", "replicas": 1, "hostNetwork": True}
    chart.install(settings=ONLINE, autoscaler=autoscaler | {"image": {"repository": REPOSITORY}})
    chart.wait_serving()
    chart.pod("autoscaler")
    lab.api.patch(NODE, {"metadata": {"annotations": {"hotplug.internal/min-cpus": "2"}}})
    lab.plug_cpu()
    lab.create(pods.pod("wide", {"cpu": "2200m"}))

    assert chart.uninstall(check=False).returncode
    said = chart.pods("uninstall")[0]["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    assert "default/wide" in said
    assert (lab.capacity("cpu"), len(chart.pods("autoscaler"))) == ("3", 1)

    lab.delete("wide")
    with ThreadPoolExecutor() as pool:
        uninstalled = pool.submit(chart.uninstall)
        while not uninstalled.done():
            touched = "leaving" in lab.annotations() or lab.capacity("cpu") != "3"
            assert not (touched and chart.pods("autoscaler"))
            wait([uninstalled], 0.2)
    uninstalled.result()
    assert (lab.capacity("cpu"), lab.annotations()) == ("2", {"min-cpus": "2"})
    lab.api.patch(NODE, {"metadata": {"annotations": {"hotplug.internal/min-cpus": None}}})
    assert_nothing_left(lab, chart)


@pytest.mark.lab(**BARE)
def test_the_pods_token_is_confined_to_its_own_fields_of_its_own_node(lab, chart):
    chart.install()
    uid = chart.wait_serving()["metadata"]["uid"]
    pod = Api(RUN, token=lab.sh(f"cat /var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~projected/*/token"))
    account = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/hotplug-daemon"
    nodeless = Api(RUN, token=lab.api.post(f"{account}/token", {})["status"]["token"])
    theirs, ours = {"key": "theirs", "effect": "NoSchedule"}, {"key": TAINT, "effect": "NoSchedule"}
    lab.api.patch(NODE, {"spec": {"taints": [theirs]}, "metadata": {"annotations": {"theirs": "1"}}})

    def denial(body, path=NODE, api=pod):
        try:
            api.patch(f"{path}?dryRun=All", body)
        except ApiError as error:
            assert error.status == 403, error  # noqa: PT017
            return str(error)
        return ""

    def annotate(name, value="1"):
        return {"metadata": {"annotations": {name: value}}}

    def status(**fields):
        return denial({"status": fields}, f"{NODE}/status")

    lab.api.apply(SECOND, {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "second"}})
    try:
        assert "only the Node that its pod runs on" in denial(annotate("hotplug.internal/state"), SECOND)
        assert "only the Node" in denial({"status": {"capacity": {"cpu": "9"}}}, f"{SECOND}/status")
    finally:
        lab.api.delete(SECOND)
    assert "only the Node" in denial(annotate("hotplug.internal/state"), api=nodeless)
    for path in (NODE, f"{NODE}/status"):
        assert "metadata.labels" in denial({"metadata": {"labels": {"role": "gpu"}}}, path)
    for taints in ([], [theirs, theirs | {"key": "new"}], [theirs, ours | {"effect": "NoExecute"}]):
        assert "own taints" in denial({"spec": {"taints": taints}})
    for body in (annotate("new"), annotate("theirs", None), annotate("hotplug.internal/max-cpus")):
        assert "own annotations" in denial(body)
    lab.api.patch(NODE, annotate("hotplug.internal/min-cpus"))
    assert "own annotations" in denial(annotate("hotplug.internal/min-cpus", None))
    lab.api.patch(NODE, annotate("hotplug.internal/min-cpus", None))
    assert "spec.providerID" in denial({"spec": {"providerID": "other://1"}})
    assert "systemUUID" in status(nodeInfo={"systemUUID": "another"})
    assert "status.addresses" in status(addresses=[{"type": "ExternalIP", "address": "192.0.2.1"}])
    assert "own conditions" in status(conditions=[{"type": "Ready", "status": "False"}])
    with pytest.raises(ApiError, match="403"):
        pod.post("/api/v1/namespaces/default/pods/any/eviction", {"metadata": {"name": "any"}})

    assert denial({"spec": {"taints": [theirs, ours], "unschedulable": True}}) == ""
    assert status(capacity={"cpu": "9"}, conditions=[{"type": "HotPlugPending", "status": "True"}]) == ""


LIVES = [
    pytest.param({}, marks=pytest.mark.lab(**BARE, late_watch=True), id="systemd"),
    pytest.param(
        WITHOUT_SYSTEMD, marks=pytest.mark.lab(**BARE, late_watch=True, cgroup_driver="cgroupfs"), id="none"
    ),
]


@pytest.mark.parametrize("values", LIVES)
def test_its_life_moves_no_figure_and_leaves_nothing(lab, chart, values):
    lab.create(pods.BURSTABLE, wait=False)
    chart.install(**values)
    first = chart.wait_serving()
    lab.wait_ready("burstable")
    before = lab.container_ids()
    lab.add_cpu()
    expected.wait_resized(lab, 3)
    lab.wait_open()

    with lab.record_node() as node:
        chart.upgrade(settings={"on_unplug": "cordon"}, **values)
        second = chart.wait_serving()
        assert second["metadata"]["uid"] != first["metadata"]["uid"]

        lab.install()  # the program alone, with units that are not enabled
        lab.hotplug("install --no-devices")
        lab.wait_for("the unit to take over", lambda: not chart.state().get("pod"))
        lab.wait_for("the pod to stand by", lambda: "standing by" in chart.logs())
        lab.wait_status_writes(1)
        assert "carries on" in lab.hotplug("uninstall").stdout
        chart.wait_serving()
        lab.wait_status_writes(1)
    assert len(node.history(lambda each: (amounts(each, "capacity"), amounts(each, "allocatable")))) == 1
    assert node.history(closed_by) == [set()]
    served = node.history(lambda each: json.loads(each["metadata"]["annotations"][STATE]).get("pod", ""))
    names = [f"{NAMESPACE}/{each['metadata']['name']}" for each in (first, second)]
    assert served == [*names, "", names[1]]

    with lab.record_node() as node:  # a pod that is deleted while its fence stands
        lab.lag(DEAF)
        cpu = lab.add_cpu()
        lab.wait_equal(
            "the fence and the raise", lambda: (fence(lab.node()), lab.capacity("cpu")), ("taint", "4")
        )
        lab.api.delete(f"/api/v1/namespaces/{NAMESPACE}/pods/{second['metadata']['name']}")
        lab.wait_for("the signal", lambda: "deletionTimestamp" in chart.pods()[0]["metadata"])
        lab.lag(0)
        chart.wait_serving()
        expected.wait_resized(lab, 4)
        lab.wait_open()
    assert_fenced(node.versions, "taint")
    assert falls(node.versions) == []

    lab.create(pods.pod("wide", {"cpu": "3200m"}))
    lab.set_cpu(cpu, online=False)
    lab.wait_equal("the cordon", lambda: closed_by(lab.node()), {"cordon"})
    assert f"`kubectl exec -n {NAMESPACE} hotplug-" in lab.condition("HotUnplugDetected")["message"]
    chart.helm("upgrade", "hotplug", CHART, "--reuse-values", "--set=uninstall.whenPodsDoNotFit=warn")
    chart.uninstall()
    assert_nothing_left(lab, chart)
    assert lab.capacity("cpu") == "2"
    assert before.items() <= lab.container_ids().items()


@pytest.mark.lab(**BARE)
def test_without_the_policy_the_pod_grows_its_node_by_a_guarded_restart(lab, chart):
    lab.create(pods.BURSTABLE, pods.pod("wide", {"cpu": "2200m"}), wait=False)
    settings = {"restart_kubelet": True, "restart_settle": "2s"}
    assert "no hold policy" in chart.install(settings=settings, policy={"apiVersion": "none"})
    pod = chart.wait_serving()
    lab.wait_ready("burstable")
    kubelet, before = lab.kubelet_pid(), lab.container_ids()["burstable/main"]
    lab.add_cpu()
    lab.wait_ready("wide", timeout=400)
    lab.wait_equal("the restart", lambda: chart.state().get("restart", {}).get("outcome"), "done")
    assert lab.kubelet_pid() != kubelet
    assert lab.container_ids()["burstable/main"] == before
    assert chart.pod()["metadata"]["uid"] == pod["metadata"]["uid"]
    lab.wait_equal("the copy to go", lambda: lab.sh("ls -d /var/lib/hotplug*", check=False), "")


@pytest.mark.lab(**BARE)
def test_uninstall_leaves_another_programs_daemonset_alone(lab):
    path, labels = "/apis/apps/v1/namespaces/default/daemonsets", {"app": "other"}
    template = {"metadata": {"labels": labels}, "spec": pods.pod("other")["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    lab.api.post(path, {"metadata": {"name": "other"}, "spec": spec})
    command = (sys.executable, "-m", "hotplug", "uninstall", "--daemonset=default/other", "--kubeconfig")
    assert "not hotplug's" in lab.nodelab("inside", *command, RUN / "admin.conf", check=False).stderr
    assert "deletionTimestamp" not in lab.api.get(f"{path}/other")["metadata"]
