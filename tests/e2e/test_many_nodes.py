"""`resize` and the autoscaler on the rig of many nodes. It needs the lab's programs, and not its guest."""

import threading
import time
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from hotplug.cluster.api import STRATEGIC_MERGE, Api
from hotplug.model.quantity import Amount
from hotplug.model.resize import Wanted
from hotplug.planning.resizing.options import Options
from hotplug.resize.autoscale.loop import Timing
from hotplug.resize.fleet import Fleet, resize_each
from tests.e2e.control_plane import wait_for
from tests.e2e.many_nodes import GIB, many_nodes
from tests.integration.test_autoscale import metric

HOSTNAME = "kubernetes.io/hostname"
pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with many_nodes(tmp_path_factory.mktemp("many-nodes")) as built:
        yield built


@pytest.fixture(autouse=True)
def logged(rig):
    with capture_logs() as lines:
        yield lines
    print(*(line for line in lines if line["log_level"] != "info"), sep="\n")
    rig.assert_unharmed()
    rig.reset()


def names(first, last):
    return [f"node-{number:02}" for number in range(first, last + 1)]


def ended(autoscaler, *results):
    counts = (
        metric(autoscaler, "resizes_total", direction=direction, result=result)
        for direction in ("grow", "shrink")
        for result in results
    )
    return sum(counts)


def wait_idle(rig, nodes):
    wait_for(
        "the resizes to end",
        lambda: not any(rig.annotation(n, "resize").get("spec", {}).get("holder") for n in nodes),
    )


def one_cpu_too_many(rig, name):
    """A pod that fits that node only after a growth."""
    rig.add_pod(f"for-{name}", selector={HOSTNAME: name}, cpu=str(rig.guests[name].size[0]))


def resize_all(rig, nodes, wanted, *, at_once, cancel=None, selector=None, **options):
    cancel = cancel or threading.Event()
    with closing(Api(str(rig.kubeconfig))) as api, closing(Fleet(api, rig.hypervisors)) as fleet:
        batch = fleet.batch_for(selector, fleet.select(selector), wanted)[0] if selector else ""
        say = options.pop("say", lambda _: None)

        def resize(name):
            return fleet.resize(name, wanted, Options(batch=batch, **options), cancel=cancel, say=say)

        return resize_each(nodes, resize, at_once=at_once, cancel=cancel, despite_failures=True)


def test_five_nodes_that_need_more_than_their_host_has_do_not_overcommit_it(rig):
    rig.rack.leave_free("host-0", 4 * GIB)
    rig.group("tight", names(0, 4), max_memory="16Gi")
    for name in names(0, 4):
        rig.add_pod(f"for-{name}", selector={HOSTNAME: name}, memory="2900Mi")
    with rig.autoscaler(host_reserve=2 * GIB) as autoscaler:
        wait_for("one pod to run", lambda: rig.running)
        began = time.time()  # the host's own figure takes 10 s to show the growth
        wait_for("later passes", lambda: metric(autoscaler, "last_pass_timestamp_seconds") > began + 15)
    assert len(rig.running) == 1
    assert rig.rack.least_free["host-0"] >= 2 * GIB
    assert any("short of memory" in each["message"] for each in rig.events("NoNodeCanGrow"))


