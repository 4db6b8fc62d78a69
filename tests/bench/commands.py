"""How long a command takes to start and finish."""

import subprocess
import time

from tests.bench.product import clean_environment
from tests.bench.results import Row, Series, number

ROUNDS = 30
MOST_MS = 150


def measure(programs):
    commands = {"`python -c pass`": ["python", "-c", "pass"], "`hotplug --help`": ["hotplug", "--help"]}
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
    baseline, ours = (Series.of_seconds(label, values) for label, values in seconds.items())
    more = ours.median - baseline.median
    return [Row(ours, baseline, f"at most {MOST_MS} ms more", f"{number(more)} ms more", more <= MOST_MS)]
