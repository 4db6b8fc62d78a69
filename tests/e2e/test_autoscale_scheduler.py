"""The autoscaler's choice of node, judged by the real scheduler, on Node objects with no kubelet."""

import json
import os
import re
import time
from collections import Counter

import pytest

from hotplug.cluster.api import STRATEGIC_MERGE
from hotplug.planning.autoscaling.nodes import Inventory
from hotplug.planning.autoscaling.plan import plan
from hotplug.planning.autoscaling.snapshot import Explain, Policy, Resize
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.view import ClusterView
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
    inventory = Inventory(machines={each.name: machine(each) for each in nodes if each.scaling})
    policy = Policy(max_concurrent=COUNT, max_per_hour=COUNT)
    steps = plan(view.snapshot(time.time(), nodes, inventory), policy, {}).steps
    chosen = {each.name: step for step in steps if isinstance(step, Resize) for each in step.pods}

    for case in cases:
        api.request("DELETE", f"/api/v1/namespaces/{case.name}/pods/{case.name}")
        if step := chosen.get(case.name):
            size, most = step.record.attempt.to, case.maxima[step.node]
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
