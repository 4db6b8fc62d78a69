"""`hotplug autoscale` beside a simulated node, with that node's real daemon."""

import json
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, closing

import pytest

from hotplug.cluster.api import Api
from hotplug.model.vm import HypervisorError
from hotplug.planning.autoscaling.snapshot import Policy
from hotplug.planning.resizing.options import Options
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.loop import Autoscaler, Timing
from hotplug.resize.hypervisors import Hypervisor
from hotplug.sim import Pod
from tests.e2e.control_plane import free_port
from tests.integration.resizing import GIB, QUICK, Resizer, Through
from tests.integration.rig import hotplug

BIG = Pod("big", requests={"cpu": "2200m", "memory": "2Gi"})
TIMING = Timing(
    batch=0.02,
    tick=0.05,
    duplicate_uuid_wait=1,
    retry_min=0.01,
    retry_max=0.05,
    shutdown=5,
    resize=Options(lease=1, **QUICK),
)


class Scaled(Resizer):
    def __init__(self, rig, stack):
        super().__init__(rig, stack)
        self._stack = stack
        rig.api.annotate("hotplug.internal/max-cpus", "4")
        rig.api.annotate("hotplug.internal/max-memory", "8Gi")

    def autoscaler(self, name="first", *, driver=None, others=(), only=None, api=None, **policy):
        api = api or self.api
        hypervisors = [Hypervisor(name="sim", connect=lambda: driver or self.hypervisor, only=only), *others]
        election = Election(api, namespace="kube-system", identity=name, duration=1)
        autoscaler = Autoscaler(api, hypervisors, election, Policy(**policy), TIMING)
        thread = threading.Thread(target=autoscaler.run)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(autoscaler.stop)
        return autoscaler

    def wait_running(self, name):
        self.rig.wait_for(lambda: self.rig.pods.get(name).phase == "Running", 30)

    @property
    def record(self):
        return json.loads(self.rig.api.annotations.get("hotplug.internal/autoscaler", "{}"))

    def wait_idle(self, size):
        def is_idle():
            status = self.status  # one that was interrupted is picked up
            return status.get("phase") in ("Succeeded", "Failed") and status.get("reason") != "Interrupted"

        self.rig.wait_for(lambda: self.size == size and is_idle(), 30)

    def told(self, name, reason):
        def messages():
            events = (each for each in self.rig.api.events if each["involvedObject"]["name"] == name)
            return [each["message"] for each in events if each["reason"] == reason]

        return self.rig.wait_for(messages, 30)


def metric(autoscaler, name, **labels):
    return autoscaler.metrics.registry.get_sample_value(f"hotplug_autoscaler_{name}", labels)


def usage(rig):
    return json.loads(rig.api.annotations.get("hotplug.internal/usage", "{}"))


@pytest.fixture
def scaled(build):
    with ExitStack() as stack:
        yield Scaled(build(settings={"memory_zone": "online_movable"}), stack).start()


@pytest.fixture
def gate():
    """What a hanging call waits for."""
    event = threading.Event()
    yield event
    event.set()


def test_a_node_grows_for_a_pod_and_gives_the_capacity_back_when_it_has_gone(scaled):
    autoscaler, pods = scaled.autoscaler(shrink_after=0.3), scaled.rig.pods
    pods.add(BIG)
    scaled.wait_running("big")
    # Beside the 512Mi of web, and 300Mi and 5% that the kubelet keeps, 2Gi need 3011Mi of MemTotal.
    scaled.wait_idle((3, 3 * GIB + (128 << 20)))
    assert scaled.told("big", "NodeGrowing") == [
        "Node sim is growing from 2 CPUs and 2 GiB to 3 CPUs and 3.12 GiB for this pod."
    ]
    scaled.rig.wait_for(lambda: metric(autoscaler, "pod_wait_seconds_count") == 1)

    pods.delete("big")
    scaled.wait_idle((2, 2 * GIB))
    scaled.assert_true_and_open()
    assert not pods.evictions
    assert not scaled.rig.events("GrowthIsOneWay")
    scaled.rig.wait_for(lambda: metric(autoscaler, "memory_bytes_total", direction="shrink"))
    for direction in ("grow", "shrink"):
        assert metric(autoscaler, "resizes_total", direction=direction, result="resized") == 1
        assert metric(autoscaler, "memory_bytes_total", direction=direction) == GIB + (128 << 20)


