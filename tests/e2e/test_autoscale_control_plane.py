"""The autoscaler on a real control plane with no kubelet: its choice of node, its Lease and its rights."""

import json
import os
import re
import time
from collections import Counter
from pathlib import Path

import pytest

from hotplug.cluster.api import STRATEGIC_MERGE, Api, ApiError
from hotplug.planning.autoscaling.nodes import Inventory
from hotplug.planning.autoscaling.plan import plan
from hotplug.planning.autoscaling.snapshot import Explain, Policy, Resize
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.view import ClusterView
from tests.chart.test_chart import render
from tests.e2e.api import condition
from tests.e2e.control_plane import control_plane, wait_for
from tests.e2e.scheduling_cases import Case
from tests.unit.cluster_objects import GIB, HOSTNAME, machine, node, node_status, pod

FIRST, COUNT = int(os.environ.get("FIRST_CASE", "0")), 200
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as client:
        yield client


def create(api, path, body):
    api.request("POST", f"/api/v1/{path}", body=body)


def create_pod(api, made):
    metadata = {key: value for key, value in made["metadata"].items() if key != "uid"}
    create(api, f"namespaces/{metadata['namespace']}/pods", {"metadata": metadata, "spec": made["spec"]})


def enlarge(api, case, name, size):
    body = {"status": node_status(*size, **case.status_options[name])}
    api.request("PATCH", f"/api/v1/nodes/{name}/status", body=body, content_type=STRATEGIC_MERGE)


def verdicts(api, names):
    """Each pod's node, or the empty text if the scheduler has refused it. It waits for all to be tried."""

    def read():
        pods = json.loads(api.request("GET", "/api/v1/pods"))["items"]
        found = {
            each["metadata"]["name"]: each["spec"].get("nodeName", "")
            for each in pods
            if each["spec"].get("nodeName")
            or condition(each, "PodScheduled").get("reason") == "Unschedulable"
        }
        assert found.keys() >= set(names), set(names) - found.keys()
        return {name: found[name] for name in names}

    return wait_for("the scheduler", read)


def catch_up(api, name):
    """A watch keeps its order, so a scheduler that has seen a new Node has seen every earlier change."""
    create(api, "nodes", node(name, 1, f"{GIB}", most=(None, None)))
    create_pod(api, pod(name, nodeSelector={HOSTNAME: name}))
    wait_for("the scheduler to catch up", lambda: verdicts(api, [name])[name])


def try_again(api, cases, name):
    """New pods, so that a refusal is known to be of the Nodes as they are now."""
    catch_up(api, name)
    for case in cases:
        create_pod(api, case.waiting)
    return verdicts(api, [case.name for case in cases])


