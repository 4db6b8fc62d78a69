"""What a machine that keeps moving costs, through the whole daemon. A tick is 20 ms here."""

import time
from contextlib import ExitStack
from itertools import pairwise

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from hotplug.cli.logs import LogOnce
from hotplug.sim import Pod
from tests.integration.rig import Rig

TICK, MI = 0.02, 1 << 20
CONTAINERS = 12
FLOCK = (Pod("web", requests={"memory": "128Mi"}, replicas=CONTAINERS),)


def metric(daemon, name, **labels):
    return daemon.metrics.registry.get_sample_value(f"hotplug_{name}", labels)


def move(machine, kind, level):
    if kind == "virtio-mem":
        machine.shift_memory(-level * 256 * MI - machine.memory.shift)
    elif kind == "balloon":
        machine.set_balloon(level * 256 * MI)
    elif kind == "swap":
        machine.set_swap(level * 256 * MI)
    else:
        (machine.offline_cpus if level % 2 else machine.online_cpus)([1])


@settings(
    max_examples=4, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@example([("virtio-mem", 1), ("virtio-mem", 0)])
@given(
    st.lists(
        st.tuples(st.sampled_from(["virtio-mem", "balloon", "swap", "cpu"]), st.integers(0, 3)), min_size=3
    )
)
def test_writes_updates_log_lines_and_flips_are_bounded_under_any_pattern(pattern):
    with capture_logs(processors=[LogOnce()]) as logged, ExitStack() as stack:
        rig, updates = (
            Rig(
                stack,
                memory="4Gi",
                pods=FLOCK,
                settings={"balloon_settle": "600ms", "pending_after": "300ms"},
            ),
            [],
        )
        rig.start()
        rig.node.on_write(lambda write: write.kind == "cri" and updates.append(write))
        writes, lines, began = rig.api.stored_writes["hotplug"], len(logged), time.monotonic()
        for step in range(120):
            move(rig.machine, *pattern[step % len(pattern)])
            time.sleep(TICK)  # the pattern's own pace; the bounds go by the time that it really took
        with rig.node.lock:
            ticks = (time.monotonic() - began) / TICK
            moves, rounds = 8 + ticks / 5, 4 + ticks / 20
            assert rig.api.stored_writes["hotplug"] - writes <= 5 * moves
            assert len(updates) <= CONTAINERS * rounds
            assert sum(line["log_level"] != "debug" for line in logged[lines:]) <= 8 * moves + 10 * rounds
            for kind in ("HotPlugPending", "HotUnplugDetected"):
                each = (c for version in rig.api.history for c in version.node["status"]["conditions"])
                assert (
                    sum(a != b for a, b in pairwise(c["status"] for c in each if c["type"] == kind)) <= moves
                )


def test_a_restless_device_says_so_and_its_metric_is_never_damped(build):
    rig = build(memory="4Gi", settings={"check_interval": "150ms", "pending_after": "1s"})
    daemon, full = rig.start(), rig.machine.memory.total

    def toggle():
        move(rig.machine, "virtio-mem", not rig.machine.memory.shift)
        rig.wait_for(lambda: metric(daemon, "memory_bytes", size="actual") == rig.machine.memory.total)
        return rig.condition()["reason"] == "Settling" and rig.machine.memory.shift == 0

    rig.wait_for(toggle, 30)
    rig.wait_reason("UpToDate")
    rig.wait_for(lambda: rig.capacity("memory") == f"{full >> 10}Ki")
    rig.node.wait_converged()


def test_a_balloon_that_never_rests_is_followed_down(build):
    rig = build(memory="4Gi", settings={"balloon_settle": "1h"})
    rig.start()
    for step in range(1, 17):
        rig.machine.set_balloon(step * 32 * MI)
        rig.wait_for(lambda: (int(rig.capacity("memory")[:-2]) << 10) - rig.machine.memory.total < 64 * MI)
    assert not rig.conditions_ever_true()


def test_no_pod_is_evicted_for_a_loss_that_damping_still_shows(build):
    pods = (Pod("db", {"memory": "3Gi"}, disruptions_allowed=0),)
    rig = build(memory="4Gi", pods=pods, settings={"on_unplug": "evict", "check_interval": "1s"})
    daemon = rig.start()
    for _ in range(3):
        for change in (rig.machine.unplug_memory, rig.machine.plug_memory):
            change("1Gi")
            rig.wait_for(lambda: metric(daemon, "memory_bytes", size="actual") == rig.machine.memory.total)
    rig.pods.set_budget("db", 1)
    for _ in range(2):
        last = metric(daemon, "last_pass_timestamp_seconds", loop="machine")
        rig.wait_for(lambda last=last: metric(daemon, "last_pass_timestamp_seconds", loop="machine") > last)
    assert (rig.condition("HotUnplugDetected")["status"], rig.pods.evictions) == ("True", [])


def test_a_balloon_that_is_caught_in_mid_move_ends_exact(build):
    rig = build(memory="4Gi", settings={"balloon_settle": "1s"})
    daemon = rig.start()
    for taken in (480, 512, 256, 230):
        rig.machine.set_balloon(taken * MI)
        rig.wait_for(lambda: metric(daemon, "memory_bytes", size="actual") == rig.machine.memory.total)
        if taken in (512, 230):
            rig.node.wait_converged()
