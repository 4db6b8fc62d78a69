"""Correcting a container must never kill it, or take its device. The figures are a real node's."""

from pathlib import Path

import pytest

from hotplug.sim import Container, Pod, RuntimeSettings
from tests.integration.rig import kubelet

MIB = 1 << 20
MAIN, TWIN = "default/web/main", "default/twin/main"
OLD_SCORE, NEW_SCORE = 732, 871
OLD_SWAP, NEW_SWAP = 576315392, 277946368
PAIR = tuple(Pod(name, requests={"memory": "512Mi"}, limits={"memory": "1Gi"}) for name in ("web", "twin"))
GPU = Pod("web", containers=(Container("main", {"memory": "512Mi"}, env={"NVIDIA_VISIBLE_DEVICES": "all"}),))


def values(container):
    return container.score(), container.read("memory.swap.max")


@pytest.mark.parametrize("swap_peak", [True, False], ids=["with a peak", "with none"])
@pytest.mark.parametrize("in_use", [400 * MIB, 0], ids=["in swap", "back out of swap"])
def test_a_container_that_has_swapped_keeps_its_limit_and_its_twin_does_not(build, swap_peak, in_use):
    rig = build(pods=PAIR, swap_peak=swap_peak)
    container = rig.pods.container(MAIN)
    container.use_swap(400 * MIB)
    container.use_swap(in_use)
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    container.use_swap(400 * MIB)
    assert not container.oom_killed
    assert values(container) == (NEW_SCORE, OLD_SWAP)
    assert values(rig.pods.container(TWIN)) == (NEW_SCORE, NEW_SWAP)
    assert rig.condition()["reason"] == "UpToDate"
    rig.run("plan --exit-code")


def test_the_simulated_kernel_kills_a_container_that_is_over_its_swap_limit(rig):
    container = rig.pods.container(MAIN)
    container.use_swap(400 * MIB)
    container.update({"memory.swap.max": str(NEW_SWAP)})
    assert (container.oom_killed, container.running) == (True, False)


def test_the_simulated_kernel_kills_it_after_a_direct_write_too(rig):
    container = rig.pods.container(MAIN)
    container.use_swap(400 * MIB)
    Path(rig.node.tree.locate(f"sys/fs/cgroup/{container.cgroup}/memory.swap.max")).write_text(str(NEW_SWAP))
    rig.wait_for(lambda: container.oom_killed)


def test_a_container_that_begins_to_swap_while_it_waits_its_turn_keeps_its_limit(build):
    rig = build(pods=PAIR)
    second = rig.pods.container(TWIN)
    rig.node.on_write(lambda write: write.kind == "cri" and second.use_swap(400 * MIB))
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert not second.oom_killed
    assert (values(second), rig.condition()["reason"]) == ((NEW_SCORE, OLD_SWAP), "UpToDate")


@pytest.mark.parametrize("begins", ["before", "while it waits its turn"])
def test_a_container_in_swap_gets_a_higher_limit_without_losing_its_swap_for_a_moment(build, begins):
    rig = build(pods=PAIR)
    container = rig.pods.container(TWIN)
    if begins == "before":
        container.use_swap(400 * MIB)
    rig.node.on_write(lambda write: write.kind == "cri" and container.use_swap(400 * MIB))
    rig.machine.set_swap("8Gi")
    rig.run("run --once")
    assert not container.oom_killed
    assert container.read("memory.swap.max") == rig.pods.container(MAIN).read("memory.swap.max") > OLD_SWAP
    assert [update.container for update in rig.node.runtime.updates] == [MAIN]


def test_a_kept_limit_shows_in_a_metric_and_one_event_until_its_container_restarts(rig):
    def kept():
        labels = {"file": "memory.swap.max"}
        return daemon.metrics.registry.get_sample_value("hotplug_kept_limits", labels)

    rig.pods.container(MAIN).use_swap(400 * MIB)
    for _ in range(2):  # nor does a new daemon announce it again
        rig.stop()
        daemon = rig.start()
        rig.machine.plug_memory("1Gi")
        rig.node.wait_converged()
        rig.wait_for(lambda: kept() == 1 and rig.events("ContainerLimitKept"))
    rig.node.kubelet.restart_container(MAIN)
    rig.wait_for(lambda: kept() == 0 and values(rig.pods.container(MAIN)) == (NEW_SCORE, NEW_SWAP))
    (message,) = rig.events("ContainerLimitKept")
    assert MAIN in message
    assert not rig.conditions_ever_true() - {"Fenced", "RaiseDeferred"}


def test_memory_high_stays_above_what_a_container_has_used(build):
    rig = build(kubelet=kubelet(memory_qos=True), pods=(Pod("web", requests={"memory": "512Mi"}),))
    container = rig.pods.container(MAIN)
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    raised = container.read("memory.high")
    container.use_memory(2000 * MIB)
    rig.machine.unplug_memory("2Gi")
    rig.run("run --once")
    assert (container.read("memory.high"), values(container)) == (raised, (OLD_SCORE, OLD_SWAP))


@pytest.mark.parametrize("oci", ["runc", "crun"])
def test_a_container_with_a_granted_device_is_corrected_through_its_files(build, oci):
    rig = build(pods=(GPU,), runtime=RuntimeSettings(oci=oci))
    container = rig.pods.container(MAIN)
    rig.start()
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: values(container) == (NEW_SCORE, NEW_SWAP))
    rig.node.systemd.daemon_reload()
    rig.wait_for(lambda: values(container) == (NEW_SCORE, NEW_SWAP))
    rig.machine.set_swap("8Gi")  # under crun, the scope above must rise too
    rig.node.wait_converged()
    rig.wait_for(
        lambda: int(rig.node.tree.read(f"sys/fs/cgroup/{container.scope}/memory.swap.max")) > OLD_SWAP
    )
    assert container.has_granted_device
    assert not rig.node.runtime.updates


def test_with_no_swap_no_container_is_sent_an_update(build):
    rig = build(kubelet=kubelet(swap_behavior="NoSwap"))
    container = rig.pods.container(MAIN)
    container.grant_device()
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert (container.score(), container.has_granted_device) == (NEW_SCORE, True)


@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_a_reload_of_systemd_leaves_a_swapping_container_the_limit_that_it_has_grown_into(build, driver):
    rig = build(kubelet=kubelet(cgroup_driver=driver))
    container = rig.pods.container(MAIN)
    container.use_swap(400 * MIB)
    rig.machine.set_swap("8Gi")
    rig.run("run --once")
    container.use_swap(1500 * MIB)
    rig.node.systemd.daemon_reload()
    assert (container.oom_killed, rig.node.runtime.updates) == (False, [])