def test_parallel_resizes_share_their_hosts_memory(rig):
    rig.rack.leave_free("host-1", 4 * GIB)
    results = resize_all(rig, names(5, 9), Wanted(memory=Amount(3 * GIB // 2, relative=True)), at_once=5)
    assert sorted(each.status for each in results) == ["refused"] * 3 + ["resized"] * 2
    assert rig.rack.least_free["host-1"] == GIB
    assert rig.rack.calls["list"] == 1


def test_a_relative_run_that_is_cut_off_changes_no_node_twice(rig):
    nodes, cancel, plugs = names(10, 15), threading.Event(), []
    rig.group("batch", nodes)
    before = [rig.guests[name].size[0] for name in nodes]

    def cut_off(line):
        plugs.extend([line] if line.startswith("Plugging") else [])
        if len(plugs) == 3:
            cancel.set()

    run = {"wanted": Wanted(cpus=Amount(1, relative=True)), "at_once": 2, "selector": "group=batch"}
    assert len(resize_all(rig, nodes, cancel=cancel, say=cut_off, **run)) < len(nodes)
    assert not [each.error for each in resize_all(rig, nodes, **run) if each.error]
    assert [rig.guests[name].size[0] for name in nodes] == [count + 1 for count in before]


def test_dead_daemons_and_machines_that_hang_hold_up_no_healthy_node(rig):
    dead, hanging, healthy = names(16, 18), names(19, 20), names(21, 27)
    rig.group("sick", dead + hanging + healthy, max_cpus="16")
    with rig.autoscaler() as autoscaler:
        wait_for(
            "each machine to be read",
            lambda: all(rig.annotation(n, "autoscaler") for n in dead + hanging + healthy),
        )
        for name in dead:
            rig.guests[name].kill_daemon()
        rig.rack.hanging.update(hanging)
        for name in dead + hanging:
            one_cpu_too_many(rig, name)
        wait_for("the sick nodes to be tried", lambda: metric(autoscaler, "resizes_last_hour") == 5)
        began = time.monotonic()
        for name in healthy:
            one_cpu_too_many(rig, name)
        wait_for("the healthy nodes' pods", lambda: len(rig.running) == len(healthy))
        print(f"the healthy nodes' pods ran after {time.monotonic() - began:.1f} s")
        wait_for("the sick nodes to be given up", lambda: ended(autoscaler, "refused", "failed") >= 5)
        cause = "with no hotplug daemon that reports"
        wait_for(
            "the dead to be left alone", lambda: metric(autoscaler, "nodes_left_alone", cause=cause) == 3
        )
        assert metric(autoscaler, "hypervisor_usable", hypervisor="rack") == 1
        for number in range(3):
            rig.add_pod(f"anywhere-{number}", selector={"group": "sick"}, cpu="5")
        wait_for("the later pods", lambda: len(rig.running) == len(healthy) + 3)
        assert set(rig.running.values()) <= set(healthy)
        rig.rack.released.set()
    assert rig.rack.calls["list"] == 1


def test_nodes_shrink_behind_a_load_balancer_that_cuts_quiet_connections(rig):
    """The cuts come much sooner than the idle time ends, as those after 50 s do within 10 minutes."""
    nodes = names(28, 29)
    rig.proxy.cut_after = 3
    rig.group("idle", nodes, max_cpus="8", min_cpus="1")
    with rig.autoscaler(Timing(healthy_watch=1), shrink_after=15):
        wait_for("the shrinks", lambda: all(rig.guests[name].size[0] == 1 for name in nodes))
        wait_idle(rig, nodes)
    assert rig.proxy.tally["cut"] > 10


def test_odd_objects_and_a_node_that_claims_anothers_machine_stop_only_themselves(rig, logged):
    victim, healthy = rig.guests["node-28"], "node-29"
    absurd = {"memory": "1e102"}
    status = {"capacity": absurd, "allocatable": absurd, "nodeInfo": {"systemUUID": victim.node.machine.uuid}}
    rig.api.request("POST", "/api/v1/nodes", body={"metadata": {"name": "odd"}, "status": status})
    rig.add_pod("ancient", selector={"group": "none"}, cpu="1")
    ancient = {
        "status": {
            "conditions": [{"type": "Odd", "status": "True", "lastTransitionTime": "0000-01-01T00:00:00Z"}]
        }
    }
    path = "/api/v1/namespaces/default/pods/ancient/status"
    rig.api.request("PATCH", path, body=ancient, content_type=STRATEGIC_MERGE)
    rig.group("odd", [victim.name, healthy], max_cpus="8")
    size = victim.size
    with rig.autoscaler():
        for name in (victim.name, healthy):
            one_cpu_too_many(rig, name)
        wait_for("the healthy node's pod", lambda: rig.running)
        assert (
            "claimed by odd too" in wait_for("the Event", lambda: rig.events("MachineNotFound"))[0]["message"]
        )
        wait_idle(rig, [healthy])
    rig.api.request("DELETE", "/api/v1/nodes/odd")
    assert (victim.size, set(rig.running.values())) == (size, {healthy})
    assert {line["name"] for line in logged if line["event"] == "unreadable object"} == {"odd"}


def test_a_burst_of_200_pods_binds_while_a_twentieth_of_all_requests_is_shed(rig):
    rig.group("all", rig.guests, max_cpus="12", max_memory="16Gi")
    rig.proxy.shed, rig.proxy.delay = 0.05, 0.02
    with rig.autoscaler() as autoscaler:
        began = time.monotonic()
        for number in range(200):
            rig.add_pod(f"burst-{number}", cpu="1500m", memory="512Mi")
        wait_for("every pod to run", lambda: len(rig.running) == 200, 900)
        seconds = time.monotonic() - began
        wait_idle(rig, rig.guests)
        resizes = ended(autoscaler, "resized")
        print(f"200 pods ran after {seconds:.0f} s and {resizes:.0f} resizes; {rig.proxy.tally}")
        assert ended(autoscaler, "failed", "refused", "cancelled") == 0
        assert resizes >= 20
    assert rig.proxy.tally["shed"] > 50
    assert not rig.events("MachineResizeFailed")
