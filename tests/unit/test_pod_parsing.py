"""Pods as the API server gives them. The statuses are those that kubelet_pods.go builds."""

import json

import pytest

from hotplug.cluster.pods import read_pod
from hotplug.model.arithmetic import oom_score, swap_limit
from hotplug.resize.autoscale import pods as scheduler

MI, GI = 1 << 20, 1 << 30


def parse(*, resources=None, container_status=None, metadata=None, status=None, **spec):
    statuses = [{"name": "main", **(container_status or {})}]
    pod = {
        "metadata": {"name": "p", **(metadata or {})},
        "spec": {
            "containers": [{"name": "main", "resources": resources or {}}],
            **spec.pop("spec", {}),
            **spec,
        },
        "status": {"qosClass": "Burstable", "containerStatuses": statuses, **(status or {})},
    }
    return read_pod(json.dumps(pod).encode())


def test_the_pods_limit_in_a_containers_status_does_not_cost_it_its_swap():
    own = {"requests": {"memory": "1Gi"}, "limits": {"cpu": "1"}}
    pod = parse(
        resources=own,
        container_status={"resources": own | {"limits": {"cpu": "1", "memory": "1Gi"}}},
        spec={"resources": {"requests": {"memory": "1Gi"}, "limits": {"memory": "1Gi"}}},
    )
    assert swap_limit(pod, pod.containers[0], memory=8 * GI, swap=4 * GI, version=(1, 34)) == 512 * MI


@pytest.mark.parametrize(("overhead", "allocated"), [({}, "1Gi"), ({"memory": "128Mi"}, "1152Mi")])
def test_the_score_follows_what_is_allocated_while_a_pod_level_resize_is_deferred(overhead, allocated):
    pod = parse(
        spec={"resources": {"requests": {"memory": "4Gi"}}},
        overhead=overhead,
        status={"allocatedResources": {"memory": allocated}},
    )
    assert oom_score(pod, pod.containers[0], memory=8 * GI, version=(1, 35)) == 875


def test_a_request_that_a_deferred_resize_adds_is_desired_and_not_allocated():
    pod = parse(resources={"requests": {"cpu": "3", "memory": "1Gi"}}, container_status={"resources": {}})
    assert (pod.containers[0].requests, pod.desired_requests) == ({}, {"cpu": 3000, "memory": GI})


def pending(reason):
    return {"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}


@pytest.mark.parametrize(
    ("given", "name", "expected"),
    [
        ({"status": pending("Infeasible")}, "resize_infeasible", True),
        ({"status": {"resize": "Infeasible"}}, "resize_infeasible", True),
        ({"status": pending("Deferred")}, "resize_infeasible", False),
        ({"metadata": {"ownerReferences": [{"kind": "Job", "controller": True}]}}, "controlled", True),
        ({"metadata": {"ownerReferences": [{"kind": "ConfigMap"}]}}, "controlled", False),
        ({"metadata": {"annotations": {"kubernetes.io/config.mirror": "h"}}}, "controlled", True),
        ({"volumes": [{"name": "v", "emptyDir": {}}]}, "local_data", True),
        ({"volumes": [{"name": "v", "secret": {}}]}, "local_data", False),
        ({"metadata": {"labels": {"app": "web"}}}, "labels", {"app": "web"}),
    ],
)
def test_what_else_is_read_of_a_pod(given, name, expected):
    assert getattr(parse(**given), name) == expected


def test_replicas_share_one_spec_in_the_schedulers_view_whatever_their_statuses():
    def replica(number):
        container = {"name": "main", "resources": {"requests": {"cpu": "1"}}}
        ended = {"terminated": {"containerID": f"old{number}", "startedAt": f"202{number}-01-01T00:00:00Z"}}
        status = {"name": "main", "containerID": f"c{number}", "ready": bool(number), "lastState": ended}
        pod = {
            "metadata": {"name": f"web-{number}"},
            "spec": {
                "nodeName": f"n{number}",
                "containers": [container],
                "volumes": [{"name": f"v{number}"}],
            },
            "status": {"containerStatuses": [status]},
        }
        return scheduler.read_pod(json.dumps(pod).encode())

    assert replica(0).spec is replica(1).spec


@pytest.mark.parametrize(("time", "since"), [("0000-01-01T00:00:00Z", 0), ("1970-01-01T00:01:00Z", 60)])
def test_a_pod_is_read_whatever_time_its_condition_gives(time, since):
    condition = {"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": time}
    raw = json.dumps({"metadata": {"name": "p"}, "spec": {}, "status": {"conditions": [condition]}}).encode()
    assert read_pod(raw).name == "p"
    assert scheduler.read_pod(raw).since == since
