"""What a benchmark hands back, and how that is written down."""

import dataclasses
import json
import os
import platform
import re
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Series:
    label: str
    values: list[float]
    unit: str

    @classmethod
    def of_seconds(cls, label, seconds):
        return cls(label, [each * 1000 for each in seconds], "ms")

    @property
    def median(self):
        return statistics.median(self.values)

    def __str__(self):
        least, most = min(self.values), max(self.values)
        spread = f"{number(least)} to {number(most)}, " if least != most else ""
        detail = f" ({spread}n={len(self.values)})" if len(self.values) > 1 else ""
        return f"{number(self.median)} {self.unit}".strip() + detail


@dataclass(frozen=True)
class Row:
    """With no `target` it is only recorded. A `baseline` that is text is known, not measured."""

    measured: Series
    baseline: Series | str = ""
    target: str = ""
    found: str = ""
    """The figure that the target is about."""
    met: bool = True


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def at_most(limit, series, baseline=""):
    """A deadline or a ceiling holds only if every sample keeps to it."""
    worst = max(series.values)
    target, found = f"at most {number(limit)} {series.unit}", f"worst {number(worst)}"
    return Row(series, baseline, target.strip(), found, worst <= limit)


def times_at_most(limit, series, baseline):
    ratio = series.median / baseline.median
    return Row(series, baseline, f"at most {limit:g} times", f"{ratio:.2f} times", ratio <= limit)


def describe_host():
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    commit = subprocess.run(["git", "-C", ROOT, "describe", "--always", "--dirty"], capture_output=True)
    return {
        "date": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        "commit": commit.stdout.decode().strip() or "unknown",
        "cpus": f"{os.cpu_count()} × {model[1] if model else platform.machine()}",
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / (1 << 30):.0f} GiB",
        "python": platform.python_version(),
        "load": f"{os.getloadavg()[0]:.2f}",
    }


def markdown(rows):
    lines = ["| Measure | Median (spread) | Baseline | Target | Result |", "|---|---|---|---|---|"]
    for row in rows:
        baseline = row.baseline
        if isinstance(baseline, Series):
            baseline = f"{baseline.label}: {baseline}"
        verdict = ("met" if row.met else "**missed**") if row.target or not row.met else ""
        result = ": ".join(filter(None, [verdict, row.found]))
        lines.append(f"| {row.measured.label} | {row.measured} | {baseline} | {row.target} | {result} |")
    return "\n".join(lines) + "\n"


def save(folder, host, results, errors):
    """`results` maps a benchmark's name to its rows; `errors` to why it has none. Gives the Markdown."""
    document = {
        "host": host,
        "results": {name: [dataclasses.asdict(row) for row in rows] for name, rows in results.items()},
        "errors": errors,
    }
    text = "; ".join(f"{name}: {value}" for name, value in host.items()) + "\n\n"
    text += markdown(row for rows in results.values() for row in rows)
    text += "".join(f"\n**{name} failed**: {error}\n" for name, error in errors.items())
    (folder / "results.json").write_text(json.dumps(document, indent=1) + "\n")
    (folder / "results.md").write_text(text)
    return text
