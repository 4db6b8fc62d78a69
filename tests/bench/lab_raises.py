"""On the real node, beside a CPU hog: many hot-adds in a row, each with a pod that is waiting for it."""

import contextlib
import itertools
import random
import subprocess
import sys
import time
from functools import partial

from tests.bench.lab_clock import TimedRecorder
from tests.bench.results import Row, Series, at_most, number
from tests.e2e import pods
from tests.e2e.api import PODS
from tests.e2e.fences import amounts
from tests.e2e.lab import closed_by
from tests.e2e.machine import MIB

RAISES = 100
STEP_MIB = 64
MOST_RAISES = 8192 // STEP_MIB  # the size of the lab's virtio-mem device
CPU_TURNS = range(1, 100, 17)  # six, as the guest has room for no more
# The kubelet waits 10 to 10.4 s between status writes.
STATUS_PERIOD = 10.2
MEDIAN_SECONDS = 8


@contextlib.contextmanager
def busy_host(lab):
    """The hog has a session of its own, as QEMU has, and the two compete as equals."""
    lab.set_priority(0)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True) as hog:
        try:
            yield
        finally:
            hog.kill()


def rounds(lab, count):
    """For each raise: requests that fit only after it, and the hot-add itself."""
    plugged = 0
    for turn in range(count):
        allocatable = amounts(lab.node(), "allocatable")
        if turn in CPU_TURNS:
            yield {"cpu": f"{allocatable['cpu'] + 500}m"}, partial(lab.set_cpu, lab.spare_cpu(), online=True)
        else:
            plugged += STEP_MIB
            request = allocatable["memory"] + STEP_MIB * MIB // 2
            yield {"memory": str(request)}, partial(lab.nodelab, "virtio-mem", plugged)


def try_raise(lab, watch, name, requests, hot_add, pause):
    """Gives the seconds from the hot-add to the pod's binding, and the pod's last status."""
    due = time.monotonic() + pause
    lab.create(pods.pod(name, requests), wait=False)
    lab.wait_unschedulable(name)
    # Each round ends in step with the kubelet's writes, so only a random pause puts the next out of step.
    time.sleep((due - time.monotonic()) % STATUS_PERIOD)
    began = time.monotonic()
    hot_add()

    def decided():
        status = lab.pod(name)["status"]
        return status["phase"] in ("Running", "Failed") and status

    status = lab.wait_for(f"{name} to run or fail", decided, timeout=300)
    bound = watch.first(lambda pod: pod["metadata"]["name"] == name and "nodeName" in pod["spec"])
    assert bound > began, f"{name} did not need its raise"
    lab.api.delete(f"{PODS}/{name}?gracePeriodSeconds=0")  # frees its requests at once for the next pod
    return bound - began, status


def closed_share(versions, ended):
    spans = itertools.pairwise([*versions, (ended, None)])
    return sum(end - start for (start, node), (end, _) in spans if closed_by(node)) / (ended - versions[0][0])


def measure(lab, count=RAISES):
    pauses, seconds, lost = random.Random(1), [], 0
    lab.start_daemon()
    with (
        busy_host(lab),
        TimedRecorder(lab.api, "/api/v1/nodes") as nodes,
        TimedRecorder(lab.api, PODS) as watch,
    ):
        for turn, (requests, hot_add) in enumerate(rounds(lab, count), start=1):
            pause = pauses.uniform(0, STATUS_PERIOD)
            wait, status = try_raise(lab, watch, f"waiting-{turn}", requests, hot_add, pause)
            seconds.append(wait)
            lost += status["phase"] == "Failed"
            outcome = f"bound after {wait:.1f} s, {status['phase']} {status.get('reason', '')}"
            print(f"{time.strftime('%X')} {turn} of {count}, {requests}: {outcome}", file=sys.stderr)
        closed = closed_share(nodes.versions, time.monotonic())
    waits = Series("From a hot-add to the waiting pod's binding", seconds, "s")
    return [
        at_most(0, Series(f"Pods lost in {count} raises", [lost], "")),
        Row(
            waits,
            target=f"median under {MEDIAN_SECONDS} s",
            found=f"worst {number(max(seconds))} s",
            met=waits.median < MEDIAN_SECONDS,
        ),
        Row(Series("Share of the time that the node was closed", [100 * closed], "%")),
    ]
