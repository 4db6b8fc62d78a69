"""Telling what the kubelet measured, from a Node that may be showing hotplug's figures."""

from dataclasses import replace

import pytest

from hotplug.model.hold import Hold
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import Kubelet, KubeletConfig, ProcessId
from hotplug.model.machine import Kubepods, Machine, Parts
from hotplug.model.node import Condition, Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.state import Extent, KubeletReport, NodeCheckpoint, State
from hotplug.planning.sizes.kubelet_report import Unreported, learn_kubelet_report
from hotplug.planning.snapshot import NodeSnapshot

GI = 1 << 30
THIS, EARLIER = ProcessId(2, 200), ProcessId(1, 100)
STARTED = 1000


def sized(cpus, memory):
    size = {"cpu": cpus * 1000, "memory": memory * GI}
    return NodeResources.of(capacity=size, allocatable=size)


SMALL, LARGE, MIXED = sized(2, 2), sized(4, 4), sized(2, 4)
HOLD = Hold.between(boot="b", kubelet_reported=SMALL, target=LARGE)
# The kubelet's own values for 2 CPUs and 2 GiB, and for 4 and 4.
SET_FOR_SMALL = Kubepods(memory_max=2 * GI, cpu_weight=79, cpus=IdSet(), working_set=0)
SET_FOR_LARGE = Kubepods(memory_max=4 * GI, cpu_weight=157, cpus=IdSet(), working_set=0)
REMEMBERED = NodeCheckpoint(report=KubeletReport(kubelet=THIS, kubelet_reported=SMALL, shown=(LARGE,)))


def snapshot(shows=SMALL, *, held=False, owner=None, heartbeat=STARTED, boot="b", process=THIS, **fields):
    extent = Extent(cpus=IdSet.parse("0-3"), memory=4 * GI)
    state = State(version=1, boot="b", actual=extent, accepted=extent, known_parts=Parts(), kubelet=owner)
    node = Node(
        name="n",
        boot=boot,
        resources=shows,
        annotations=HOLD.annotations() if held else {},
        conditions={"Ready": Condition(type="Ready", active=True, heartbeat=heartbeat)},
    )
    base = NodeSnapshot(
        now=STARTED + 30,
        machine=Machine(boot="b", online=extent.cpus, size=extent.amounts()),
        kubelet=Kubelet(config=KubeletConfig(), process=process, started_at=STARTED + 0.5),
        kubepods=None,
        node=node,
        state=state,
    )
    return replace(base, **fields)


CASES = {
    "it has just reported": (snapshot(), SMALL),
    "the API server is away": (snapshot(node=None), Unreported.NO_NODE),
    "it is stopped": (snapshot(process=None), Unreported.NO_KUBELET),
    "the Node is of the last boot": (snapshot(boot="a"), Unreported.NOT_YET),
    "the Node has no size": (snapshot(NodeResources()), Unreported.NOT_YET),
    "the heartbeat is its predecessor's": (snapshot(heartbeat=STARTED - 1), Unreported.NOT_YET),
    "the heartbeat is from before the clock went back": (
        snapshot(heartbeat=STARTED + 3600),
        Unreported.NOT_YET,
    ),
    "it is known, so the clock does not matter": (snapshot(owner=THIS, heartbeat=0), SMALL),
    "it is held": (snapshot(LARGE, held=True, owner=THIS), SMALL),
    "it is held, and the state was lost": (snapshot(LARGE, held=True), SMALL),
    "the hold was deleted": (snapshot(LARGE, owner=THIS, checkpoint=REMEMBERED), SMALL),
    "a crossing write left some of each": (
        snapshot(MIXED, held=True, owner=THIS, checkpoint=REMEMBERED),
        SMALL,
    ),
    "a second crossing write left the other way round": (
        snapshot(
            MIXED,
            held=True,
            owner=THIS,
            checkpoint=NodeCheckpoint(
                report=KubeletReport(kubelet=THIS, kubelet_reported=SMALL, shown=(sized(4, 2),))
            ),
        ),
        SMALL,
    ),
    "a new one measured the held size": (
        snapshot(LARGE, held=True, owner=EARLIER, kubepods=SET_FOR_LARGE),
        LARGE,
    ),
    "a new one of the old size is held too": (
        snapshot(LARGE, held=True, owner=EARLIER, kubepods=SET_FOR_SMALL),
        SMALL,
    ),
    "a new one has not written over an old hold": (
        snapshot(LARGE, held=True, owner=EARLIER, heartbeat=0),
        Unreported.NOT_YET,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_the_kubelet_measured_is_a_value_or_a_reason(case):
    given, expected = CASES[case]
    assert learn_kubelet_report(given) == expected
