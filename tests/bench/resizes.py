"""What resizes cost: stored API writes, and memory over a thousand of them."""

import itertools
import time

from tests.bench.product import describe, running, seconds_until
from tests.bench.results import Row, Series, at_most, number

RESIZES, WARM_UP = 1000, 100
FLAT_MIB = 1
BURSTS = 5
MOST_WRITES = 5  # a raise takes three writes of the Node: fence, raise and lift
NPD_LIMIT = "node-problem-detector's limit: 80 MiB"


def measure(programs):
    return [*writes(programs), *memory(programs)]


def writes(programs):
    stored, resizes = [], []
    with running(programs, describe(status_period=0)) as (node, daemon):
        machine = node.machine

        def observe(*actions):
            before, first = node.api.stored_writes["hotplug"], len(node.api.history) - 1
            for action in actions:
                action()
            daemon.settle()
            time.sleep(1.5)  # past the daemon's next look, in case that finds more to write
            stored.append(node.api.stored_writes["hotplug"] - before)
            sizes = (version.node["status"]["capacity"] for version in node.api.history[first:])
            return sum(old != new for old, new in itertools.pairwise(sizes))

        # Fewer than the daemon's allowance of Events, so that none is spared.
        observe(machine.plug_cpus)
        observe(lambda: machine.plug_memory("2Gi"))
        observe(machine.plug_cpus, lambda: machine.plug_memory("2Gi"))
        observe(machine.unplug_cpus, lambda: machine.unplug_memory("2Gi"))
        observe(machine.plug_cpus, lambda: machine.plug_memory("2Gi"))
        for _ in range(BURSTS):
            resizes.append(observe(lambda: burst(machine)))
    return [
        at_most(MOST_WRITES, Series("Stored API writes for a resize", stored, "")),
        Row(
            Series("Resizes made of a burst of 1,024 events", resizes, ""),
            target="1",
            met=set(resizes) == {1},
        ),
    ]


def burst(machine):
    """Block by block, as a kernel does it: MemTotal rises 512 times, each with an `add` and an `online`."""
    for _ in range(512):
        machine.plug_memory("128Mi", virtio_mem=True)


def memory(programs, resizes=RESIZES):
    resident = []
    # At the default interval, damping would spread these resizes over hours.
    with running(programs, describe(status_period=0), check_interval="10ms") as (node, daemon):
        for _ in range(resizes):
            node.runtime.updates.clear()
            seconds_until(lambda: len(node.runtime.updates) >= 110, lambda: node.machine.plug_memory("128Mi"))
            resident.append(daemon.memory())
        daemon.settle()
        peak = daemon.memory("VmHWM")
    early = Series(f"resizes {WARM_UP + 1} to {2 * WARM_UP}", resident[WARM_UP : 2 * WARM_UP], "MiB")
    late = Series(f"Resident memory, the last {WARM_UP} of {resizes:,} resizes", resident[-WARM_UP:], "MiB")
    growth = late.median - early.median
    return [
        at_most(75, Series(f"Peak resident memory, 110 pods, {resizes:,} resizes", [peak], "MiB"), NPD_LIMIT),
        Row(late, early, f"flat: within {FLAT_MIB} MiB", f"{number(growth)} MiB more", growth <= FLAT_MIB),
    ]
