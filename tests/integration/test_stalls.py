"""One sick thing holds up nothing else in the node's loop, and what is said about it is true."""

import fcntl
import json
import os
import signal
import subprocess
import sys

import pytest

from hotplug.cluster.api import ApiError
from hotplug.model.node import Event
from hotplug.sim import Pod

LOST = "HotUnplugDetected"


def errors(daemon, source):
    return daemon.metrics.registry.get_sample_value("hotplug_errors_total", {"source": source})


def is_open_at(rig, cpus):
    return rig.capacity("cpu") == str(cpus) and not rig.node.observed().fence


@pytest.mark.parametrize("trouble", ["429", "hang"])
def test_trouble_with_events_holds_up_no_lift_and_no_loss(rig, trouble):
    rig.start(api_timeout=600.0)
    if trouble == "429":
        rig.api.fail(429, resource="events", retry_after=60)
    else:
        rig.api.hang(resource="events")

    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: is_open_at(rig, 3))
    rig.machine.unplug_cpus(1)
    rig.wait_for(lambda: is_open_at(rig, 2))
    rig.wait_reason("ResourcesLost", LOST)
    assert rig.api.events == []


def test_events_that_failed_are_posted_later_and_in_order(rig):
    daemon = rig.start()
    rig.api.fail(500, resource="events")
    rig.machine.unplug_cpus(1)
    rig.wait_for(lambda: errors(daemon, "events"))
    rig.api.heal()

    rig.wait_for(lambda: [each["reason"] for each in rig.api.events] == ["NodeResized", LOST])
    assert errors(daemon, "machine") == 0


def test_a_429_silences_only_its_own_kind_of_request(rig):
    cluster = rig.wiring().cluster()
    rig.api.fail(429, 1, resource="events", retry_after=60)
    for _ in range(2):
        with pytest.raises(ApiError):
            cluster.post_event(Event("Test", "Test."))

    assert cluster.fetch_node().name == "sim"
    assert sum("events" in url for _, url in rig.api.requests) == 1


def test_a_stalled_reader_of_the_log_holds_up_no_lift_and_no_exit(rig):
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    command = [sys.executable, "-m", "hotplug", "run", "--sysroot", rig.node.sysroot]
    with subprocess.Popen(command, stderr=writing) as daemon:
        try:
            rig.wait_for(lambda: rig.state().get("daemon"), 60)
            rig.machine.plug_cpus(1)
            rig.wait_for(lambda: is_open_at(rig, 3))
            daemon.send_signal(signal.SIGTERM)
            assert daemon.wait(30) == 0
        finally:
            daemon.kill()
            os.close(reading)
            os.close(writing)


def fill_annotations(rig, *, leaving):
    used = sum(len(name) + len(text) for name, text in rig.api.annotations.items())
    rig.api.annotate("a", "x" * ((256 << 10) - used - leaving - 1))


@pytest.mark.parametrize("room", [0, 200])
def test_a_loss_is_reported_on_a_node_with_no_room_for_the_hold(build, room):
    rig = build(cpus=4, settings={"pending_after": "100ms"})
    rig.start()
    fill_annotations(rig, leaving=room)
    rig.machine.unplug_cpus(2)

    assert "CPUs 2-3" in rig.wait_reason("ResourcesLost", LOST)["message"]
    assert "Too long" in rig.wait_reason("Unfinished")["message"]
    rig.wait_for(lambda: rig.events(LOST))
    rig.api.annotate("a", None)
    rig.wait_for(lambda: rig.capacity("cpu") == "2")
    rig.wait_reason("UpToDate")


def test_a_condition_lands_on_a_node_with_no_room_for_the_state(rig):
    rig.start()
    fill_annotations(rig, leaving=0)
    rig.machine.plug_cpus(1, online=False)

    assert "Too long" in rig.wait_reason("OfflineArrivals")["message"]
    rig.api.annotate("a", None)
    rig.wait_for(lambda: "arrived" in rig.state() and "Too long" not in rig.condition()["message"])


