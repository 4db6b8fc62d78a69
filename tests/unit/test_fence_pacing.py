"""How long a Node is closed, played second by second against a kubelet that writes every ten."""

import itertools
import random
import statistics
from dataclasses import replace

import pytest

from hotplug.model.idset import IdSet
from hotplug.model.kubelet import Kubelet, KubeletConfig, ProcessId
from hotplug.model.machine import Machine
from hotplug.model.node import Condition, Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.settings import Settings
from hotplug.planning.node.plan import plan_node
from hotplug.planning.snapshot import Intent, NodeSnapshot

GI, MI = 1 << 30, 1 << 20
TICK = 0.25
FIGURES = {"capacity/cpu": "2", "allocatable/cpu": "2", "capacity/memory": "4Gi", "allocatable/memory": "4Gi"}
KUBELET = Kubelet(config=KubeletConfig(), process=ProcessId(1, 1))


def play(memory_at, *, seconds, lag=0.0, asking=False, witness=lambda now: False):
    """Gives the Node at each tick. The kubelet's period is 10 to 10.4 s, and its watch is `lag` late.

    With `asking`, somebody has always just asked for the raise. `witness` says when there is one.
    """
    rng, versions, nodes = random.Random(1), itertools.count(1), []
    ready = {"Ready": Condition(type="Ready", active=True, heartbeat=0)}
    node, write_at, last, due = (
        Node(name="n", boot="b", resources=NodeResources.parse(FIGURES), conditions=ready),
        7.0,
        None,
        0,
    )
    for tick in range(int(seconds / TICK)):
        now = tick * TICK
        if now >= write_at:
            write_at += rng.uniform(10, 10.4)
            seen = nodes[int((now - lag) / TICK) - 1].markers if now > lag else frozenset()
            node = replace(node, markers=node.markers - seen)
        size = {"cpu": 2000, "memory": memory_at(now)}
        copy = nodes[int((now - lag) / TICK) - 1] if now > lag else node
        agrees = witness(now) and not copy.resources.changed_from(node.resources)
        if (node, size, agrees) != last or now >= due:
            last = node, size, agrees
            snapshot = NodeSnapshot(
                now=now,
                uptime=now,
                machine=Machine(boot="b", online=IdSet.parse("0-1"), size=size),
                kubelet=KUBELET,
                kubepods=None,
                node=node,
                state=node.state,
                holdable=True,
                may_taint=True,
                witness_agrees=agrees,
                intent=Intent(asked_at=now) if asking else Intent(),
            )
            plan = plan_node(snapshot, Settings())
            due = plan.requeue_at
            for step in plan.steps:
                node = replace(node.after(step.action.patch), resource_version=str(next(versions)))
        nodes.append(node)
    return nodes


def closed_share(nodes):
    return statistics.mean(node.has_fence_taint for node in nodes)


def closings(nodes):
    pairs = enumerate(itertools.pairwise(nodes), start=1)
    return [tick * TICK for tick, (old, new) in pairs if new.has_fence_taint and not old.has_fence_taint]


@pytest.mark.parametrize("lag", [0, 4, 25])
@pytest.mark.parametrize(
    ("every", "asking", "witness"), [(2, False, False), (15, False, False), (5, True, False), (2, True, True)]
)
def test_a_size_that_keeps_moving_closes_the_node_for_a_fifth_of_the_time_at_most(
    every, asking, witness, lag
):
    def memory_at(now):
        return 4 * GI + int(now / every) * 128 * MI

    nodes = play(memory_at, seconds=900, lag=lag, asking=asking, witness=lambda now: witness)
    # From the start of one fence to the start of the last, so that no fence counts without its pause.
    first, *_, last = (int(time / TICK) for time in closings(nodes))
    allowance = 12 / ((last - first) * TICK)  # one ordinary fence
    assert closed_share(nodes[first:last]) <= 1 / 5 + allowance
    assert len({node.resources.texts()["capacity/memory"] for node in nodes if not node.has_fence_taint}) > 3


def test_raises_in_a_row_wait_only_for_the_kubelets_next_write():
    rng = random.Random(2)
    times = list(itertools.accumulate(rng.uniform(12, 22) for _ in range(30)))
    nodes = play(lambda now: 4 * GI + sum(time <= now for time in times) * GI, seconds=times[-1] + 30)
    usable = {}
    for tick, node in enumerate(nodes):
        if not node.has_fence_taint:
            usable.setdefault(node.resources.texts()["capacity/memory"], tick * TICK)
    waits = [usable[f"{5 + index}Gi"] - time for index, time in enumerate(times)]
    assert max(waits) < 12
    assert closed_share(nodes) <= 1 / 5


@pytest.mark.parametrize("before_write", [0.25, 0.5])
def test_a_raise_too_late_for_one_write_does_not_close_the_node_until_the_next(before_write):
    opened = (
        next(
            tick
            for tick, node in enumerate(play(lambda now: 5 * GI, seconds=10))
            if tick and not node.has_fence_taint
        )
        * TICK
    )
    late = opened + 10 - before_write
    nodes = play(lambda now: 5 * GI + GI * (now >= late), seconds=40, lag=1)
    assert sum(node.has_fence_taint for node in nodes[int(late / TICK) :]) * TICK < 3
    assert nodes[-1].resources.texts()["capacity/memory"] == "6Gi"


def test_a_kubelet_that_never_answers_is_tried_less_and_less_often():
    nodes = play(lambda now: 4 * GI + GI * (now >= 1), seconds=1000, lag=10_000)
    gaps = [round(later - sooner) for sooner, later in itertools.pairwise(closings(nodes))]
    assert gaps == [120, 180, 300, 300]
    assert {node.resources.texts()["capacity/memory"] for node in nodes if not node.has_fence_taint} == {
        "4Gi"
    }


def test_asking_again_and_again_skips_only_the_first_backoff():
    nodes = play(lambda now: 4 * GI + GI * (now >= 1), seconds=1000, lag=10_000, asking=True)
    assert [round(later - sooner) for sooner, later in itertools.pairwise(closings(nodes))] == [
        60,
        180,
        300,
        300,
    ]


@pytest.mark.parametrize(
    "witness", [lambda now: True, lambda now: now > 8, lambda now: now < 8], ids=["always", "gained", "lost"]
)
def test_no_raise_waits_for_a_status_write_that_it_does_not_need_or_cannot_date(witness):
    nodes = play(lambda now: 4 * GI + GI * (now >= 1) + GI * (now >= 9), seconds=30, lag=1, witness=witness)
    assert closings(nodes) == [1, 9]


def test_with_a_witness_a_raise_every_five_seconds_never_waits():
    nodes = play(lambda now: 4 * GI + int(now / 5) * GI, seconds=300, witness=lambda now: True)
    assert closings(nodes) == list(range(5, 300, 5))
    assert closed_share(nodes) <= TICK / 5
