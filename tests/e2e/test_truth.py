"""A size that keeps moving, and faults that must neither stop hotplug nor go unreported."""

import json
import time
from itertools import pairwise

from tests.e2e import expected, pods
from tests.e2e.api import PODS, condition
from tests.e2e.lab import to_bytes
from tests.e2e.machine import MIB

PENDING, LOST = "HotPlugPending", "HotUnplugDetected"


def wait_reason(lab, reason):
    lab.wait_equal(PENDING, lambda: lab.condition(PENDING).get("reason"), reason)
    return lab.condition(PENDING)["message"]


def test_a_creeping_balloon_is_followed_and_a_restless_device_is_damped(lab):
    lab.create(pods.BURSTABLE)
    lab.settings({"balloon_settle": "1h"})
    lab.start_daemon()
    for taken in range(32, 257, 32):  # it never rests for balloon_settle
        lab.balloon(taken)
        most = lab.boot_memory - (taken - 64) * MIB
        lab.wait_for("the Node to follow", lambda most=most: to_bytes(lab.capacity("memory")) <= most)
    assert lab.condition(LOST)["status"] == "False"
    lab.stop_daemon()
    lab.balloon(0)
    lab.settings({})
    lab.virtio_mem(256)
    lab.start_daemon()
    lab.wait_size(2)
    lab.wait_open()

    with lab.record_node() as recorder:
        began, lines = time.monotonic(), len(lab.journal(lines=9999).splitlines())
        for second in range(60):
            lab.nodelab("virtio-mem", 256 if second % 2 else 130)
            time.sleep(max(0, began + second + 1 - time.monotonic()))  # the device's own pace
        assert lab.condition(PENDING)["reason"] == "Settling"
        assert to_bytes(lab.capacity("memory")) < lab.boot_memory + 256 * MIB
        moves, logged = 8 + (time.monotonic() - began) / 5, len(lab.journal(lines=9999).splitlines()) - lines
    flips = sum(a != b for a, b in pairwise(condition(node, LOST)["status"] for node in recorder.versions))
    print(f"{len(recorder.versions)} versions of the Node, {flips} flips, {logged} log lines")
    assert (len(recorder.versions) <= 5 * moves, flips <= moves, logged <= 8 * moves) == (True, True, True)
    expected.wait_resized(lab, 2)
    wait_reason(lab, "UpToDate")


def test_a_full_run_hides_no_unplug_and_stops_no_correction(lab):
    lab.create(pods.BURSTABLE)
    lab.start_daemon()
    second = lab.hotplug("run", check=False)
    assert (second.returncode, f"PID {lab.sh('systemctl show -P MainPID hotplug')}" in second.stderr) == (
        1,
        True,
    )

    # All of /run would stop the runtime too, which could then correct nothing for anyone.
    lab.stop_daemon()
    lab.sh("mount -t tmpfs -o size=4k full /run/hotplug && head -c 4096 /dev/zero >/run/hotplug/filler")
    try:
        lab.start_daemon()
        lab.add_memory(512)
        lab.wait_size(2)
        expected.wait_container(lab)
        lab.set_cpu(1, online=False)
        lab.wait_condition(LOST, "True")
        assert "No space left" in wait_reason(lab, "RunDirectoryUnwritable")
        lab.sh("rm /run/hotplug/filler && mount -o remount,size=1m /run/hotplug")
        wait_reason(lab, "UpToDate")
    finally:
        lab.sh("systemctl stop hotplug; umount /run/hotplug")


def test_an_infeasible_resize_is_named_and_the_guarded_restart_cures_it(lab):
    lab.create(pods.pod("web", {"cpu": "100m"}))
    lab.start_daemon()
    lab.add_cpu()
    lab.wait_size(3)
    lab.wait_open()
    container = {"name": "main", "resources": {"requests": {"cpu": "2500m"}}}
    lab.nodelab(
        "kubectl",
        "patch",
        "pod",
        "web",
        "--subresource=resize",
        "-p",
        json.dumps({"spec": {"containers": [container]}}),
    )
    assert "default/web" in wait_reason(lab, "PodResizeInfeasible")

    running = lab.container_ids()
    lab.hotplug("run --once --restart-kubelet")
    lab.wait_equal(
        "the resize",
        lambda: lab.api.get(f"{PODS}/web")["status"]["containerStatuses"][0]["allocatedResources"],
        {"cpu": "2500m"},
    )
    wait_reason(lab, "UpToDate")
    assert lab.container_ids() == running
