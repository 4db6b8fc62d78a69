"""`hotplug resize` from outside the real node: through a real libvirtd, and through QEMU's monitor."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from hotplug.model.vm import NodeIdentity
from tests.contract.drivers import Bench, DriverContract, configured
from tests.e2e import oracle, pods
from tests.e2e.lab import closed_by, to_bytes
from tests.e2e.machine import GIB, LIBVIRT_URI, MIB, ROOT, RUN

UNDER_LIBVIRT = pytest.mark.lab(
    hypervisor="libvirt", cmdline="movable_node memhp_default_state=online_movable"
)
LIBVIRT = f'driver: libvirt, uri: "{LIBVIRT_URI}", only: "k8s-*"'
MONITOR = f"driver: command, command: [{sys.executable}, {ROOT}/manifests/qemu-resizer.example.py, {RUN}/qmp]"
CPU_EVENTS, MEMORY_EVENTS = (f"/sys/firmware/acpi/interrupts/gpe0{number}" for number in (2, 3))


def fields(lab):
    return LIBVIRT if lab.variant.hypervisor == "libvirt" else MONITOR


def access(lab):
    """The flags by which a command on the host reaches the lab's cluster and its hypervisor."""
    (file := RUN / "hypervisors.yaml").write_text(f"hypervisors: [{{name: lab, {fields(lab)}}}]")
    return "--kubeconfig", RUN / "admin.conf", "--hypervisors", file


def resize(lab, words, code=0):
    command = (sys.executable, "-m", "hotplug", "resize", "lab", *words.split())
    done = lab.nodelab("inside", *command, *access(lab), "-o", "json", check=False)
    print(f"$ hotplug resize lab {words}\n{done.stderr}", flush=True)
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


def start(lab):
    lab.start_daemon()
    lab.wait_for("the daemon's verdict", lambda: '"resizable":["cpu","memory"]' in lab.annotations()["state"])


def is_idle(lab):
    """No resize holds the node, and none has left a request."""
    annotations = lab.annotations()
    return "request" not in annotations and '"holder"' not in annotations.get("resize", "")


def saved_size(lab):
    root = ElementTree.fromstring(lab.virsh("dumpxml", "--inactive", "k8s-lab"))
    parts = ("cpu/numa/cell", "devices/memory[@model='dimm']/target/size", "devices/memory/target/requested")
    kib = sum(int(each.get("memory") or each.text) for path in parts for each in root.findall(path))
    return int(root.find("vcpu").get("current")), kib * 1024


def assert_sized(lab, cpus, memory):
    """At once, with no wait. Then hotplug stops, and a new kubelet must give the same figures."""
    node = lab.node()
    assert (closed_by(node), lab.qemu_size()) == (set(), (cpus, memory))
    capacity = node["status"]["capacity"]
    assert (capacity["cpu"], to_bytes(capacity["memory"])) == (str(cpus), lab.mem_total())
    assert is_idle(lab)
    assert not lab.events("HotUnplugDetected")
    statuses = [each for pod in lab.pods().values() for each in pod["status"].get("containerStatuses", ())]
    assert statuses
    assert not any(each["restartCount"] for each in statuses)
    if lab.variant.hypervisor == "libvirt":
        assert saved_size(lab) == (cpus, memory)
    oracle.assert_matches_kubelet(lab)


@UNDER_LIBVIRT
@pytest.mark.core
def test_a_node_grows_refuses_shrinks_and_keeps_its_size(lab):
    lab.create(pods.BURSTABLE)
    lab.create(pods.pod("big", {"cpu": "2200m", "memory": "2300Mi"}), wait=False)
    start(lab)
    assert resize(lab, "")["max"]["cpus"] == 8
    assert resize(lab, "--cpus +2 --memory 3500Mi")["after"] == {"cpus": 4, "memory_bytes": 3584 * MIB}
    assert len(lab.dimms()) == 1, "virtio-mem takes 1 GiB, and a DIMM the rest"
    lab.wait_ready("big")
    assert_sized(lab, 4, 3584 * MIB)

    start(lab)
    assert resize(lab, "--memory 2Gi", code=4)["must_go"] == ["default/big"]
    assert_sized(lab, 4, 3584 * MIB)

    start(lab)
    assert resize(lab, "--memory 2816Mi --evict --force")["evicted"] == ["default/big"]
    assert len(lab.dimms()) == 1
    assert_sized(lab, 4, 2816 * MIB)

    lab.delete("burstable")
    lab.power_cycle()
    lab.create(pods.BURSTABLE)
    start(lab)
    assert_sized(lab, 4, 2816 * MIB)

    start(lab)
    resize(lab, "--cpus 2 --memory -512Mi")
    assert lab.dimms() == []
    assert_sized(lab, 2, 2304 * MIB)
    assert len(lab.events("MachineResized")) == 3
    start(lab)
    resize(lab, "--memory 2Gi")


