"""On the real node, beside a CPU hog: many hot-adds in a row, each with a pod that is waiting for it."""

import contextlib
import itertools
import random
import subprocess
import sys
import time
from functools import partial

from tests.bench.lab_clock import STATUS_PERIOD, TimedRecorder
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
MEDIAN_SECONDS = 8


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


def time_raise(lab, watch, name, requests, hot_add, due):
    """Gives the seconds from the hot-add to the pod's binding."""
    # A raise can lose a pod only at admission. Starting each one too would take the busy guest an hour,
    # so an admitted pod waits for a volume that never comes.
    volume = {"name": "absent", "configMap": {"name": "absent"}}
    main = pods.container(requests=requests, volumeMounts=[{"name": "absent", "mountPath": "/absent"}])
    lab.create(pods.pod(name, containers=[main], volumes=[volume]), wait=False)
    lab.wait_unschedulable(name)
    # Each round ends in step with the kubelet's writes, so only a random pause puts the next out of step.
    time.sleep((due - time.monotonic()) % STATUS_PERIOD)
    began = time.monotonic()
    hot_add()
    lab.wait_for(f"{name} to be bound", lambda: "nodeName" in lab.pod(name)["spec"], 300, interval=0.1)
    bound = watch.first(lambda pod: pod["metadata"]["name"] == name and "nodeName" in pod["spec"])
    assert bound > began, f"{name} did not need its raise"
    return bound - began


def was_refused(lab, name):
    """Waits for the kubelet's verdict on a pod, and deletes it."""
    status = lab.wait_for(
        f"{name} to be admitted or refused",
        lambda: (found := lab.pod(name)["status"]).get("startTime") and found,
        timeout=300,
    )
    lab.api.delete(f"{PODS}/{name}?gracePeriodSeconds=0")
    return status["phase"] == "Failed"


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
        for turn, (requests, hot_add) in enumerate(rounds(lab, count)):
            due = time.monotonic() + pauses.uniform(0, STATUS_PERIOD)
            lost += turn >= 2 and was_refused(lab, f"waiting-{turn - 2}")
            seconds.append(time_raise(lab, watch, f"waiting-{turn}", requests, hot_add, due))
            progress = f"{turn + 1} of {count}: bound after {seconds[-1]:.1f} s, {lost} lost"
            print(time.strftime("%X"), progress, file=sys.stderr)
        lost += sum(was_refused(lab, f"waiting-{turn}") for turn in range(count)[-2:])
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
