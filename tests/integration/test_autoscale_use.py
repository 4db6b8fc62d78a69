"""Growth on memory in use, with the real daemon's watch, on a simulated node that offers 1.48 GiB."""

import json
from contextlib import ExitStack

import pytest

from hotplug.sim import Pod
from tests.integration.resizing import GIB, MIB, Through
from tests.integration.test_autoscale import Scaled, metric, usage


@pytest.fixture
def scaled(build):
    with ExitStack() as stack:
        made = Scaled(build(settings={"memory_zone": "online_movable"}), stack).start()
        made.rig.pods.add(Pod("hungry"))
        yield made


def wait_room(scaled, amount):
    scaled.rig.wait_for(lambda: int(scaled.rig.kubepods("memory.max")) > amount, 30)


def test_a_node_grows_as_a_pod_with_no_requests_fills_it_and_the_memory_goes_back(scaled):
    pods = scaled.rig.pods
    scaled.autoscaler(shrink_after=0.5)
    for used in (1400 * MIB, 1900 * MIB, 2600 * MIB):
        pods.set_memory_use("hungry", used)
        wait_room(scaled, used / 0.75)
    assert "1.37 GiB of 1.48 GiB is in use" in scaled.told("sim", "GrowingForMemoryUse")[0]
    pods.set_memory_use("hungry", 0)
    scaled.wait_idle((2, 2 * GIB))
    scaled.assert_true_and_open()
    assert scaled.record["watch"] == {"window": 0.5}


def test_it_waits_for_no_fence_cordon_or_limit(scaled):
    rig = scaled.rig
    scaled.autoscaler(max_per_hour=1)
    rig.node.kubelet.watch.pause()  # so that the first raise stays behind its fence
    rig.pods.add(Pod("first", requests={"cpu": "2200m"}))
    rig.wait_for(lambda: rig.api.node["spec"].get("taints"), 30)
    rig.cordon(True)
    rig.pods.set_memory_use("hungry", 1400 * MIB)
    wait_room(scaled, 2 * GIB)
    assert rig.api.node["spec"]["taints"]
    rig.node.kubelet.watch.resume()
    rig.wait_for(lambda: scaled.status.get("phase") == "Succeeded", 30)
    rig.pods.set_memory_use("hungry", 1900 * MIB)
    wait_room(scaled, 2700 * MIB)


def test_rising_use_cancels_a_shrink(scaled, logged):
    rig, sizes = scaled.rig, []
    assert scaled.call(memory=4 * GIB).error is None
    rig.api.annotate("hotplug.internal/min-memory", "2Gi")

    def read(real, vm):
        if rig.state().get("shrink") and not rig.pods.get("hungry").memory_use:  # the last look
            rig.pods.set_memory_use("hungry", 1200 * MIB)
            rig.wait_for(lambda: any(line["event"] == "cancelling the shrink" for line in logged))
        return real(vm)

    def resize(real, vm, change, **options):
        sizes.append(change.size.memory_bytes)
        real(vm, change, **options)

    autoscaler = scaled.autoscaler(
        driver=Through(scaled.hypervisor, read=read, resize=resize), shrink_after=0.2
    )
    rig.wait_for(lambda: metric(autoscaler, "resizes_total", direction="shrink", result="cancelled"), 30)
    assert 2 * GIB not in sizes
    assert not rig.node.kubelet.evicted


def test_the_machines_own_processes_count_too(scaled):
    scaled.autoscaler()
    scaled.rig.node.cgroups.set_system_use(1500 * MIB)
    wait_room(scaled, 1800 * MIB)


def test_at_its_maximum_a_node_says_so_once(scaled):
    rig = scaled.rig
    rig.api.annotate("hotplug.internal/max-memory", "2Gi")
    autoscaler = scaled.autoscaler()
    for used in (1150 * MIB, 1400 * MIB):
        rig.pods.set_memory_use("hungry", used)
        rig.wait_for(lambda used=used: usage(rig).get("used") == used)
    (told,) = scaled.told("sim", "CannotGrowForMemoryUse")
    assert told.endswith(
        "is in use, and the node cannot grow: it is limited by max-memory. "
        "If use keeps rising, the kubelet will evict pods."
    )
    assert metric(autoscaler, "node_cannot_grow", node="sim", cause="limited by max-memory") == 1
    rig.pods.set_memory_use("hungry", 0)
    rig.wait_for(lambda: "cannot_grow" not in scaled.record)


def test_the_daemon_reports_use_only_where_it_is_asked_to(build):
    rig = build()
    rig.pods.set_memory_use("web", "1200Mi", inactive_file="200Mi", active_file="100Mi")
    rig.start()
    assert not usage(rig)
    rig.api.annotate("hotplug.internal/autoscaler", json.dumps({"version": 1, "watch": {"window": 0.2}}))
    first = rig.wait_for(lambda: usage(rig))
    assert [first[name] // MIB for name in ("used", "cache", "peak")] == [1000, 100, 1000]
    rig.pods.set_memory_use("web", "100Mi")
    rig.wait_for(lambda: usage(rig)["peak"] == 100 * MIB)
    rig.node.cgroups.set_stall(5)
    rig.wait_for(lambda: usage(rig).get("stalled"))
    rig.api.annotate("hotplug.internal/autoscaler", json.dumps({"version": 1}))
    rig.wait_for(lambda: not usage(rig))


def test_a_size_that_was_misread_in_the_middle_of_a_plug_does_not_stop_growth(scaled):
    rig = scaled.rig
    rig.stop()
    state = rig.state()
    rig.api.annotate(
        "hotplug.internal/state", json.dumps(state | {"overhead": state["overhead"] + 128 * MIB})
    )
    rig.start()
    scaled.autoscaler()
    rig.pods.set_memory_use("hungry", 1400 * MIB)
    wait_room(scaled, 2 * GIB)
