"""What the daemon costs when there is nothing to do. These mostly wait, so they run beside the others."""

import statistics
import time
from dataclasses import dataclass

from tests.bench.product import capacity, describe, running, watch_use
from tests.bench.resizes import NPD_LIMIT
from tests.bench.results import Row, Series, at_most, number

MINUTES = 5
NPD_CPU = "node-problem-detector: 2 millicores"


@dataclass(frozen=True)
class Spell:
    """Five idle minutes."""

    millicores: list[float]
    resident: list[float]
    writes: int


def spell(node, daemon, minute):
    writes, millicores, resident = node.api.stored_writes["hotplug"], [], []
    for _ in range(MINUTES):
        began, used = time.monotonic(), daemon.cpu_seconds()
        time.sleep(minute)
        millicores.append(1000 * (daemon.cpu_seconds() - used) / (time.monotonic() - began))
        resident.append(daemon.memory())
    return Spell(millicores, resident, node.api.stored_writes["hotplug"] - writes)


def watch(programs, line_up, minute=60):
    """A spell before any resize, and one under a hold."""
    with running(programs, describe()) as (node, daemon):
        watch_use(node)
        line_up()
        before = spell(node, daemon, minute)
        node.machine.plug_cpus(1)
        node.machine.plug_memory("2Gi")
        daemon.settle()
        time.sleep(15)  # for the report of use at the new size
        assert "hotplug.internal/target" in node.api.annotations
        held = spell(node, daemon, minute)
        assert not node.differences()
        return before, held


def idle_rows(spells):
    rows = []
    for when, limit, each in zip(("before any resize", "under a hold"), (2, 4), spells, strict=True):
        mean = statistics.mean(each.millicores)  # a cost that comes once in five minutes must count
        series = Series(f"Idle CPU, 110 pods, {when}", each.millicores, "millicores")
        rows.append(Row(series, NPD_CPU, f"at most {limit}", f"mean {number(mean)}", mean <= limit))
    resident = [value for each in spells for value in each.resident]
    writes = [each.writes for each in spells]
    return [
        *rows,
        at_most(75, Series("Resident memory, idle, 110 pods", resident, "MiB"), NPD_LIMIT),
        at_most(1, Series(f"Stored API writes in {MINUTES} idle minutes", writes, "")),
    ]


def balloon(programs, line_up, swings=600):
    with running(programs, describe()) as (node, _):
        # A daemon that ignored the balloon would pass too, so first see it follow one that stands still.
        full = capacity(node, "memory")
        node.machine.set_balloon("1Gi")
        node.wait_for(lambda: capacity(node, "memory") != full, 90)
        node.wait_converged(30)
        line_up()
        first, began = len(node.api.history), time.monotonic()
        for swing in range(swings):
            node.machine.set_balloon("1Gi" if swing % 2 else "3Gi")
            time.sleep(max(0, began + swing + 1 - time.monotonic()))
        writes = sum(version.agent.startswith("hotplug") for version in node.api.history[first:])
    series = Series(f"Node writes while a balloon swings each second for {swings / 60:g} min", [writes], "")
    return [at_most(5, series, f"one for each swing: {swings}")]
