"""status, wait, online, metrics, and the daemon as a process."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import urllib.request

import pytest

from hotplug.planning.snapshot import Intent
from hotplug.reconcile.timers import SettleTimers
from tests.integration.rig import hotplug, kubelet


def test_status_shows_the_sizes_and_pending_changes(build):
    rig = build(max_cpus=8)
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    rig.machine.plug_cpus(1)
    status = rig.json("status")
    assert [status[size]["cpus"] for size in ("stale", "advertised", "actual")] == [2, 3, 4]
    assert status["held"]
    assert status["room_to_grow"]["cpus"] == 4
    assert "capacity.cpu" in {change["field"] for change in status["changes"]}
    assert "held by the policy" in rig.run("status").stdout


def test_status_keeps_the_daemons_last_errors(rig):
    rig.start()
    rig.node.systemd.fail()
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: any("kubepods" in error["message"] for error in rig.json("status")["errors"]))


def test_status_from_a_laptop(rig):
    rig.start()
    rig.machine.plug_cpus(1)
    rig.node.wait_converged()
    assert json.loads(rig.from_laptop("status -o json").stdout)["actual"]["cpus"] == 3
    fleet = hotplug("status", "--all-nodes", env={"KUBECONFIG": str(rig.node.admin_kubeconfig)})
    version = hotplug("--version").stdout.split()[1]
    assert fleet.stdout.splitlines()[1].split()[-4:-2] == ["held", version]


def test_wait_returns_at_the_nominal_size_and_not_before(rig):
    rig.start()
    rig.run("wait --cpus 2 --memory 2Gi")
    rig.machine.plug_memory("1536Mi")
    assert "timed out" in rig.run("wait --memory 4Gi --timeout 300ms", code=3).stderr
    plug = threading.Thread(target=lambda: (rig.machine.plug_memory("512Mi"), rig.machine.plug_cpus(1)))
    plug.start()
    rig.from_laptop("wait --cpus 3 --memory 4Gi")
    assert (rig.capacity("cpu"), rig.capacity("memory")) == ("3", "4050756Ki")
    plug.join()


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"policy": "absent"}, "NoHoldPolicy"),
        ({"auto_online": False}, "hotplug online"),
        ({"kubelet": kubelet(cpu_manager_policy="static")}, "static CPU manager"),
    ],
)
def test_wait_fails_with_the_cause_when_blocked(build, description, cause):
    rig = build(**description)
    rig.start()
    rig.machine.plug_cpus(1)
    assert cause in rig.run("wait --cpus 3 --timeout 1h", code=1).stderr


def test_wait_knows_a_cap_a_pause_and_a_missing_daemon(rig):
    assert "not reporting" in rig.run("wait --cpus 3 --timeout 100ms", code=1).stderr
    rig.write("etc/hotplug/cap.yaml", "cpus: 2\n")
    rig.run("run --once")
    assert "cap file" in rig.run("wait --cpus 3 --timeout 1h", code=1).stderr
    rig.api.annotate("hotplug.internal/paused", "true")
    assert "paused" in rig.run("wait --cpus 3 --timeout 1h", code=1).stderr


def test_offline_arrivals_are_reported_until_brought_up(build):
    rig = build(cpus=3, auto_online=False)
    rig.machine.offline_cpus([2])
    rig.start()
    rig.machine.plug_cpus(1)
    rig.machine.plug_memory("256Mi")
    rig.wait_for(lambda: "CPU 3 and memory blocks 16-17" in rig.condition()["message"])
    assert rig.json("status")["offline_arrivals"] == {"cpus": "3", "blocks": "16-17"}
    rig.run("online")
    rig.wait_for(lambda: rig.kubepods("cpuset.cpus") == "0-1,3")
    rig.wait_reason("UpToDate")


def test_onlining_takes_only_what_was_seen_arriving_and_only_once(build):
    rig = build(auto_online=False, settings={"online_cpus": True, "online_memory": True})
    rig.machine.plug_cpus(1)
    rig.start()
    rig.machine.plug_cpus(1)
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: rig.kubepods("cpuset.cpus") == "0-1,3" and rig.capacity("memory") == "4050756Ki")
    rig.machine.offline_cpus([3])
    rig.wait_reason("ResourcesLost", "HotUnplugDetected")
    rig.node.wait_converged()
    assert rig.json("online")["changes"] == []


def test_arrivals_can_be_left_offline(build):
    rig = build(auto_online=False)
    rig.run("run --once")
    rig.machine.plug_cpus(1)
    assert "CPU 2" in rig.run("online --leave-offline").stdout
    assert rig.condition()["status"] == "False"
    assert rig.json("online")["changes"] == []


def test_metrics_and_health(rig):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    rig.start(metrics_address=address)
    rig.machine.plug_cpus(1)

    def get(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{address}{path}") as response:
            return response.read().decode().splitlines()

    expected = {
        "hotplug_resizes_total 1.0",
        "hotplug_resize_duration_seconds_count 1.0",
        'hotplug_cpus{size="actual"} 3.0',
        'hotplug_cpus{size="stale"} 2.0',
        'hotplug_cpus{size="target"} 3.0',
        'hotplug_cpus{size="accepted"} 3.0',
        "hotplug_pending_containers 0.0",
    }
    rig.node.wait_converged()
    rig.wait_for(lambda: expected <= set(get("/metrics")))
    assert get("/healthz") == ["ok"]


def test_daemon_process_notifies_waits_once_for_a_kubelet_and_leaves_its_hold(rig, tmp_path):
    rig.node.kubelet.stop()
    log = tmp_path / "log"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, log.open("w") as stderr:
        systemd.bind(f"\0hotplug-test-{os.getpid()}")
        systemd.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@hotplug-test-{os.getpid()}"}
        command = [sys.executable, "-m", "hotplug", "run", "--sysroot", rig.node.sysroot]
        with subprocess.Popen(command, env=environment, stderr=stderr) as daemon:
            try:
                assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
                rig.wait_for(lambda: "hotplug demo" in log.read_text())
                rig.node.kubelet.start()
                rig.machine.plug_cpus(1)
                rig.node.wait_converged(30)
            finally:
                daemon.send_signal(signal.SIGTERM)
    assert daemon.returncode == 0
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert sum("no kubelet" in line.get("error", "") for line in lines) == 1
    rig.node.kubelet.step()
    assert rig.capacity("cpu") == "3"


def test_status_shows_what_it_can_while_the_api_server_is_away(rig):
    rig.run("run --once")
    rig.api.stop()
    rig.machine.plug_cpus(1)
    status = rig.json("status", code=1)
    assert (status["actual"]["cpus"], status["advertised"]["cpus"]) == (3, 2)


def test_wait_tells_one_block_from_the_next_on_a_large_machine(build):
    rig = build(memory="32Gi")
    rig.run("run --once")
    rig.run("wait --memory 32Gi")
    rig.run("wait --memory 32896Mi --timeout 10ms", code=3)


def test_wrong_node_name_is_named(rig):
    assert '"other", give --node-name' in rig.run("plan --node-name other", code=1).stderr


def test_policy_that_goes_for_a_moment_starts_the_wait_for_a_restart_anew(build):
    rig, now = build(settings={"restart_kubelet": True}), 0
    wiring = rig.wiring()
    machine, _ = wiring.daemon_reconcilers(SettleTimers(wiring.settings, clock=lambda: now))
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    machine.run(Intent())
    now = 3600
    rig.api.set_policy("absent")
    rig.node.kubelet.step()
    wiring.cluster().fetch_node()
    wiring.cluster().pods.refresh()
    assert "stood still" in machine.preview(Intent()).plan.problems[0].message
    now += 31
    assert machine.preview(Intent()).plan.restart.start
