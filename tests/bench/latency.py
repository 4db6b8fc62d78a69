"""How soon the daemon acts on what no kernel event announces."""

import random
import time
from functools import partial

from hotplug.sim import Pod
from tests.bench.product import capacity, describe, running, seconds_until
from tests.bench.results import Series, at_most

ROUNDS = 20
DAMPING_PERIOD = 5
"""Changes that come any closer together are damped, and the targets are for one alone."""


def measure(programs):
    pauses = random.Random(1)
    silent, caps, newcomers = [], [], []
    with running(programs, describe(status_period=0)) as (node, daemon):

        def moves(read, action):
            # The daemon looks once a second, so a change must fall anywhere in that second.
            time.sleep(DAMPING_PERIOD + pauses.random())
            before = read()
            return seconds_until(lambda: read() != before, action)

        # A raise is timed to kubepods, as on the Node it may wait for its fence.
        for _ in range(ROUNDS):
            silent.append(moves(node.cgroups.read, partial(node.machine.shift_memory, 62 << 20)))
        daemon.settle()
        for turn in range(ROUNDS):
            lower = partial(node.tree.write, "etc/hotplug/cap.yaml", f"memory: {16384 - 64 * turn}Mi")
            caps.append(moves(partial(capacity, node, "memory"), lower))
        node.tree.remove("etc/hotplug/cap.yaml")
        node.machine.plug_memory("16Gi")
        daemon.settle()
        for turn in range(ROUNDS):
            time.sleep(pauses.random() / 2)
            newcomers.append(correction(node, f"new-{turn}"))
    return [
        at_most(
            1500,
            Series.of_seconds("Memory that comes with no event, to kubepods", silent),
            "the kubelet's machine-info period: 5 min",
        ),
        at_most(2000, Series.of_seconds("A lower cap, to the Node", caps)),
        at_most(2000, Series.of_seconds("A new container's stale values, corrected", newcomers)),
    ]


def correction(node, name):
    began = time.monotonic()
    with node.lock:  # so that the daemon cannot come between the start and the first look
        node.pods.add(Pod(name, requests={"memory": "512Mi"}))
        container, wanted = node.pods.container(name), node.expected().containers[f"default/{name}/main"]

        def right():
            found = container.score(), container.read("memory.swap.max")
            return found == (wanted.oom_score_adj, wanted.swap_max)

        assert not right(), "the kubelet gave it the right values, so there is nothing to measure"
    seconds_until(right, lambda: None)
    seconds = time.monotonic() - began
    node.pods.delete(name)
    return seconds
