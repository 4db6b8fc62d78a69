"""On the real node under libvirt: from a pod's creation to its binding, beside a boot of the same guest."""

import itertools
import json
import sys
import time

from tests.bench.lab_clock import STATUS_PERIOD, TimedRecorder
from tests.bench.results import Row, Series
from tests.e2e import pods
from tests.e2e.api import NODE, PODS, condition
from tests.e2e.autoscaler import autoscaler_on_host
from tests.e2e.lab import closed_by
from tests.e2e.machine import RUN
from tests.e2e.test_resize import UNDER_LIBVIRT, resize, start

VARIANT = UNDER_LIBVIRT.kwargs
BOOTS, FREE_CPUS = 3, 6
STEPS = (
    "the scheduler refuses the pod",
    "the batch, and the decision",
    "the checks, with the daemon's answer",
    "the hypervisor plugs",
    "the guest takes the parts, and the Node is raised",
    "the fence",
    "the scheduler binds the pod",
)


def boot(lab):
    """From QEMU's start until a Node that is new to the cluster takes pods."""
    lab.forget_node()
    with TimedRecorder(lab.api, "/api/v1/nodes") as nodes:
        lab.power_cycle()

        def usable(node):
            return condition(node, "Ready").get("status") == "True" and not node["spec"].get("taints")

        ready = lab.wait_for("the Node", lambda: nodes.first(usable))
    return ready - time.monotonic() + time.time() - (RUN / "qemu.pid").stat().st_mtime


def grow(lab, log, number):
    """When each step began, and when the last ended, for a pod that lacks a CPU and memory."""
    name, before = f"pod-{number}", lab.node()["status"]["capacity"]

    def raised(node):
        return all(node["status"]["capacity"][each] != before[each] for each in ("cpu", "memory"))

    def logged(text):
        return next(when for when, line in log if when > began and text in line)

    def ours(test):
        return seen.first(lambda pod: pod["metadata"]["name"] == name and test(pod))

    with TimedRecorder(lab.api, "/api/v1/nodes") as nodes, TimedRecorder(lab.api, PODS) as seen:
        began = time.monotonic()
        lab.create(pods.pod(name, {"cpu": "1", "memory": "1Gi"}))
        lab.wait_for("the resize to end", lambda: '"holder"' not in lab.annotations()["resize"])
    return [
        began,
        ours(lambda pod: condition(pod, "PodScheduled")),
        logged('"growing"'),
        logged("Plugging in"),
        logged("Waiting for the Node"),
        nodes.first(raised),
        nodes.first(lambda node: raised(node) and not closed_by(node)),
        ours(lambda pod: pod["spec"].get("nodeName")),
    ]


def rounds(lab, log, last_write):
    """The fence ends at a status write of the kubelet's, so the pods arrive evenly over that period."""
    for number in range(FREE_CPUS):  # each is used once: the emulator crashes when a CPU that left comes back
        offset = (number + 0.5) / FREE_CPUS * STATUS_PERIOD
        time.sleep((last_write + offset - time.monotonic()) % STATUS_PERIOD)
        times = grow(lab, log, number)
        last_write = times[-2]
        steps = [later - earlier for earlier, later in itertools.pairwise(times)]
        print(f"{offset:.1f} s after a status write:", *(f"{step:.2f}" for step in steps), file=sys.stderr)
        yield steps


def measure(lab):
    booting = Series("the same guest boots and is Ready", [boot(lab) for _ in range(BOOTS)], "s")
    lab.create(pods.pod("filler", {"cpu": "1500m", "memory": "1400Mi"}))
    start(lab)
    resize(lab, "--memory +128Mi")  # ends at a status write, which tells when the next are due
    last_write = time.monotonic()
    most = {"hotplug.internal/max-cpus": "8", "hotplug.internal/max-memory": "10Gi"}
    lab.api.patch(NODE, {"metadata": {"annotations": most}})
    with autoscaler_on_host(lab) as log:
        lab.wait_for("the autoscaler", lambda: json.loads(lab.annotations().get("autoscaler", "{}")))
        steps = list(rounds(lab, log, last_write))
    total = Series("From a pod's creation to its binding", list(map(sum, steps)), "s")
    ratio = booting.median / total.median
    return [
        Row(total, booting, "at least 3 times sooner; the goal is 10", f"{ratio:.1f} times", ratio >= 3),
        *(
            Row(Series(f"Of that, {name}", list(times), "s"))
            for name, *times in zip(STEPS, *steps, strict=True)
        ),
    ]
