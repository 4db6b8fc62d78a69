import pytest

from hotplug.model.node import Taint
from hotplug.model.placement import Requirement
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory
from hotplug.planning.autoscaling.pending import pods_that_would_fit
from hotplug.planning.autoscaling.pods import AffinityTerm, Pod, PodSpec, Toleration
from hotplug.planning.autoscaling.snapshot import Snapshot

APART = (AffinityTerm("host", (Requirement("app", "In", ("web",)),), ("default",)),)
TAINTED = (Taint("gpu", "NoSchedule"),)


@pytest.mark.parametrize(
    ("spec", "claims", "taints", "fit", "unjudged"),
    [
        ({"cpu": 1000}, (), (), 3, 0),
        ({"cpu": 1500}, (), (), 2, 0),
        ({"cpu": 3001}, (), (), 0, 0),
        ({"placement": ((Requirement("host", "In", ("other",)),),)}, (), (), 0, 0),
        ({}, (), TAINTED, 0, 0),
        ({"tolerations": (Toleration("gpu", "Exists"),)}, (), TAINTED, 3, 0),
        ({"anti_affinity": APART}, (), (), 1, 0),
        ({"other_requests": {"example.com/gpu": 1}}, (), (), 2, 0),
        ({}, ("unknown",), (), 0, 3),
        ({"has_resource_claims": True}, (), (), 0, 3),
    ],
)
def test_three_replicas_meet_the_schedulers_filters_together(spec, claims, taints, fit, unjudged):
    offered = {"cpu": 1000, "memory": 1 << 30, "pods": 110, "example.com/gpu": 2}
    node = ClusterNode(name="n", labels={"host": "n"}, allocatable=offered, taints=taints)
    pods = [Pod(name="running", uid="r", spec=PodSpec(cpu=1000), node="n")]
    pods += [
        Pod(
            name=name,
            uid=name,
            spec=PodSpec(**spec),
            labels={"app": "web"},
            waits="unschedulable",
            claims=claims,
        )
        for name in "abc"
    ]
    snapshot = Snapshot(now=0, nodes=[node], pods=pods, inventory=Inventory())
    found = pods_that_would_fit(snapshot, "n", {"cpu": 4000})
    assert (found.total, len(found.would_fit), found.unjudged) == (3, fit, unjudged)
