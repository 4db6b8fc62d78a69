"""Decisions that the simulated node cannot easily be driven to."""

import pytest

from hotplug.model.idset import IdSet
from hotplug.model.kubelet import Kubelet, KubeletConfig, ProcessId
from hotplug.model.machine import Machine
from hotplug.model.node import Condition, Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.pod import ContainerSpec, Pod
from hotplug.model.settings import Settings
from hotplug.planning.node.plan import plan_node
from hotplug.planning.sizes.admission import USE, choose_victims, refused
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import PatchStatus

GI = 1 << 30
FIGURES = {"capacity/cpu": "2", "allocatable/cpu": "2", "capacity/memory": "4Gi", "allocatable/memory": "4Gi"}


def pod(name, cpu=0, memory=0, **fields):
    container = ContainerSpec(name="c", requests={"cpu": cpu, "memory": memory})
    return Pod(**{"name": name, "uid": name, "qos": "Burstable", "containers": (container,)} | fields)


def names(pods):
    return None if pods is None else [each.name for each in pods]


def observe(*, memory=4 * GI, cpus=2, ballooned=0, heartbeat=100, resources=FIGURES, config=None, **fields):
    size = {"cpu": cpus * 1000, "memory": memory}
    ready = {"Ready": Condition(type="Ready", active=True, heartbeat=heartbeat)}
    return NodeSnapshot(
        now=200,
        machine=Machine(boot="b", online=IdSet.of(range(cpus)), size=size, ballooned=ballooned),
        kubelet=Kubelet(config=config or KubeletConfig(), process=ProcessId(1, 1), started_at=100.7),
        kubepods=None,
        node=Node(name="n", boot="b", resources=NodeResources.parse(resources), conditions=ready),
        holdable=True,
        may_taint=True,
        **fields,
    )


def status_patch(plan):
    (patch,) = (step.action.patch for step in plan.steps if isinstance(step.action, PatchStatus))
    return patch


@pytest.mark.parametrize(
    ("heartbeat", "published"), [(99, {}), (100, {"capacity/cpu": "3", "allocatable/cpu": "3"})]
)
def test_nothing_is_published_until_the_running_kubelet_has_reported(heartbeat, published):
    assert (
        status_patch(plan_node(observe(cpus=3, heartbeat=heartbeat), Settings())).resources.texts()
        == published
    )


def test_fractional_allocatable_is_matched_as_the_kubelet_spells_it():
    figures = FIGURES | {"allocatable/memory": "4187593113600m"}  # 4Gi less 0.1Gi
    seen = observe(cpus=3, resources=figures, config=KubeletConfig(reserved={"memory": 107374183}))
    plan = plan_node(seen, Settings())
    assert plan.problems == ()
    assert "allocatable/memory=4187593113600m" in status_patch(plan).annotations["hotplug.internal/stale"]
    assert status_patch(plan).annotations["hotplug.internal/target"] == "allocatable/cpu=3,capacity/cpu=3"


@pytest.mark.parametrize(("ballooned", "lost"), [(0, GI), (GI, 0), (None, 0), (GI // 2, GI // 2)])
def test_only_what_no_balloon_explains_is_lost(ballooned, lost):
    state = plan_node(observe(ballooned=ballooned and 0), Settings()).sizes.state
    plan = plan_node(observe(memory=3 * GI, ballooned=ballooned, state=state), Settings())
    assert (plan.sizes.lost.memory, status_patch(plan).resources.texts()["capacity/memory"]) == (lost, "3Gi")


def test_readmission_goes_oldest_first_and_skips_what_is_not_asked_for():
    pods = [pod("new", 600, created="3"), pod("old", 600, created="1"), pod("none", created="4")]
    pods.append(pod("done", 900, created="0", finished=True))
    assert names(refused(pods, {"cpu": 1000, "memory": 0, "pods": 9})) == ["new"]
    assert names(refused(pods, {"cpu": 2000, "pods": 2})) == ["none"]


def test_request_counts_init_containers_sidecars_and_overhead():
    kinds = (("sidecar", 100), ("init", 700), ("regular", 200))
    containers = tuple(ContainerSpec(name=kind, kind=kind, requests={"cpu": cpu}) for kind, cpu in kinds)
    heavy = pod("p", containers=containers, overhead={"cpu": 50})
    assert (names(refused([heavy], {"cpu": 850})), names(refused([heavy], {"cpu": 849}))) == ([], ["p"])


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([pod("a", 500), pod("b", 500)], []),
        ([pod("a", 200), pod("b", 200), pod("big", 600), pod("c", 400)], ["big"]),
        ([pod("a", 200), pod("b", 200), pod("big", 1000, priority=1)], ["a", "b"]),
        ([pod("small", 100), pod("big", 1500, priority=1)], ["big"]),
        ([pod("low", 300), pod("a", 700, priority=1), pod("b", 700, priority=1)], ["a"]),
        ([pod("leaving", 900, terminating=True), pod("a", 900)], []),
        ([pod("agent", 900, daemon_set=True), pod("db", 200, priority=9)], ["db"]),
        ([pod("etcd", 600, static=True), pod("dns", 600, priority=2_000_000_000), pod("a", 1)], None),
    ],
)
def test_victims_are_the_fewest_least_important(pods, expected):
    assert names(choose_victims(pods, {"cpu": 1000}, {})) == expected


def test_short_of_memory_a_pod_over_its_request_goes_first():
    pods = [pod("within", memory=600), pod("over", memory=100, priority=5)]
    assert names(choose_victims(pods, {USE: 700}, {"within": 500, "over": 500})) == ["over"]
