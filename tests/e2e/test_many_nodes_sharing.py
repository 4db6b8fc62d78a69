"""Two nodes of 2 GiB on a host that has 6 GiB more to give, under a real control plane."""

import time

import pytest

from tests.e2e.control_plane import wait_for
from tests.e2e.machine import MIB
from tests.e2e.many_nodes import GIB, many_nodes
from tests.integration.test_autoscale import metric

HOSTNAME, HOST, RESERVE = "kubernetes.io/hostname", "host-0", GIB
FIRST, SECOND = NODES = ("node-00", "node-01")
pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def rig(tmp_path):
    with many_nodes(tmp_path, count=2) as built:
        built.rack.leave_free(HOST, 6 * GIB + RESERVE)
        built.group("shared", NODES, min_memory="2Gi", max_memory="16Gi")
        yield built
        assert built.rack.least_free[HOST] >= RESERVE


def run(rig, name, node, **requests):
    began = time.monotonic()
    rig.add_pod(name, selector={HOSTNAME: node}, **requests)
    wait_for(f"{name} to run", lambda: name in rig.running)
    print(f"{name} ran on {node} after {time.monotonic() - began:.1f} s")


def rise(rig, name, node, amount):
    """To that amount at 100 MiB a second, or until the pod is evicted."""
    began, kubelet, used = time.monotonic(), rig.guests[node].node.kubelet, 0
    while used < amount and not kubelet.evicted:
        rig.use(name, used := min(amount, int((time.monotonic() - began) * 100 * MIB)))
        time.sleep(0.2)


def test_two_nodes_take_turns_at_needing_most_of_their_hosts_memory(rig):
    with rig.autoscaler(host_reserve=RESERVE):
        for turn, node in enumerate(NODES * 2):
            run(rig, f"job-{turn}", node, memory="6Gi")
            rig.delete_pod(f"job-{turn}")
        # The last has left its memory idle on the second node, and now it is use that needs it on the first.
        run(rig, "hungry", FIRST)
        wait_for("the first node's use to be watched", lambda: rig.annotation(FIRST, "usage"))
        rise(rig, "hungry", FIRST, 5 * GIB)
        assert rig.guests[FIRST].size[1] > 7 * GIB
    assert len(rig.events("SharingHostMemory")) == 4
    rig.assert_unharmed()


def test_a_pod_that_leaks_gets_nothing_evicted_on_its_neighbour(rig):
    with rig.autoscaler(host_reserve=RESERVE) as autoscaler:
        run(rig, "steady", SECOND)
        wait_for("the neighbour's use to be watched", lambda: rig.annotation(SECOND, "autoscaler"))
        rise(rig, "steady", SECOND, 1536 * MIB)
        run(rig, "job", SECOND, memory="6Gi")
        rig.delete_pod("job")

        def is_steady():
            usage = rig.annotation(SECOND, "usage")
            return usage.get("peak", 0) > GIB and not usage.get("rising")

        wait_for("the neighbour's use to count as steady", is_steady)
        run(rig, "leak", FIRST)
        rise(rig, "leak", FIRST, 16 * GIB)
        cause = "on a host that is short of memory"
        assert metric(autoscaler, "node_cannot_grow", node=FIRST, cause=cause) == 1
    assert [rig.guests[name].node.kubelet.evicted for name in NODES] == [["default/leak"], []]
    assert rig.running == {"steady": SECOND}
    assert 2.5 * GIB < rig.guests[SECOND].size[1] < 5 * GIB
    assert rig.guests[FIRST].size[1] > 5 * GIB
