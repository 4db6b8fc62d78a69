"""On the real node: many hot-adds in a row, each with a pod waiting for it, by the unit or by the chart."""

import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.bench.lab_clock import STATUS_PERIOD, TimedRecorder
from tests.bench.results import Row, Series, at_most, number
from tests.e2e import pods
from tests.e2e.api import PODS
from tests.e2e.chart import Chart
from tests.e2e.fences import amounts, witnessed
from tests.e2e.lab import closed_by
from tests.e2e.machine import MIB, ROOT

RAISES = 100
STEP_MIB = 64
MOST_RAISES = 8192 // STEP_MIB  # the size of the lab's virtio-mem device
CPU_TURNS = range(1, 100, 17)  # six, as the guest has room for no more
MEDIAN_SECONDS = 8
CHART_VARIANT = {"install": False, "policy": False}
CHART_PAUSE = 3  # the witness does not go by the status period, so a shorter spread is as random
MEDIAN_CLOSED, USUALLY_CLOSED = 0.5, 1.5


@contextlib.contextmanager
def busy_host(lab):
    """QEMU has a session of its own, and competes as an equal with this one, which has a hog."""
    lab.set_priority(0)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            yield
        finally:
            hog.kill()


def rounds(lab, count):
    """For each raise: requests that fit beside the last pod's only after it, and the hot-add itself."""
    plugged = request = 0
    for turn in range(count):
        allocatable = amounts(lab.node(), "allocatable")
        if turn in CPU_TURNS:
            request = 0
            yield {"cpu": f"{allocatable['cpu'] + 500}m"}, partial(lab.set_cpu, lab.spare_cpu(), online=True)
        else:
            plugged += STEP_MIB
            request = allocatable["memory"] + STEP_MIB * MIB // 2 - request
            yield {"memory": str(request)}, partial(lab.nodelab, "virtio-mem", plugged)


def time_raise(lab, watch, name, requests, hot_add, due, period):
    """Gives the times of the hot-add and of the pod's binding."""
    # A raise can lose a pod only at admission. Starting each one too would take the busy guest an hour,
    # so an admitted pod waits for a volume that never comes.
    volume = {"name": "absent", "configMap": {"name": "absent"}}
    main = pods.container(requests=requests, volumeMounts=[{"name": "absent", "mountPath": "/absent"}])
    lab.create(pods.pod(name, containers=[main], volumes=[volume]), wait=False)
    lab.wait_unschedulable(name)
    # Each round ends in step with the kubelet's writes, so only a random pause puts the next out of step.
    time.sleep((due - time.monotonic()) % period)
    began = time.monotonic()
    hot_add()
    bound = lab.wait_for(
        f"{name} to be bound",
        lambda: watch.first(lambda pod: pod["metadata"]["name"] == name and "nodeName" in pod["spec"]),
        timeout=300,
        interval=0.1,
    )
    assert bound > began, f"{name} did not need its raise"
    return began, bound


def was_refused(lab, name):
    """Waits for the kubelet's verdict on a pod, and deletes it."""
    status = lab.wait_for(
        f"{name} to be admitted or refused",
        lambda: (found := lab.pod(name)["status"]).get("startTime") and found,
        timeout=300,
    )
    lab.api.delete(f"{PODS}/{name}?gracePeriodSeconds=0")
    return status["phase"] == "Failed"


def closed_seconds(versions, start, end):
    spans = itertools.pairwise([*versions, (end, None)])
    return sum(max(0, min(b, end) - max(a, start)) for (a, node), (b, _) in spans if closed_by(node))


def play(lab, count, period):
    """Gives the Node's versions, the times of each hot-add and binding, and the rows that all runs have."""
    pauses, times, loads, lost = random.Random(1), [], [], 0
    with TimedRecorder(lab.api, "/api/v1/nodes") as nodes, TimedRecorder(lab.api, PODS) as watch:
        for turn, (requests, hot_add) in enumerate(rounds(lab, count)):
            due = time.monotonic() + pauses.uniform(0, period)
            lost += turn >= 2 and was_refused(lab, f"waiting-{turn - 2}")
            began, bound = time_raise(lab, watch, f"waiting-{turn}", requests, hot_add, due, period)
            times.append((began, bound))
            loads.append(os.getloadavg()[0])
            closed = closed_seconds(nodes.versions, began, bound)
            progress = f"{turn + 1} of {count}: bound after {bound - began:.1f} s, closed for {closed:.2f} s"
            print(time.strftime("%X"), f"{progress}, {lost} lost", file=sys.stderr)
        lost += sum(was_refused(lab, f"waiting-{turn}") for turn in range(count)[-2:])
        versions, ended = nodes.versions, time.monotonic()
    share = closed_seconds(versions, versions[0][0], ended) / (ended - versions[0][0])
    rows = [
        at_most(0, Series(f"Pods lost in {count} raises", [lost], "")),
        Row(Series("Share of the time that the node was closed", [100 * share], "%")),
        Row(Series("The host's load average", loads, "")),
    ]
    return versions, times, rows


def waits(times):
    return Series(
        "From a hot-add to the waiting pod's binding", [bound - began for began, bound in times], "s"
    )


def measure(lab, count=RAISES):
    """The unit, whose proof is the marker, beside a CPU hog."""
    lab.start_daemon()
    with busy_host(lab):
        _, times, rows = play(lab, count, STATUS_PERIOD)
    found = waits(times)
    target, worst = f"median under {MEDIAN_SECONDS} s", f"worst {number(max(found.values))} s"
    return [Row(found, target=target, found=worst, met=found.median < MEDIAN_SECONDS), *rows]


def measure_chart(lab, count=RAISES):
    """The chart's pod, which is its own witness."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            [sys.executable, ROOT / "scripts/image.py", "--target", "daemon", "--output", scratch], check=True
        )
        chart = Chart(lab, next(Path(scratch).glob("*.tar")), Path(scratch))
        chart.clear()
        try:
            chart.install()
            chart.wait_serving()
            lab.wait_for("the witness", lambda: chart.state()["readiness"].get("proof"))
            versions, times, rows = play(lab, count, CHART_PAUSE)
        finally:
            chart.clear()
    # A hot-add that arrives in pieces can take several fences, and all of them count.
    starts = [*(began for began, _ in times), versions[-1][0]]
    spans = [closed_seconds(versions, start, end) for start, end in itertools.pairwise(starts)]
    closed = Series("The Node is closed for each hot-add, by the chart", spans, "s")
    quick = sum(seconds < USUALLY_CLOSED for seconds in spans)
    lifts = [
        new for (_, old), (_, new) in itertools.pairwise(versions) if closed_by(old) and not closed_by(new)
    ]
    return [
        Row(
            closed,
            target=f"median under {MEDIAN_CLOSED} s, and under {USUALLY_CLOSED} s in 95%",
            found=f"{quick} of {count} under {USUALLY_CLOSED} s",
            met=closed.median < MEDIAN_CLOSED and quick >= 0.95 * count,
        ),
        Row(
            Series(
                f"Of {len(lifts)} fences, ended by the witness", [sum(map(bool, map(witnessed, lifts)))], ""
            )
        ),
        Row(waits(times)),
        *rows,
    ]
