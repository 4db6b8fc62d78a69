"""On the real node under libvirt: from a pod's creation to its binding, beside a boot of the same guest."""

import itertools
import json
import random
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.bench.lab_clock import TimedRecorder
from tests.bench.results import Row, Series, at_most
from tests.e2e import pods
from tests.e2e.api import NODE, PODS, condition
from tests.e2e.autoscaler import autoscaler_on_host, give_virtio_mem
from tests.e2e.chart import Chart, build_image
from tests.e2e.lab import closed_by
from tests.e2e.machine import RUN
from tests.e2e.test_resize import UNDER_LIBVIRT, is_idle

VARIANT = UNDER_LIBVIRT.kwargs | {"install": False, "policy": False}
BOOTS, ARRIVALS, MEAN_GAP = 3, 24, 8
BURSTS, BURST_PODS, BURST_GAP = 3, 3, 4
LACKS_A_CPU = 6
"""One pod in so many. The emulator crashes at about its seventh new CPU."""
STEPS = (
    "the scheduler refuses the pod",
    "the decision",
    "the checks",
    "the plug, until the Node is raised",
    "the fence",
    "the scheduler binds the pod",
)


@contextmanager
def scratch_chart(lab):
    """The chart with the daemon's image, and what builds another image. The guest is discarded afterwards."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(prefix=name, dir=scratch)))
        chart = Chart(lab, build_image("daemon", folders), Path(scratch))
        chart.clear()
        try:
            yield chart, folders
        finally:
            lab.nodelab("down")


def boot(lab):
    """From QEMU's start until a Node that is new to the cluster takes pods."""
    lab.forget_node()
    with TimedRecorder(lab.api, "/api/v1/nodes") as nodes:
        lab.power_cycle()

        def usable(node):
            return condition(node, "Ready").get("status") == "True" and not node["spec"].get("taints")

        ready = lab.wait_for("the Node", lambda: nodes.first(usable))
    return ready - time.monotonic() + time.time() - (RUN / "qemu.pid").stat().st_mtime


def arrive(lab, arrivals):
    """Creates pods at those seconds from now. Gives their creation, refusal and binding, and the Nodes."""
    created, began = {}, time.monotonic()
    with TimedRecorder(lab.api, "/api/v1/nodes") as nodes, TimedRecorder(lab.api, PODS) as seen:

        def first(name, test):
            return seen.first(lambda pod: pod["metadata"]["name"] == name and test(pod))

        def bound(name):
            return first(name, lambda pod: pod["spec"].get("nodeName"))

        for at, pod in arrivals:
            time.sleep(max(0, began + at - time.monotonic()))
            created[pod["metadata"]["name"]] = time.monotonic()
            lab.create(pod, wait=False)
        lab.wait_for("every pod to be bound", lambda: all(map(bound, created)) and is_idle(lab), timeout=200)
    lab.wait_ready(*created)

    def is_refused(pod):
        return condition(pod, "PodScheduled").get("status") == "False"

    times = [(at, first(name, is_refused), bound(name)) for name, at in created.items()]
    return [each for each in times if each[1]], nodes.versions


def steps_of(times, nodes, log):
    """How long each step took, for a pod that had a resize to itself."""
    created, refused, bound = times
    marks = [created, refused]
    for text in ('"growing"', "Plugging in"):
        marks.append(
            next((when for when, line in log if marks[-1] - 0.05 < when < bound and text in line), 0)
        )
    before = next(node for when, node in reversed(nodes) if when < created)
    later = [(when, node) for when, node in nodes if created < when < bound + 0.05]
    raised = [each for each in later if each[1]["status"]["capacity"] != before["status"]["capacity"]]
    opened = [when for when, node in raised if not closed_by(node)]
    if not (all(marks) and opened) or closed_by(before):
        return None
    return [b - a for a, b in itertools.pairwise((*marks, raised[0][0], opened[0], bound))]


def at_random(count):
    chance, at = random.Random(1), 0
    for number in range(count):
        at += chance.expovariate(1 / MEAN_GAP)
        cpu = {"cpu": "1"} if number % LACKS_A_CPU == LACKS_A_CPU - 1 else {}
        yield at, pods.pod(f"pod-{number}", {"memory": "256Mi"} | cpu)


def in_bursts():
    for burst, number in itertools.product(range(BURSTS), range(BURST_PODS)):
        yield burst * BURST_GAP, pods.pod(f"burst-{burst}-{number}", {"memory": "128Mi"})


def waits(lab, booting):
    lab.create(pods.pod("filler", {"cpu": "1500m", "memory": "1500Mi"}))
    most = {"hotplug.internal/max-cpus": "8", "hotplug.internal/max-memory": "10Gi"}
    lab.api.patch(NODE, {"metadata": {"annotations": most}})
    with autoscaler_on_host(lab) as log:
        lab.wait_for("the autoscaler", lambda: json.loads(lab.annotations().get("autoscaler", "{}")))
        bursts, _ = arrive(lab, in_bursts())
        singles, nodes = arrive(lab, at_random(ARRIVALS))
    steps = list(filter(None, (steps_of(each, nodes, log) for each in singles)))
    for each in steps:
        print(*(f"{step:.2f}" for step in each), file=sys.stderr)
    total = Series("From a pod's creation to its binding", [end - start for start, _, end in singles], "s")
    usual, worst = booting.median / total.median, booting.median / max(total.values)
    found = f"{usual:.1f} times, and the worst {worst:.1f}"
    is_met = usual >= 10 and worst >= 4 and len(singles) >= 20
    in_burst = Series(
        f"In {BURSTS} bursts {BURST_GAP} s apart", [end - start for start, _, end in bursts], "s"
    )
    return [
        Row(total, booting, "10 times sooner, and the worst 4 times", found, is_met),
        *(
            Row(Series(f"Of that, {name}", list(times), "s"))
            for name, *times in zip(STEPS, *steps, strict=True)
        ),
        at_most(2 * total.median, in_burst),
    ]


def measure(lab):
    with scratch_chart(lab) as (chart, _):
        give_virtio_mem(lab, 8)
        booting = Series("the same guest boots and is Ready", [boot(lab) for _ in range(BOOTS)], "s")
        chart.install()
        chart.wait_serving()
        lab.wait_for("the witness", lambda: chart.state()["readiness"].get("proof"))
        return waits(lab, booting)