def test_it_sees_the_size_that_a_shrink_by_hand_has_left(scaled):
    assert scaled.call(cpus=4).error is None

    def met_before_the_unplug(resize, *arguments, **more):
        seen = []
        driver = Through(scaled.hypervisor, read=lambda read, vm: seen.append(read(vm)) or seen[-1])
        scaled.autoscaler(driver=driver)
        scaled.rig.wait_for(lambda: seen)
        resize(*arguments, **more)

    driver = Through(scaled.hypervisor, resize=met_before_the_unplug)
    assert scaled.call(cpus=2, driver=driver).error is None
    scaled.rig.pods.add(Pod("wide", requests={"cpu": "2200m"}))
    scaled.wait_running("wide")
    scaled.wait_idle((3, 2 * GIB))


def test_a_guest_that_keeps_new_memory_is_announced_before_it_grows(build):
    with ExitStack() as stack:
        scaled = Scaled(build(), stack).start()
        scaled.autoscaler()
        scaled.rig.pods.add(BIG)
        assert "auto-movable" in scaled.told("sim", "GrowthIsOneWay")[0]


def test_memory_in_use_is_not_given_back(scaled):
    pods = scaled.rig.pods
    autoscaler = scaled.autoscaler(shrink_after=0.1, target_utilization=0)
    pods.add(Pod("hungry", requests={"memory": "64Mi"}))
    pods.add(Pod("large", requests={"memory": "3Gi"}))
    scaled.wait_running("large")
    grown = scaled.size
    pods.set_memory_use("hungry", "3Gi")
    pods.delete("large")

    def declined_or_foreseen():
        foreseen = usage(scaled.rig).get("peak", 0) >= 3 * GIB
        return foreseen or metric(autoscaler, "resizes_total", direction="shrink", result="refused")

    scaled.rig.wait_for(declined_or_foreseen, 30)
    assert scaled.size == grown
    assert not pods.evictions
    assert not scaled.rig.node.kubelet.evicted


def test_a_pod_that_arrives_in_mid_shrink_wins(scaled, logged):
    rig, changes = scaled.rig, []

    def read(real, vm):
        if rig.state().get("shrink") and "late" not in rig.pods:  # the last look before the unplug
            rig.pods.add(Pod("late", requests={"cpu": "2200m"}))
            rig.wait_for(lambda: any(line["event"] == "cancelling the shrink" for line in logged))
        return real(vm)

    def resize(real, vm, change, **options):
        changes.append(change.size.cpus)
        real(vm, change, **options)

    scaled.autoscaler(driver=Through(scaled.hypervisor, read=read, resize=resize), shrink_after=0.1)
    rig.pods.add(Pod("early", requests={"cpu": "2200m"}))
    scaled.wait_running("early")
    rig.pods.delete("early")
    rig.wait_for(lambda: "late" in rig.pods, 30)
    scaled.wait_running("late")
    scaled.wait_idle((3, 2 * GIB))
    assert changes == [3]
    scaled.assert_true_and_open()


def test_a_failure_puts_the_node_in_backoff_and_keeps_the_hypervisors_words_out_of_the_cluster(
    scaled, logged
):
    calls = []

    def resize(*_, **__):
        calls.append(1)
        raise HypervisorError("token hunter2 has expired.")

    scaled.autoscaler(driver=Through(scaled.hypervisor, resize=resize))
    scaled.rig.pods.add(BIG)
    assert "left alone for 1 min" in scaled.told("big", "AutoscaleFailed")[0]
    assert "in backoff after a failed resize" in scaled.told("big", "NoNodeCanGrow")[-1]
    assert len(calls) == 1
    assert "hunter2" in str(logged)
    assert "hunter2" not in json.dumps([scaled.rig.api.events, scaled.rig.api.node])


def test_a_hypervisor_that_is_down_holds_up_no_growth_but_may_hide_a_clone(scaled):
    def refuse():
        raise HypervisorError("connection refused.")

    autoscaler = scaled.autoscaler(others=[Hypervisor(name="down", connect=refuse)], shrink_after=0.01)
    scaled.rig.pods.add(BIG)
    scaled.wait_running("big")
    assert [metric(autoscaler, "hypervisor_usable", hypervisor=name) for name in ("sim", "down")] == [1, 0]
    scaled.rig.pods.delete("big")
    scaled.rig.wait_for(lambda: "ended" in scaled.record and "grown_for" not in scaled.record)
    idle = time.time()
    scaled.rig.wait_for(lambda: metric(autoscaler, "last_pass_timestamp_seconds") > idle + 0.3)
    assert len(scaled.record["recent"]) == 1


