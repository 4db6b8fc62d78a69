"""Pods with no requests that really use memory, on the real node."""

import secrets
import time
from dataclasses import dataclass

from tests.e2e import pods
from tests.e2e.api import PODS, condition
from tests.e2e.machine import GIB
from tests.e2e.test_resize import is_idle

# The image's shell cannot keep a pace, so the pod runs the guest's own Python.
_FILL = """
import mmap, sys, time
total, rate, name = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
began, chunks = time.monotonic(), []
while len(chunks) * 16 < total:
    chunks.append(mmap.mmap(-1, 16 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE))
    time.sleep(max(0, began + len(chunks) * 16 / rate - time.monotonic()))
with open(f"/run/{name}", "w") as file:
    file.write(str(total / (time.monotonic() - began)))
time.sleep(999999)
"""
_KUBELET_LOOKS = 11
"""Its eviction manager looks every 10 s."""


@dataclass(frozen=True)
class Outcome:
    death: str = ""
    rate: float = 0
    """In MiB a second, as the pod itself has timed it."""
    size: int = 0
    """The machine's memory at the end."""


def filler(name, mib, rate, limits=None):
    command = ["chroot", "/host", "python3", "-IS", "-c", _FILL, str(mib), str(rate), name]
    mounts = [{"name": "host", "mountPath": "/host"}]
    container = pods.container(limits=limits, volumeMounts=mounts) | {"command": command}
    volumes = [{"name": "host", "hostPath": {"path": "/"}}]
    return pods.pod(name, containers=[container], volumes=volumes, restartPolicy="Never")


def death_of(pod):
    status = pod["status"]
    ended = (each["state"].get("terminated", {}) for each in status.get("containerStatuses", ()))
    harm = condition(pod, "DisruptionTarget").get("reason")
    return status.get("reason") or harm or next((each["reason"] for each in ended if each), "")


def fill(lab, mib, rate, limits=None):
    """Runs a pod from nothing to so many MiB, lets the kubelet look at it once more, and deletes it."""
    name = f"filler-{secrets.token_hex(3)}"
    lab.create(filler(name, mib, rate, limits), wait=False)

    def dies_within(seconds):
        deadline = time.monotonic() + seconds
        while not (death := death_of(lab.pod(name))) and time.monotonic() < deadline:
            time.sleep(0.5)
        return death

    lab.wait_for("the pod to start", lambda: lab.pod(name)["status"]["phase"] != "Pending", timeout=400)
    reached, death, deadline = "", dies_within(mib / rate - 2), time.monotonic() + 300
    # Asking the guest costs it time, so that begins only when the pod can be full.
    while not (death or (reached := lab.sh(f"cat /run/{name}", check=False))):
        assert time.monotonic() < deadline, "the pod has neither filled nor died"
        death = dies_within(2)
    outcome = Outcome(death or dies_within(_KUBELET_LOOKS), float(reached or 0), lab.qemu_size()[1])
    lab.api.delete(f"{PODS}/{name}")
    return outcome


def read_once(lab, gib):
    """A pod reads a file that is larger than the node, which leaves it full of inactive page cache."""
    script = f"truncate -s {gib}G /large && dd if=/large of=/dev/null bs=1M && sleep {_KUBELET_LOOKS}"
    lab.create(pods.pod("reader", script=script, restartPolicy="Never"), wait=False)
    lab.wait_for("the reader", lambda: lab.pod("reader")["status"]["phase"] in ("Succeeded", "Failed"), 400)
    assert lab.pod("reader")["status"]["phase"] == "Succeeded"
    lab.api.delete(f"{PODS}/reader")


def wait_given_back(lab):
    def state():
        return lab.qemu_size()[1], is_idle(lab)

    lab.wait_equal("the memory to go back", state, (2 * GIB, True), 400)