def test_a_pod_binds_where_a_node_was_chosen_and_nowhere_if_none_was(api):
    cases = [Case(number) for number in range(FIRST, FIRST + COUNT)]
    heavy = {
        "metadata": {"name": "heavy"},
        "handler": "heavy",
        "overhead": {"podFixed": {"cpu": "600m", "memory": "300Mi"}},
    }
    api.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", body=heavy)
    for case in cases:
        for name in case.namespaces:
            create(api, "namespaces", {"metadata": {"name": name, "labels": {"of": case.name}}})
        for path, body in (*case.storage, *(("nodes", each) for each in case.nodes)):
            create(api, path, body)
        for each in case.bound:
            create_pod(api, each)
    assert not any(try_again(api, cases, "first").values())

    view = ClusterView(api)
    view.refresh()
    nodes = view.nodes.items()
    inventory = Inventory(machines={each.name: machine(each) for each in nodes if each.policy})
    policy = Policy(max_concurrent=COUNT, max_per_hour=COUNT)
    steps = plan(view.snapshot(time.time(), nodes, inventory), policy, {}).steps
    chosen = {each.name: step for step in steps if isinstance(step, Resize) for each in step.pods}

    for case in cases:
        api.request("DELETE", f"/api/v1/namespaces/{case.name}/pods/{case.name}")
        if step := chosen.get(case.name):
            size, most = step.attempt.to, case.maxima[step.node]
            assert size.cpus <= most[0]
            assert size.memory <= most[1]
            enlarge(api, case, step.node, (size.cpus, size.memory))
        else:
            for name in filter(case.maxima.get, case.maxima):
                enlarge(api, case, name, case.maxima[name])
    expected = {case.name: chosen[case.name].node if case.name in chosen else "" for case in cases}
    assert try_again(api, cases, "second") == expected

    # The cases must have tried both outcomes, and every kind of obstacle.
    told = " ".join(step.event.message for step in steps if isinstance(step, Explain))
    causes = Counter(re.findall(r"\d+ nodes? ([^;.]+)", told))
    print(f"{len(chosen)} of {COUNT} cases grew a node. The others met: {dict(causes)}")
    assert COUNT / 4 < len(chosen) < COUNT * 3 / 4
    for cause in ("max-cpus", "max-memory", "selector", "tainted", "host port", "pod limit", "its volumes"):
        assert cause in told
    for cause in ("pod affinity", "pod anti-affinity", "topology spread", "short of example"):
        assert cause in told


def test_one_of_two_leads_and_the_other_takes_over(api):
    first, second = (Election(api, namespace="kube-system", identity=name, duration=3) for name in "ab")
    first.campaign()
    second.campaign()
    assert (first.leads, second.leads, second.holder) == (True, False, "a")
    wait_for("the Lease to run out", lambda: second.campaign() or second.leads)
    assert not first.leads
    second.resign()
    first.campaign()
    assert first.leads


def test_the_charts_account_may_do_what_the_autoscaler_needs_and_no_more(api, tmp_path):
    for (kind, name), each in render("autoscaler.enabled=true,autoscaler.hypervisorsSecret=x").items():
        if "autoscaler" in name:
            group = "api/v1" if each["apiVersion"] == "v1" else f"apis/{each['apiVersion']}"
            where = "namespaces/kube-system/" * ("namespace" in each["metadata"])
            plural = re.sub("y$", "ie", kind.lower()) + "s"
            api.request("POST", f"/{group}/{where}{plural}", body=each)
    create(api, "nodes", node("confined"))
    account = "/api/v1/namespaces/kube-system/serviceaccounts/hotplug-autoscaler"
    token = json.loads(api.request("POST", f"{account}/token", body={}))["status"]["token"]
    document = json.loads(Path(api.kubeconfig).read_text())
    document["users"][0]["user"]["token"] = token
    (tmp_path / "kubeconfig").write_text(json.dumps(document))
    confined = Api(str(tmp_path / "kubeconfig"))

    def denied(body, path="/api/v1/nodes/confined/status"):
        try:
            confined.request("PATCH", path, query={"dryRun": "All"}, body=body, content_type=STRATEGIC_MERGE)
        except ApiError as error:
            return error.status == 403 and str(error)
        return False

    labelled = {"metadata": {"labels": {"a": "b"}}}
    wait_for("the policy", lambda: "metadata.labels" in (denied(labelled) or ""))
    for name in ("max-cpus", "state"):
        for value in ("64", None):
            assert denied({"metadata": {"annotations": {f"hotplug.internal/{name}": value}}})
    assert denied({"status": {"allocatable": {"cpu": "64"}}})
    assert denied({"spec": {"unschedulable": True}}, "/api/v1/nodes/confined")
    for name in ("autoscaler", "resize", "request"):
        assert not denied({"metadata": {"annotations": {f"hotplug.internal/{name}": "{}"}}})

    ClusterView(confined).refresh()
    api.request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")
    election = Election(confined, namespace="kube-system", identity="pod")
    for _ in ("create", "renew"):
        election.campaign()
        assert election.leads
    election.resign()
