"""The daemon's memory over a thousand resizes."""

from tests.bench.product import describe, running, seconds_until, watch_use
from tests.bench.results import Row, Series, at_most, number

RESIZES, WARM_UP = 1000, 100
FLAT_MIB = 1
NPD_LIMIT = "node-problem-detector's limit: 80 MiB"


def measure(programs, resizes=RESIZES):
    resident = []
    # At the default interval, damping would spread these resizes over hours.
    with running(programs, describe(status_period=0), check_interval="10ms") as (node, daemon):
        watch_use(node)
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