def test_a_list_of_pods_that_hangs_holds_up_no_loss(build):
    rig = build(cpus=4, settings={"api_timeout": "1s"})
    rig.run("run --once")
    rig.api.hang(resource="pods")
    rig.machine.unplug_cpus(2)

    assert "timed out" in rig.run("run --once", 1).stderr
    assert (rig.capacity("cpu"), rig.condition(LOST)["status"]) == ("2", "True")


@pytest.mark.parametrize(
    "change",
    [
        {"accepted": {"cpus": "0-16777215", "memory": 1 << 30}},
        {"accepted": {"cpus": "0-1000000", "memory": 1 << 30}},
        {"seen": {"blocks": "0-16777215"}},
        {"fence": {"closed": 1, "opened": 2, "repaid": 3, "failures": -3}},
        {"fence": {"closed": 1, "opened": 1e10, "repaid": 1e10, "failures": 2}},
        {"fence": {"closed": 1, "opened": 2, "repaid": 1e10}},
        {"restart": {"at": 1e300, "size": "", "outcome": "done"}},
        {"shrink": {"to": {"cpus": 1}, "deadline": 1e300}},
    ],
    ids=str,
)
@pytest.mark.parametrize("copy", ["sound", "as bad"])
def test_a_state_that_cannot_be_true_is_mended(rig, change, copy):
    rig.run("run --once")
    state = rig.state() | change
    rig.api.annotate("hotplug.internal/state", json.dumps(state))
    if copy == "as bad":
        record = json.loads(rig.node.tree.read("run/hotplug/node.json"))
        record["value"]["state"] = state
        rig.write("run/hotplug/node.json", json.dumps(record))
    rig.machine.plug_cpus(1)

    rig.run("status", None)
    rig.run("run --once")
    assert (is_open_at(rig, 3), rig.conditions_ever_true()) == (True, set())
    assert not any(rig.state().get(name) == value for name, value in change.items())


def test_a_failing_runtime_is_no_error_of_the_machine_and_its_end_is_announced(build, logged):
    rig = build(pods=(Pod("web", requests={"memory": "32Mi"}, replicas=34),))
    daemon = rig.start()
    rig.node.runtime.fail()
    rig.machine.plug_memory("2Gi")
    rig.wait_reason("ContainerUpdateFailed")
    rig.wait_for(lambda: errors(daemon, "containers") > 100)
    rig.node.runtime.heal()
    rig.wait_for(lambda: rig.events("HotPlugUpToDate"))

    assert errors(daemon, "machine") == 0
    assert "has cleared" in rig.events("HotPlugUpToDate")[0]
    assert "HotPlugUpToDate" in [line["event"] for line in logged]
    assert sum(line["log_level"] == "warning" for line in logged) <= 5


def test_memory_that_comes_back_bit_by_bit_is_no_new_unplug(rig, logged):
    rig.machine.plug_memory("2Gi")
    rig.start()
    rig.machine.unplug_memory("2Gi")
    rig.wait_for(lambda: "Lost 2 GiB" in rig.condition(LOST)["message"])
    rig.machine.plug_memory("1Gi")
    rig.wait_for(lambda: "Lost 1 GiB" in rig.condition(LOST)["message"])
    rig.machine.plug_memory("1Gi")

    rig.wait_for(lambda: rig.events("HotUnplugCleared"))
    assert "Lost 2 GiB" in rig.events(LOST)[-1]
    assert "HotUnplugCleared" in [line["event"] for line in logged]


def test_a_further_loss_and_its_acceptance_are_announced(build, logged):
    rig = build(cpus=4)
    rig.start()
    for count in (1, 2):
        rig.machine.unplug_cpus(1)
        rig.wait_for(lambda count=count: len(rig.events(LOST)) == count)
    rig.run("accept")

    assert "CPUs 2-3" in rig.wait_for(lambda: rig.events("HotUnplugAccepted"))[0]
    assert "HotUnplugAccepted" in [line["event"] for line in logged]
    assert not rig.events("HotUnplugCleared")