def test_a_hypervisor_that_hangs_holds_up_no_other(scaled, gate):
    hanging = Through(scaled.hypervisor, list_machines=lambda *_: gate.wait() and None)
    scaled.autoscaler(others=[Hypervisor(name="hanging", connect=lambda: hanging)])
    scaled.rig.pods.add(BIG)
    scaled.wait_running("big")


@pytest.mark.parametrize("why", ["several machines", "outside its hypervisor's `only`"])
def test_a_machine_in_doubt_is_never_touched(scaled, why):
    twin = [Hypervisor(name="twin", connect=lambda: scaled.hypervisor)]
    scaled.rig.pods.add(BIG)
    scaled.autoscaler(**{"others": twin} if "several" in why else {"only": "k8s-*"})
    assert why in scaled.told("sim", "MachineNotFound")[0]
    scaled.told("big", "NoNodeCanGrow")
    assert scaled.size == (2, 2 * GIB)


class Severable(Api):
    """Once it is cut, its user is as good as killed."""

    cut = False

    def open(self, method, path, **options):
        return super().open(method, "/cut" if self.cut else path, **options)


@pytest.mark.parametrize("done", [False, True], ids=["before the call", "after the call"])
@pytest.mark.parametrize("growing", [True, False], ids=["growing", "shrinking"])
def test_the_standby_carries_on_when_the_leader_dies_in_mid_resize(scaled, gate, growing, done):
    rig = scaled.rig

    def resize(real, vm, change, **options):
        fatal = (change.size.cpus > vm.size.cpus) == growing
        if done or not fatal:
            real(vm, change, **options)
        if fatal:
            api.cut = True
            gate.wait()

    with closing(Severable(str(rig.node.admin_kubeconfig))) as api:
        first = scaled.autoscaler(api=api, driver=Through(scaled.hypervisor, resize=resize), shrink_after=0.2)
        rig.wait_for(lambda: metric(first, "leader"))
        second = scaled.autoscaler("second", shrink_after=0.2)
        rig.pods.add(Pod("big", requests={"cpu": "2200m"}))
        scaled.wait_running("big")
        if not growing:
            rig.pods.delete("big")
        rig.wait_for(lambda: metric(second, "leader") and not metric(first, "leader"), 30)
        scaled.wait_idle((3 if growing else 2, 2 * GIB))
        scaled.assert_true_and_open()
        assert "failures" not in scaled.record
        scaled.assert_let_go()
        gate.set()


def test_it_outlasts_an_outage_of_the_api_server(scaled, logged):
    autoscaler = scaled.autoscaler()
    scaled.rig.wait_for(lambda: scaled.record)
    scaled.rig.api.stop()
    scaled.rig.wait_for(lambda: metric(autoscaler, "leader") == 0)
    scaled.rig.pods.add(BIG)
    scaled.rig.api.start()
    scaled.wait_running("big")


def test_a_dry_run_prints_the_decisions_and_writes_nothing(scaled):
    scaled.rig.pods.add(BIG)
    scaled.rig.pods.add(Pod("huge", requests={"cpu": "9"}))
    scaled.rig.wait_for(lambda: usage(scaled.rig))
    scaled.rig.stop()  # so that every request is the command's
    state = scaled.rig.state() | {"stopped": False}
    scaled.rig.api.annotate("hotplug.internal/state", json.dumps(state))
    scaled.rig.api.requests.clear()
    assert hotplug("autoscale", "--dry-run", *scaled.flags).stdout.splitlines() == [
        "sim would grow from 2 CPUs and 2 GiB to 3 CPUs and 3.12 GiB, for default/big.",
        "  DEMAND           CPUS    MEMORY  DECIDES",
        "  requests            1  1.08 GiB",
        "  minimum             2     2 GiB",
        "  peak memory use     -   456 MiB",
        "  waiting pods        3  3.12 GiB  CPUs and memory",
        "default/huge: No node can grow for this pod: 1 node limited by max-cpus.",
        "1 autoscaled node, 1 resize. Nothing was changed.",
    ]
    report = json.loads(hotplug("autoscale", "--dry-run", "-o", "json", *scaled.flags).stdout)
    [node], [event] = report["nodes"], report["events"]
    assert node["desired_cpus"] == {"amount": 3, "decided_by": "waiting pods", "shrinks_in_seconds": None}
    assert (node["resize"]["action"], node["resize"]["pods"]) == ("grow", ["default/big"])
    assert (event["name"], event["reason"]) == ("default/huge", "NoNodeCanGrow")
    # The daemon's last probe of the policy may still be on its way.
    assert {method for method, url in scaled.rig.api.requests if "dryRun=All" not in url} == {"GET"}
    assert scaled.size == (2, 2 * GIB)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--host-reserve 2GB", "Write 2G or 2Gi"),
        ("--shrink-after soon", "Write it like"),
        ("--target-memory-utilization 0.75", "a whole percentage from 10 to 95"),
        ("-o json", "the format of --dry-run"),
        ("--metrics-address nowhere", "is not an address"),
        ("--hypervisors /nonexistent", "List your hypervisors there"),
    ],
)
def test_bad_input_names_the_cure(words, message):
    assert message in hotplug("autoscale", *words.split(), code=2).stderr


