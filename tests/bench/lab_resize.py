"""On the real node: what growing it does to running pods, by hotplug and by a restart of the kubelet."""

import contextlib
import math
import time

from tests.bench.lab_clock import TimedRecorder
from tests.bench.product import mebibytes
from tests.bench.results import Row, Series
from tests.e2e import expected, pods
from tests.e2e.api import PODS, condition
from tests.e2e.machine import MIB

ROUNDS = 4
STEP_MIB = 256
REQUESTS = {"web": 512 * MIB, "worker": 256 * MIB}
WEB = pods.pod(
    "web",
    containers=[
        pods.container(
            requests={"memory": str(REQUESTS["web"])},
            script="busybox httpd -f -p 8080",
            readinessProbe={"tcpSocket": {"host": "127.0.0.1", "port": 8080}, "timeoutSeconds": 5},
        )
    ],
)
WORKER = pods.pod("worker", {"memory": str(REQUESTS["worker"])})


class Trials:
    """Each trial adds memory, and gives the seconds that `web` was NotReady and the containers left stale."""

    def __init__(self, lab, pod_watch):
        self._lab, self._pods = lab, pod_watch
        self._plugged = 0

    def by_hotplug(self):
        began = self._grow()
        self._lab.wait_size(2)
        self._lab.wait_open()
        with contextlib.suppress(AssertionError):  # what is still stale then is counted
            self._lab.wait_for("the containers", lambda: not self._count_stale(), timeout=10)
        return self._unready_since(began), self._count_stale()

    def by_restart(self):
        lab = self._lab
        lab.stop_daemon()
        began = self._grow()
        lab.sh("systemctl restart kubelet")
        lab.wait_size(2)
        with contextlib.suppress(AssertionError):  # it reports on its pods well after the Node
            lab.wait_for("a pod to turn NotReady", lambda: self._unready_since(began), timeout=15)
        lab.wait_ready(*REQUESTS)
        harm = self._unready_since(began), self._count_stale()
        lab.start_daemon()
        lab.wait_for("the containers", lambda: not self._count_stale())
        return harm

    def _grow(self):
        began = time.monotonic()
        self._plugged += STEP_MIB
        self._lab.virtio_mem(self._plugged)
        self._lab.wait_equal("the memory", self._lab.mem_total, self._lab.boot_memory + self._plugged * MIB)
        return began

    def _count_stale(self):
        kernel = self._lab.show()
        return sum(
            (set(found["oom"]), int(found["swap"]))
            != expected.burstable(request, kernel["memory"], kernel["swap"])
            for name, request in REQUESTS.items()
            for found in [kernel["containers"][f"{name}/main"]]
        )

    def _unready_since(self, began):
        down, since = 0, math.inf
        for when, pod in self._pods.versions:
            if when > began and pod["metadata"]["name"] == "web":
                down += max(0, when - since)
                since = math.inf if condition(pod, "Ready").get("status") == "True" else when
        return down + max(0, time.monotonic() - since)


def measure(lab, rounds=ROUNDS):
    lab.create(WEB, WORKER)
    lab.start_daemon()
    restarts, ours = [], []
    with TimedRecorder(lab.api, PODS) as pod_watch:
        trials = Trials(lab, pod_watch)
        for _ in range(rounds):
            restarts.append(trials.by_restart())
            ours.append(trials.by_hotplug())
    status = lab.sh("cat /proc/$(systemctl show -P MainPID hotplug)/status")

    def row(column, label, unit):
        pair = ((label, ours), ("kubelet restart", restarts))
        return Row(*(Series(name, [trial[column] for trial in found], unit) for name, found in pair))

    return [
        row(0, "A pod with a readiness probe is NotReady for", "s"),
        row(1, f"Containers left stale, of {len(REQUESTS)}", ""),
        Row(Series("Peak resident memory on the real node", [mebibytes(status, "VmHWM")], "MiB")),
    ]
