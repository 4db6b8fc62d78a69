"""One pool on the real node, and pods that arrive when it is full. For the test and the benchmark alike."""

import json
import time

from hotplug.model.quantity import parse_whole
from tests.bench.lab_clock import TimedRecorder
from tests.e2e import pods
from tests.e2e.api import PODS, condition
from tests.e2e.lab import closed_by
from tests.e2e.machine import MIB
from tests.e2e.test_resize import is_idle
from tests.unit.pool_cases import pool

POD_MEMORY = 256 * MIB


def apply_pool(lab, **more):
    made = pool(selector={"matchLabels": {"kubernetes.io/hostname": "lab"}}, memory={"max": "6Gi"}, **more)
    lab.nodelab("kubectl", "apply", "-f", "-", stdin=json.dumps(made).encode())

    def is_provisioned():
        found = lab.api.get("/apis/hotplug.internal/v1alpha1/resizepools/workers")
        seen = condition({"status": {}} | found, "Provisioned")
        return seen.get("status") == "True" and seen["observedGeneration"] == found["metadata"]["generation"]

    lab.wait_for("the pool to be provisioned", is_provisioned, timeout=200)


def unrequested(lab):
    requests = (
        each["spec"]["containers"][0]["resources"].get("requests", {}) for each in lab.api.get(PODS)["items"]
    )
    allocatable = parse_whole(lab.node()["status"]["allocatable"]["memory"])
    return allocatable - sum(parse_whole(each.get("memory", 0)) for each in requests)


def fill_up(lab):
    lab.create(pods.pod("filler", {"memory": str(unrequested(lab))}), wait=False)


def arrive(lab, name, *, room, **spec):
    """Once the node is at rest with that room. Gives the seconds until the binding, and whether it waited."""
    lab.wait_for("rest", lambda: unrequested(lab) >= room and is_idle(lab) and not closed_by(lab.node()))
    with TimedRecorder(lab.api, PODS) as seen:

        def first(test):
            return seen.first(lambda pod: pod["metadata"]["name"] == name and test(pod))

        began = time.monotonic()
        lab.create(pods.pod(name, {"memory": str(POD_MEMORY)}, **spec), wait=False)
        bound = lab.wait_for("the binding", lambda: first(lambda pod: pod["spec"].get("nodeName")))
    return bound - began, bool(first(lambda pod: condition(pod, "PodScheduled").get("status") == "False"))
