"""On the real node under libvirt, with every CPU busy: a growth by the chart's pods."""

import contextlib
import secrets
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from tests.bench.lab_clock import TimedRecorder
from tests.bench.results import Row, Series, times_at_most
from tests.e2e import pods
from tests.e2e.api import NODE, PODS
from tests.e2e.autoscaler import autoscaler_values, build_autoscaler_image, libvirt_for_pods
from tests.e2e.chart import NAMESPACE, Chart, build_image
from tests.e2e.lab import to_bytes
from tests.e2e.machine import MIB
from tests.e2e.test_resize import UNDER_LIBVIRT, is_idle

# Under their quotas, Guaranteed pods would leave the unrequested CPU idle.
VARIANT = UNDER_LIBVIRT.kwargs | {"install": False, "policy": False, "kubelet": {"cpuCFSQuota": False}}
GROWTHS = 3
SIX_BUSY_LOOPS = "for n in 1 2 3 4 5 6; do while :; do :; done & done; wait"
NEIGHBOURS = {
    "Burstable": pods.pod("busy", {"cpu": "1400m"}, script=SIX_BUSY_LOOPS),
    "Guaranteed": pods.pod("busy", limits={"cpu": "1400m", "memory": "32Mi"}, script=SIX_BUSY_LOOPS),
}
REQUEST = {"resources": {"requests": {"cpu": "200m"}}}


@contextlib.contextmanager
def busy(lab, qos):
    """It requests all but 400m of the node's 1800m."""
    lab.create(NEIGHBOURS[qos])
    yield
    lab.delete("busy")


def grow(lab):
    """From a pod's creation to its binding. It lacks memory, as a new CPU would relieve the node."""
    present = lab.pods()
    asked = (pod["spec"]["containers"][0]["resources"].get("requests", {}) for pod in present.values())
    free = to_bytes(lab.node()["status"]["allocatable"]["memory"]) - sum(
        to_bytes(each.get("memory", "0")) for each in asked
    )
    name = f"pod-{secrets.token_hex(3)}"
    with TimedRecorder(lab.api, PODS) as seen:
        began = time.monotonic()
        lab.create(pods.pod(name, {"memory": str(free + 64 * MIB)}), wait=False)

        def bound():
            return seen.first(lambda pod: pod["metadata"]["name"] == name and pod["spec"].get("nodeName"))

        seconds = lab.wait_for("the binding", bound, timeout=200) - began
    lab.wait_for("the resize to end", lambda: is_idle(lab), timeout=200)
    print(f"{name}: {seconds:.1f} s", file=sys.stderr, flush=True)
    return seconds


def replace_daemon(lab, chart):
    began, old = time.monotonic(), chart.pod()["metadata"]["name"]
    lab.api.delete(f"/api/v1/namespaces/{NAMESPACE}/pods/{old}")
    chart.wait_serving()
    return time.monotonic() - began


def figures(lab, chart):
    """The growths beside each class of pods, and one replacement of the daemon's pod beside the last."""
    chart.wait_serving()
    chart.pod("autoscaler")
    lab.api.patch(NODE, {"metadata": {"annotations": {"hotplug.internal/max-memory": "10Gi"}}})
    lab.wait_for("the autoscaler", lambda: "autoscaler" in lab.annotations())
    grow(lab)  # the first one also waits for the Lease, and connects to the hypervisor
    with busy(lab, "Burstable"):
        found = {"Burstable": [grow(lab) for _ in range(GROWTHS)]}
    with busy(lab, "Guaranteed"):
        found["Guaranteed"] = [grow(lab) for _ in range(GROWTHS)]
        found["replacement"] = [replace_daemon(lab, chart)]
    print(found, file=sys.stderr, flush=True)
    return found


def compare(lab, chart, autoscaler_image):
    autoscaler = autoscaler_values(chart, autoscaler_image) | {"shrinkAfter": "1h"}
    with libvirt_for_pods(lab):
        chart.install(autoscaler=autoscaler)
        default = figures(lab, chart)
        chart.upgrade(autoscaler=autoscaler | REQUEST, **REQUEST)
        baseline = figures(lab, chart)

    def pair(label, key):
        return Series(label, default[key], "s"), Series("each pod requests 200m", baseline[key], "s")

    return [
        *(times_at_most(2, *pair(f"A growth beside busy {qos} pods", qos)) for qos in NEIGHBOURS),
        Row(*pair("Replacing the daemon's pod beside busy Guaranteed pods", "replacement")),
    ]


def measure(lab):
    with tempfile.TemporaryDirectory() as scratch:
        folders = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(prefix=name, dir=scratch)))
        chart = Chart(lab, build_image("daemon", folders), Path(scratch))
        autoscaler_image = build_autoscaler_image(folders)
        chart.clear()
        try:
            return compare(lab, chart, autoscaler_image)
        finally:
            chart.clear()
