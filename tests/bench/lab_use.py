"""On the real node under libvirt, all by the chart: a pod with no requests fills a machine of 2 GiB to 6."""

import sys
import time
from contextlib import contextmanager

from tests.bench.lab_autoscale import VARIANT as CHART_UNDER_LIBVIRT
from tests.bench.lab_autoscale import scratch_chart
from tests.bench.results import Row, Series, at_most, number
from tests.e2e.api import NODE, condition
from tests.e2e.autoscaler import autoscaler_values, build_autoscaler_image, give_virtio_mem, libvirt_for_pods
from tests.e2e.filling import fill, read_once, wait_given_back
from tests.e2e.machine import GIB
from tests.e2e.test_autoscale import record

# After a death, the kubelet's taint would keep the next pod off for five minutes.
VARIANT = CHART_UNDER_LIBVIRT | {"kubelet": {"evictionPressureTransitionPeriod": "5s"}}
MIB_FILLED, RATE, RUNS_EACH = 6144, 100, 5
HIGHER_RATES = (200, 400, 800)
VIRTIO_MEM_GIB = {"virtio-mem": 8, "DIMMs": 0}
MAX_MEMORY = "hotplug.internal/max-memory"


def one_run(lab, rate):
    outcome, began = fill(lab, MIB_FILLED, rate), time.monotonic()
    wait_given_back(lab)
    seconds = time.monotonic() - began
    print(f"{rate} MiB/s: {outcome}, back after {seconds:.0f} s", file=sys.stderr, flush=True)
    return outcome, seconds


def highest_rate(lab, runs):
    """The highest that the pod has reached and survived, and what ended the search."""
    best = min(outcome.rate for outcome, _ in runs)
    for rate in HIGHER_RATES:
        outcome, _ = one_run(lab, rate)
        if outcome.death:
            return best, f"{outcome.death} at {rate}"
        best = max(best, outcome.rate)
        if outcome.rate < 0.8 * rate:
            return best, "the guest can fill no faster"
    return best, "no higher rate was tried"


@contextmanager
def restarted_with(lab, kind):
    give_virtio_mem(lab, VIRTIO_MEM_GIB[kind])
    lab.power_cycle()
    with libvirt_for_pods(lab):
        yield


def wait_watching(lab, chart):
    chart.wait_serving()
    chart.pod("autoscaler")
    lab.api.patch(
        NODE, {"metadata": {"annotations": {MAX_MEMORY: "10Gi", "hotplug.internal/autoscaler": None}}}
    )
    lab.wait_for("the autoscaler to meet the node", lambda: record(lab).get("first"), timeout=300)


def restarts(chart):
    statuses = (pod["status"]["containerStatuses"][0] for pod in chart.pods() + chart.pods("autoscaler"))
    return sum(each["restartCount"] for each in statuses)


def by_one_kind(lab, chart, kind):
    before, began = restarts(chart), condition(lab.node(), "MemoryPressure")["lastTransitionTime"]
    runs = [one_run(lab, RATE) for _ in range(RUNS_EACH)]
    harmed = sum(bool(outcome.death) for outcome, _ in runs) + restarts(chart) - before
    pressed = condition(lab.node(), "MemoryPressure")["lastTransitionTime"] != began
    best, end = highest_rate(lab, runs)
    rates = Series("the pod's own rate", [outcome.rate for outcome, _ in runs], "MiB/s")
    return [
        at_most(0, Series(f"By {kind}: pods harmed in {RUNS_EACH} runs", [harmed + pressed], ""), rates),
        Row(Series("The machine at the end", [outcome.size / GIB for outcome, _ in runs], "GiB")),
        Row(Series("From the pod's deletion until it has 2 GiB again", [each for _, each in runs], "s")),
        Row(Series("The highest rate that survives", [best], "MiB/s"), found=end),
    ]


def controls(lab):
    resizes = len(lab.events("GrowingForMemoryUse"))
    read_once(lab, 4)
    grown = len(lab.events("GrowingForMemoryUse")) - resizes
    lab.api.patch(NODE, {"metadata": {"annotations": {MAX_MEMORY: None}}})
    death = fill(lab, MIB_FILLED, RATE).death
    label = f"Pods that die at {number(RATE)} MiB/s without the autoscaler"
    return [
        at_most(0, Series("Growths for a pod that reads 4 GiB once", [grown], "")),
        Row(Series(label, [int(bool(death))], ""), target="1 of 1", found=death, met=bool(death)),
    ]


def compare(lab, chart, autoscaler_image):
    rows = []
    for count, kind in enumerate(VIRTIO_MEM_GIB):
        with restarted_with(lab, kind):
            if not count:
                chart.install(autoscaler=autoscaler_values(chart, autoscaler_image) | {"shrinkAfter": "5s"})
            wait_watching(lab, chart)
            rows += by_one_kind(lab, chart, kind)
            if count == len(VIRTIO_MEM_GIB) - 1:
                rows += controls(lab)
    return rows


def measure(lab):
    with scratch_chart(lab) as (chart, folders):
        return compare(lab, chart, build_autoscaler_image(folders))
