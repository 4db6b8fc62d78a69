"""`hotplug devices` as a process, on a simulated node."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml

from hotplug.devices.occupancy import read_occupancy
from hotplug.host.sysroot import Sysroot
from hotplug.sim import Description, Device, KubeletSettings, Pod, SimNode, control
from hotplug.sim.plugins import DIRECTORY, PluginError

HOTPLUG = [sys.executable, "-m", "hotplug"]
SERIAL, STARTUP = "example.com/serial", "example.com/startup"
SERIAL_RULE = {"resource": SERIAL, "udev": {"SUBSYSTEM": "tty"}}
ADAPTER = Device("ttyUSB0", subsystem="tty", links=("serial/by-id/usb-A1",), numa_node=1)
ADAPTER_ID = "serial/by-id/usb-A1"


@pytest.fixture
def node():
    with SimNode(Description(kubelet=KubeletSettings(status_period=0))) as node:
        yield node


@pytest.fixture
def run(node):
    """Starts the plugin, and waits until the kubelet has had its registrations."""
    processes = []

    def start(*, wait=True, **rules):
        node.tree.write("etc/hotplug/devices.yaml", yaml.safe_dump(rules))
        expected = len(node.plugins.registrations) + sum(map(len, rules.values()))
        processes.append(subprocess.Popen([*HOTPLUG, "devices", "run", "--sysroot", node.sysroot]))
        if wait:
            node.wait_for(lambda: len(node.plugins.registrations) == expected, 60)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def hotplug(node, *arguments):
    command = [*HOTPLUG, "devices", *arguments, "--sysroot", node.sysroot]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_a_device_comes_and_goes_and_passes_from_pod_to_pod(node, run):
    node.devices.plug(Device("fuse"))
    plugin = run(devices=[SERIAL_RULE, {"resource": "example.com/fuse", "path": "/dev/fuse", "count": 3}])
    node.wait_for(
        lambda: node.plugins.healthy("example.com/fuse") == {"fuse": [], "fuse#2": [], "fuse#3": []}
    )
    assert list(node.plugins.admit("two", "example.com/fuse", 2).files) == ["/dev/fuse"]

    node.devices.plug(ADAPTER)
    node.wait_for(lambda: node.api.node["status"]["allocatable"].get(SERIAL) == "1")
    assert node.plugins.healthy(SERIAL) == {ADAPTER_ID: [1]}
    for number in range(20):
        given = node.plugins.admit(f"user-{number}", SERIAL)
        assert given.files == {"/dev/ttyUSB0": ("/dev/serial/by-id/usb-A1", "rw")}
        assert given.env == {"DEVICES_EXAMPLE_COM_SERIAL": "/dev/ttyUSB0"}
        node.plugins.release(f"user-{number}")

    node.uevents.lose()
    node.devices.unplug("ttyUSB0")
    node.uevents.disconnect()
    node.wait_for(lambda: node.api.node["status"]["allocatable"][SERIAL] == "0")

    plugin.send_signal(signal.SIGTERM)
    assert plugin.wait(30) == 0
    assert os.listdir(node.tree.locate(DIRECTORY)) == ["kubelet.sock"]


def test_it_waits_for_a_kubelet_and_registers_with_each_new_one(node, run):
    node.devices.plug(ADAPTER)
    node.plugins.stop()
    node.tree.remove(DIRECTORY)
    run(devices=[SERIAL_RULE], wait=False)
    node.wait_for(lambda: list(node.sysroot.glob(f"{DIRECTORY}/hotplug-*")), 60)
    for _ in range(3):
        node.plugins.start()
        node.wait_for(lambda: node.plugins.healthy(SERIAL))

    before = len(node.plugins.registrations)
    (socket,) = node.sysroot.glob(f"{DIRECTORY}/hotplug-*")
    socket.unlink()
    node.wait_for(lambda: len(node.plugins.registrations) > before and node.plugins.healthy(SERIAL))
    assert node.plugins.admit("user", SERIAL).ids == (ADAPTER_ID,)


class Crowd:
    """Pods that start as the kubelet would start them: ask, try again if refused, then run."""

    def __init__(self, node, pool):
        self.node, self.pool, self.most, self.over = node, pool, 0, False

    def add(self, *names):
        self.node.wait_for(lambda: self.node.plugins.healthy(STARTUP))
        for name in names:
            self.node.plugins.admit(name, STARTUP)
            self.pool.submit(self.start, name)

    def start(self, name):
        def allowed():
            try:
                return self.over or self.node.plugins.pre_start(name) is None
            except PluginError:
                return False

        self.node.wait_for(allowed, 100)
        with self.node.lock:
            self.node.pods.add(Pod(name, ready=False), bound=True)
            self.most = max(self.most, len(self.starting()))

    def starting(self):
        return [pod.name for pod in self.node.pods if not pod.ready]

    def wait(self, *, started):
        self.node.wait_for(lambda: len(list(self.node.pods)) >= started, 30)

    def finish(self, total, *, slots):
        for ready in range(total):
            self.wait(started=min(total, ready + slots))
            self.node.pods.set_ready(self.starting()[0])


@pytest.fixture
def crowd(node, run):
    with ThreadPoolExecutor(16) as pool:
        crowd = Crowd(node, pool)
        yield crowd
        crowd.over = True
        node.plugins.stop()


@pytest.mark.parametrize("upset", ["none", "plugin killed", "kubelet restarted", "runtime away"])
def test_six_pods_start_two_at_a_time(node, run, crowd, upset):
    rules = {"slots": [{"resource": STARTUP, "count": 2}]}
    plugin = run(**rules)
    crowd.add(*"abcdef")
    crowd.wait(started=2)
    if upset == "plugin killed":
        plugin.kill()
        plugin.wait()
        node.tree.remove("run/hotplug")
        run(**rules)
    elif upset == "kubelet restarted":
        node.kubelet.restart()
    elif upset == "runtime away":
        node.runtime.fail(3, method="ListContainers")
    node.wait_for(lambda: node.plugins.healthy(STARTUP))
    node.plugins.admit("late", STARTUP)
    with pytest.raises(PluginError):
        node.plugins.pre_start("late", timeout=0.5)
    node.plugins.release("late")

    crowd.finish(6, slots=2)
    assert (crowd.most, crowd.starting()) == (2, [])


@pytest.mark.parametrize("fault", ["fail", "hang"])
def test_a_holder_whose_status_cannot_be_read_keeps_only_its_own_slot(node, run, crowd, fault):
    getattr(node.runtime, fault)(container="default/sick/main", method="ContainerStatus")
    run(slots=[{"resource": STARTUP, "count": 3}])
    crowd.add("sick")
    crowd.wait(started=1)
    crowd.add(*"abc")
    crowd.wait(started=3)
    node.pods.set_ready("sick")
    crowd.wait(started=4)
    assert crowd.most == 3


def test_slots_per_cpu_follow_a_hot_plug_and_a_deleted_pod_frees_one(node, run, crowd):
    run(slots=[{"resource": STARTUP, "per_cpu": 0.5}])
    crowd.add(*"abcd")
    crowd.wait(started=1)
    node.machine.plug_cpus(2)
    crowd.wait(started=2)
    gone = crowd.starting()[0]
    node.pods.delete(gone)
    node.plugins.release(gone)
    crowd.wait(started=2)
    assert crowd.most == 2


def test_a_pod_that_finishes_unseen_frees_its_slot_though_no_finished_pod_is_fetched(node, run):
    def publish(phase):
        pod = {"metadata": {"name": "job", "namespace": "default"}, "spec": {"nodeName": "sim"}}
        with node.lock:
            node.api.pods.put("default/job", pod | {"status": {"phase": phase}})

    publish("Pending")
    run(slots=[{"resource": STARTUP, "count": 1}])
    node.wait_for(lambda: node.plugins.healthy(STARTUP) and node.api.pods.watches)
    for name in ("job", "next"):
        node.plugins.admit(name, STARTUP)
    node.plugins.pre_start("job")
    with pytest.raises(PluginError):
        node.plugins.pre_start("next", timeout=0.5)
    publish("Succeeded")
    node.plugins.pre_start("next")
    lists = [unquote(target) for _, target in node.api.requests if target.startswith("/api/v1/pods")]
    assert {"status.phase!=Succeeded,status.phase!=Failed" in target for target in lists} == {True}


def test_the_deadline_frees_a_slot_even_with_the_api_server_away(node, run, crowd):
    run(slots=[{"resource": STARTUP, "count": 1, "deadline": "1s"}])
    crowd.add("never-ready")
    crowd.wait(started=1)
    node.api.stop()
    node.plugins.admit("next", STARTUP)
    node.plugins.pre_start("next")
    assert crowd.starting() == ["never-ready"]


def test_list_needs_no_kubelet_and_warns_of_an_idle_rule(node):
    node.devices.plug(ADAPTER)
    node.plugins.stop()
    node.kubelet.stop()
    rules = {
        "devices": [SERIAL_RULE, {"resource": "example.com/none", "path": "/dev/none*"}],
        "slots": [{"resource": STARTUP, "per_cpu": 1.5}],
    }
    node.tree.write("etc/hotplug/devices.yaml", yaml.safe_dump(rules))
    table, listing = hotplug(node, "list"), json.loads(hotplug(node, "list", "-o", "json").stdout)
    assert table.returncode == 0
    assert [SERIAL, ADAPTER_ID, "/dev/ttyUSB0", "1", "1"] in map(str.split, table.stdout.splitlines())
    assert "devices[1] (example.com/none) matches nothing" in table.stderr
    assert [[each["id"] for each in rule["matches"]] for rule in listing["devices"]] == [[ADAPTER_ID], []]
    assert listing["slots"] == [{"resource": STARTUP, "slots": 3, "deadline_seconds": 300, "occupancy": None}]


def test_the_sim_command_plugs_devices_that_the_example_rules_match():
    example = Path(__file__).parents[2] / "manifests" / "devices.example.yaml"

    def output(*arguments, check=True):
        command = [*HOTPLUG, *arguments, "--sysroot", node.sysroot]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=check)
        return done.stdout if check else done.stderr

    with SimNode() as node:
        listener = control.serve(node, list)
        output("sim", "plug-device", "ttyUSB", "--count=2", "--subsystem=tty", "--property=ID_VENDOR_ID=0403")
        output("sim", "unplug-device", "/dev/ttyUSB0")
        assert "cannot share a name" in output("sim", "plug-device", "ttyUSB1/x", check=False)
        listing = json.loads(output("devices", "list", "--rules", example, "-o", "json"))
        listener.stop()
    assert [[each["id"] for each in rule["matches"]] for rule in listing["devices"]] == [["ttyUSB1"], [], []]


def test_simulated_pods_queue_for_slots_and_list_shows_who_holds_and_who_waits(node, run):
    plugin = run(slots=[{"resource": STARTUP, "count": 2}])
    node.wait_for(lambda: node.api.node["status"]["allocatable"].get(STARTUP))
    listener = control.serve(node, list)
    add = ["sim", "add-pod", "web", "--replicas=4", f"--resource={STARTUP}", "--never-ready"]
    subprocess.run([*HOTPLUG, *add, "--sysroot", node.sysroot], check=True)
    listener.stop()

    def named(phase):
        return sorted(pod.key for pod in node.pods if pod.phase == phase)

    def occupancy():
        return read_occupancy(Sysroot(node.sysroot), STARTUP)

    node.wait_for(lambda: len(occupancy().waiting) == len(named("Running")) == 2, 30)
    first, queue = named("Running"), occupancy().waiting
    assert f"Starting: {', '.join(first)}\n  Waiting:  {', '.join(queue)}" in hotplug(node, "list").stdout
    assert sorted(queue) == named("Pending")

    node.pods.delete(first[0])
    node.wait_for(lambda: named("Pending") == [queue[1]], 30)
    (slots,) = json.loads(hotplug(node, "list", "-o", "json").stdout)["slots"]
    assert slots["occupancy"] == {"starting": named("Running"), "waiting": [queue[1]], "problem": ""}

    node.runtime.fail(method="ListContainers")
    node.wait_for(lambda: "the container runtime" in occupancy().problem, 30)
    plugin.kill()
    plugin.wait()
    assert occupancy() is None


def test_a_bad_rule_is_refused_before_anything_is_served(node):
    node.tree.write("etc/hotplug/devices.yaml", "devices:\n- path: /dev/fuse\n  resource: fuse")
    done = hotplug(node, "run")
    assert done.returncode == 2
    assert "devices.yaml: line 3: devices[0].resource: " in done.stderr
    assert done.stderr.count("\n") == 1
    assert os.listdir(node.tree.locate(DIRECTORY)) == ["kubelet.sock"]


def test_a_second_plugin_leaves_the_first_alone(node, run):
    run(devices=[{"resource": "example.com/fuse", "path": "/dev/fuse"}])
    done = hotplug(node, "run")
    assert (done.returncode, len(node.plugins.registrations)) == (1, 1)
    assert "already" in done.stderr


def test_no_other_command_loads_the_plugin():
    script = """
import importlib, pkgutil, sys, hotplug.cli, hotplug.daemon
for package in (hotplug.cli, hotplug.daemon):
    for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        if module.name not in ("hotplug.cli.devices", "hotplug.cli.install"):  # which checks the rules
            importlib.import_module(module.name)
print([name for name in sys.modules if name.startswith("hotplug.devices")])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
