"""When a kubelet restart is planned, and each guard against one."""

import json
from dataclasses import replace

import pytest

from hotplug.cluster.pods import read_pod
from hotplug.model.checkpoints import CPU_FILE, Dropped, Migration, Repair
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import Kubelet, KubeletConfig, ProcessId
from hotplug.model.machine import Machine, Parts
from hotplug.model.node import Condition, Node, Problem, Reason
from hotplug.model.node_resources import NodeResources
from hotplug.model.restart import RestartPreflight
from hotplug.model.settings import Settings
from hotplug.model.state import Ceiling, Extent, Restart, Shrink, State
from hotplug.planning.node.plan import plan_node
from hotplug.planning.snapshot import NodeSnapshot

GIB, NOW = 1 << 30, 100_000.0
CONFIG = KubeletConfig()
KUBELET = Kubelet(config=CONFIG, process=ProcessId(7, 1), unit="kubelet.service")
ALLOWED = Settings(restart_kubelet=True)
SIZE = {"cpu": "2", "memory": "2Gi", "pods": "110"}
NODE = Node(
    name="n",
    boot="b",
    resources=NodeResources.parse(
        {f"{part}/{name}": text for part in ("capacity", "allocatable") for name, text in SIZE.items()}
    ),
    conditions={"Ready": Condition(type="Ready", active=True, heartbeat=NOW)},
    labels={"disk": "ssd", "rack": "7"},
)
PREFLIGHT = RestartPreflight(config=CONFIG, repair=Repair(), settled=True)
# One CPU more than the kubelet measured, and no policy.
GROWN = NodeSnapshot(
    now=NOW,
    machine=Machine(boot="b", online=IdSet.parse("0-2"), size={"cpu": 3000, "memory": 2 * GIB}),
    kubelet=KUBELET,
    kubepods=None,
    node=NODE,
    pods=(),
    holdable=False,
    preflight=PREFLIGHT,
)


def plan(settings=ALLOWED, **changes):
    return plan_node(replace(GROWN, **changes), settings)


def state(**fields):
    extent = Extent(cpus=IdSet.parse("0-2"), memory=2 * GIB)
    return State(version=1, boot="b", actual=extent, accepted=extent, known_parts=Parts(), **fields)


def pod(*, resources=None, running=("main",), phase="Running", **spec):
    statuses = [{"name": name, "state": {"running": {}}} for name in running]
    document = {
        "metadata": {"name": "web", "uid": "u"},
        "spec": {"containers": [{"name": "main", "resources": resources or {}}], **spec},
        "status": {"phase": phase, "containerStatuses": statuses},
    }
    return (read_pod(json.dumps(document).encode()),)


def affinity(*terms):
    listed = [{"matchExpressions": [{"key": k, "operator": o, "values": v} for k, o, v in t]} for t in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}}


(HALF,) = pod(resources={"requests": {"cpu": "1600m"}})
GPU = {"limits": {"example.com/gpu": "1"}}
UNPINNED = Repair(migrations=(Migration(file=CPU_FILE, summary="", dropped=(Dropped("u", "main", ""),)),))


def test_restart_is_off_by_default():
    assert plan().restart.resources.allocatable["cpu"] == 3000
    assert [change.kind for change in plan().changes] == ["kubelet"]
    assert plan(Settings()).restart.start is None


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"kubelet": replace(KUBELET, hosts_control_plane=True)}, "Set restart_control_plane"),
        ({"kubelet": replace(KUBELET, unit=None)}, "not a systemd service"),
        ({"state": state(shrink=Shrink(to=Ceiling(memory=GIB), deadline=NOW + 9))}, "A shrink is prepared"),
        ({"node": replace(NODE, conditions={"Ready": Condition(type="Ready", active=False)})}, "Ready"),
        ({"problems": (Problem(Reason.RUNTIME_UNAVAILABLE, ""),)}, "runtime does not answer"),
        ({"pods": None}, "pods cannot be listed"),
        ({"pods": pod(resources={"requests": {"cpu": "3001m"}})}, "default/web for lack of room"),
        ({"pods": (replace(HALF, name="old", terminating=True), HALF)}, "default/web for lack of room"),
        ({"pods": pod(resources=GPU, running=())}, "default/web for a device"),
        ({"pods": pod(initContainers=[{"name": "init", "resources": GPU}])}, "default/web for a device"),
        ({"pods": pod(nodeSelector={"disk": "hdd"})}, "default/web as the Node's labels"),
        ({"pods": pod(affinity=affinity([("disk", "Exists", []), ("rack", "Lt", ["7"])]))}, "labels"),
        ({"pods": pod(), "repair": UNPINNED}, "default/web would lose pinned CPUs"),
        ({"repair": Repair(misfits=("reservedSystemCPUs: gone.",))}, "reservedSystemCPUs: gone."),
    ],
)
def test_guard_holds_even_against_a_request(changes, why, asked):
    changes = dict(changes)
    preflight = replace(PREFLIGHT, asked=asked, repair=changes.pop("repair", Repair()))
    restart = plan(preflight=preflight, **changes).restart
    assert restart.start is None
    assert restart.problems[0].reason is Reason.RESTART_BLOCKED
    assert why in restart.problems[0].message


@pytest.mark.parametrize(
    "pods",
    [
        pod(resources={"requests": {"cpu": "3"}}),
        pod(resources={"requests": {"cpu": "9"}}, phase="Succeeded"),
        pod(resources=GPU),
        pod(nodeSelector={"disk": "ssd"}, affinity=affinity([("x", "In", ["y"])], [("rack", "Gt", ["6"])])),
        pod(affinity=affinity([("x", "NotIn", ["y"]), ("z", "DoesNotExist", [])])),
    ],
)
def test_pods_that_would_be_admitted_are_no_obstacle(pods):
    assert plan(pods=pods).restart.start


def test_control_plane_restarts_with_consent_if_the_pods_fit_the_unpatched_node():
    k3s = replace(KUBELET, hosts_control_plane=True)
    settings = Settings(restart_kubelet=True, restart_control_plane=True)
    assert plan(settings, kubelet=k3s).restart.start
    assert not plan(settings, kubelet=k3s, pods=pod(resources={"requests": {"cpu": "3"}})).restart.start


def test_size_must_have_settled():
    restart = plan(preflight=replace(PREFLIGHT, settled=False)).restart
    assert (restart.start, restart.problems[0].reason) == (None, Reason.RESTART_SCHEDULED)


@pytest.mark.parametrize(("ago", "starts"), [(599, False), (600, True), (-10, False), (-86400, True)])
def test_interval_is_kept_and_a_clock_set_back_does_not_stretch_it(ago, starts):
    last = state(restart=Restart(at=NOW - ago, size="another", outcome="failed"))
    assert bool(plan(state=last).restart.start) is starts
    assert plan(state=last, preflight=replace(PREFLIGHT, asked=True)).restart.start


def test_restart_that_never_finished_is_not_repeated_for_the_same_size():
    last = state(restart=plan().restart.start)
    restart = plan(state=last, now=NOW + 86400).restart
    assert (restart.start, restart.problems[0].reason) == (None, Reason.RESTART_FAILED)


def test_loss_under_a_balloon_that_keeps_no_count_causes_no_restart():
    smaller = Machine(boot="b", online=IdSet.parse("0-1"), size={"cpu": 2000, "memory": GIB})
    assert plan(machine=smaller).restart.start
    assert not plan(machine=replace(smaller, ballooned=None)).restart.start