def test_the_command_serves_its_health_and_frees_the_lease_when_it_is_stopped(scaled):
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "hotplug", "autoscale", "--metrics-address", address, *scaled.flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stderr.readline())["event"] == "leading"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{address}/healthz"
            ) as answer:
                assert answer.status == 200
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert "holderIdentity" not in scaled.rig.api.leases.get("kube-system/hotplug-autoscaler").value["spec"]


def test_a_leader_that_is_frozen_at_its_call_takes_nothing_from_what_its_successor_has_grown(scaled, gate):
    rig, reached, woke = scaled.rig, threading.Event(), threading.Event()

    def freeze(real, *arguments, **more):
        api.cut = True
        reached.set()
        gate.wait()
        try:
            real(*arguments, **more)
        finally:
            woke.set()

    with closing(Severable(str(rig.node.admin_kubeconfig))) as api:
        scaled.autoscaler(api=api, driver=Through(scaled.hypervisor, resize=freeze))
        rig.pods.add(Pod("small", requests={"cpu": "2200m"}))
        assert reached.wait(30)
        rig.pods.add(Pod("large", requests={"cpu": "1", "memory": "3Gi"}))
        scaled.autoscaler("second")
        scaled.wait_running("large")
        scaled.wait_running("small")
        grown = scaled.size
        gate.set()
        assert woke.wait(30)
    assert (scaled.size, grown[0]) == (grown, 4)


def test_a_running_growth_grows_further_for_a_pod_that_comes_later(scaled):
    rig = scaled.rig
    rig.node.kubelet.watch.pause()  # so that the first raise stays behind its fence
    autoscaler = scaled.autoscaler()
    rig.pods.add(Pod("first", requests={"cpu": "2200m"}))
    rig.wait_for(lambda: scaled.status.get("phase") == "Waiting", 30)
    rig.pods.add(Pod("second", requests={"cpu": "1"}))
    rig.wait_for(lambda: scaled.size[0] == 4, 30)
    rig.node.kubelet.watch.resume()
    scaled.wait_running("second")
    scaled.wait_idle((4, 2 * GIB))
    assert len(rig.events("MachineResized")) == metric(autoscaler, "resizes_last_hour") == 1
    assert not rig.events("NoNodeCanGrow")


def test_an_object_that_cannot_be_read_is_named_and_stops_nothing(scaled, logged):
    api, absurd = scaled.rig.api, {"capacity": {"memory": "1e102"}, "allocatable": {"memory": "1e102"}}
    annotations = {"hotplug.internal/max-cpus": "4"}
    api.nodes.put(
        "odd", {"kind": "Node", "metadata": {"name": "odd", "annotations": annotations}, "status": absurd}
    )
    api.pods.put(
        "default/odd", {"metadata": {"name": "odd", "namespace": "default"}, "spec": {"priority": "high"}}
    )
    scaled.autoscaler()
    scaled.rig.pods.add(BIG)
    scaled.wait_running("big")
    named = {(line["kind"], line["name"]) for line in logged if line["event"] == "unreadable object"}
    assert named == {("Node", "odd"), ("Pod", "default/odd")}
    assert "1e102" in scaled.told("odd", "UnreadableNode")[0]