@UNDER_LIBVIRT
def test_a_cpu_removal_whose_call_times_out_ends_true(lab):
    def timeouts():
        return (RUN / "libvirtd.log").read_text().count("vcpu unplug request timed out")

    lab.create(pods.BURSTABLE)
    start(lab)
    resize(lab, "--cpus 3")
    lab.sh(f"echo mask >{CPU_EVENTS}")  # the guest does not hear the request until this is undone
    before = timeouts()
    with ThreadPoolExecutor() as pool:
        shrink = pool.submit(resize, lab, "--cpus 2")
        try:
            lab.wait_for("libvirt's call to time out", lambda: timeouts() > before or shrink.done())
        finally:
            lab.sh(f"echo unmask >{CPU_EVENTS}")
        assert shrink.result()["after"]["cpus"] == 2
    assert timeouts() > before
    assert lab.virsh("vcpucount", "--live", "--active", "k8s-lab") == "2"
    assert_sized(lab, 2, 2 * GIB)


@UNDER_LIBVIRT
def test_a_dimm_that_leaves_late_finds_the_node_still_lowered(lab):
    lab.create(pods.BURSTABLE)
    start(lab)
    resize(lab, "--memory 3584Mi")
    lab.sh(f"echo mask >{MEMORY_EVENTS}")
    try:
        assert "may yet happen" in resize(lab, "--memory -1536Mi --timeout 20s", code=1)["error"]
        assert len(lab.dimms()) == 1
        assert "has begun to unplug" in lab.hotplug("shrink abort", check=False).stderr
        assert to_bytes(lab.capacity("memory")) < 2 * GIB
    finally:
        lab.sh(f"echo unmask >{MEMORY_EVENTS}")
    lab.wait_equal("the DIMM to leave", lab.dimms, [])
    resize(lab, "--memory -1536Mi --timeout 20s")
    assert_sized(lab, 2, 2 * GIB)


@UNDER_LIBVIRT
def test_a_new_cpu_leaves_the_memory_offline_that_somebody_has_left_so(lab):
    def offline_blocks():
        return lab.sh("cat /sys/devices/system/memory/memory*/state").split().count("offline")

    def request(size):
        lab.virsh("update-memory-device", "k8s-lab", "--live", "--requested-size", size)

    start(lab)
    lab.sh("echo offline >/sys/devices/system/memory/auto_online_blocks")
    try:
        request("256MiB")
        lab.wait_equal("the memory to arrive", offline_blocks, 2)
        assert resize(lab, "--cpus +1")["after"]["cpus"] == 3
        assert (lab.capacity("cpu"), offline_blocks()) == ("3", 2)
    finally:
        request("0")
        lab.sh("echo online_movable >/sys/devices/system/memory/auto_online_blocks")
    lab.wait_equal("the memory to leave", offline_blocks, 0)
    resize(lab, "--cpus 2")


def test_the_example_program_resizes_the_plain_lab(lab):
    lab.sh("echo 1 | tee /sys/devices/system/cpu/cpu?/online")  # those that earlier tests have plugged
    cpus = lab.qemu_size()[0] + 1
    lab.create(pods.BURSTABLE)
    start(lab)
    resize(lab, "--cpus +1 --memory 3Gi")
    assert "must keep at least" in resize(lab, "--cpus -1", code=4)["error"]
    resize(lab, "--memory -512Mi")
    assert_sized(lab, cpus, 2560 * MIB)


def bench_of(lab, **more):
    uuid = lab.node()["status"]["nodeInfo"]["systemUUID"]
    node = NodeIdentity(node="lab", provider_id="", system_uuid=uuid)
    return Bench(connect=configured(fields(lab)), node=node, size=lab.qemu_size, **more)


@UNDER_LIBVIRT
class TestLibvirt(DriverContract):
    @pytest.fixture
    def bench(self, lab):
        yield bench_of(lab, next_start=lambda: saved_size(lab))
        if lab.qemu_size() != (2, 2 * GIB):  # which is quicker than a new boot
            lab.sh("echo 1 | tee /sys/devices/system/cpu/cpu?/online")
            start(lab)
            resize(lab, "--cpus 2 --memory 2Gi")

    def test_a_save_takes_nothing_from_a_plug_that_is_under_way(self, lab, bench, driver):
        (vm,) = driver.find(bench.node)
        lab.virsh("update-memory-device", "k8s-lab", "--live", "--requested-size", "512MiB")
        driver.save(vm, vm.size)
        lab.wait_equal("the whole plug", lab.qemu_size, (2, 2 * GIB + 512 * MIB), 30)


class TestExample(DriverContract):
    @pytest.fixture
    def bench(self, lab):
        return bench_of(lab)
