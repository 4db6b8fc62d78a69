import pytest

from hotplug.model.idset import IdSet
from hotplug.model.machine import Parts
from hotplug.model.node import PENDING, Condition, Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.state import STATE, Extent, ResizeCapabilities, State, Verdict
from hotplug.model.stored import encode
from hotplug.planning.node.waiting import judge

BOTH = ("cpu", "memory")


@pytest.mark.parametrize(
    ("reason", "policy", "resizable", "blocked"),
    [
        ("ContainerUpdateFailed", "current", BOTH, False),
        ("RuntimeUnavailable", "current", BOTH, False),
        ("OfflineArrivals", "current", (), False),
        ("ContainerUpdateFailed", "none", (), True),
        ("RuntimeUnavailable", "current", ("memory",), True),
        ("KubepodsUpdateFailed", "current", BOTH, True),
    ],
)
def test_only_what_keeps_a_raise_from_the_node_blocks_a_wait(reason, policy, resizable, blocked):
    machine = Extent(cpus=IdSet.parse("0-3"), memory=1 << 31)
    readiness = ResizeCapabilities(verdict=Verdict(True, ""), policy=policy, resizable=resizable)
    state = State(
        version=1,
        boot="b",
        actual=machine,
        accepted=machine,
        known_parts=Parts(),
        daemon="1",
        readiness=readiness,
    )
    node = Node(
        name="n",
        boot="b",
        resources=NodeResources.parse({"capacity/cpu": "2", "capacity/memory": "2Gi"}),
        annotations={STATE: encode(state)},
        conditions={PENDING: Condition(type=PENDING, active=True, reason=reason, message="Why.")},
    )
    progress = judge(node, cpus=4, memory=None, now=0, machine={})
    assert (progress.reached, bool(progress.blocked)) == (False, blocked)
    assert "Why." in (progress.blocked or progress.waiting_for)
