"""How long a command takes to start and finish."""

import subprocess
import time

from hotplug.sim import SimNode
from tests.bench.product import clean_environment, describe
from tests.bench.results import Row, Series, number

ROUNDS = 30
MOST_MS = 150


def measure(programs):
    with SimNode(describe(status_period=0)) as node:
        commands = {
            "`python -c pass`": ["python", "-c", "pass"],
            "`hotplug --help`": ["hotplug", "--help"],
            "`hotplug capacity`": ["hotplug", "capacity"],
            "`hotplug capacity`, with a kubelet": ["hotplug", "capacity", "--sysroot", node.sysroot],
        }
        seconds = {label: [] for label in commands}
        for _ in range(ROUNDS):
            for label, (program, *arguments) in commands.items():
                began = time.monotonic()
                subprocess.run(
                    [programs / program, *arguments],
                    env=clean_environment(),
                    stdout=subprocess.DEVNULL,
                    check=True,
                )
                seconds[label].append(time.monotonic() - began)
    baseline, *others = (Series.of_seconds(label, values) for label, values in seconds.items())
    return [
        Row(each, baseline, f"at most {MOST_MS} ms more", f"{number(more)} ms more", more <= MOST_MS)
        for each in others
        for more in [each.median - baseline.median]
    ]
