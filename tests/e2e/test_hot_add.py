"""The main path: hotplug, installed from a wheel and run by its unit, beside a real kubelet."""

import re
import time

import pytest

from tests.e2e import expected, oracle, pods
from tests.e2e.lab import to_bytes
from tests.e2e.machine import GIB


def grow(lab, mib=2048):
    return lab.add_cpu(), lab.add_memory(mib)


def shrink(lab, cpu, dimm):
    lab.set_cpu(cpu, online=False)
    lab.remove_memory(dimm)


@pytest.mark.smoke
def test_pending_pod_runs_after_a_hot_add(lab):
    lab.create(pods.BURSTABLE, pods.BIG, wait=False)
    lab.start_daemon()
    lab.wait_ready("burstable")
    lab.wait_unschedulable("big")
    grow(lab)
    lab.wait_ready("big")
    oracle.assert_matches_kubelet(lab)


@pytest.mark.core
def test_hot_add_disturbs_nothing_and_gives_what_a_new_kubelet_would(lab):
    lab.create(*pods.EVERY_CLASS)
    lab.create(pods.BIG, wait=False)
    lab.start_daemon()
    lab.wait_unschedulable("big")
    kubelet, running = lab.kubelet_pid(), lab.container_ids()
    assert len(running) == 5

    with lab.record_node() as node:
        grow(lab)
        lab.wait_size(3)
        grown = time.monotonic()
        lab.wait_ready("big")
        # It started with the kubelet's stale values: a score of 3, and no swap.
        expected.wait_container(lab, "big/main", 2 * GIB)
        expected.wait_resized(lab, 3)
        oracle.wait_converged(lab)
        lab.wait_for("a minute under the hold", lambda: time.monotonic() - grown > 60)

        assert node.capacity("cpu") == ["2", "3"]
        assert node.allocatable("cpu") == ["1800m", "2800m"]
        sizes = [to_bytes(size) for size in node.capacity("memory")]
        assert sizes == sorted(sizes)
        assert (sizes[0], sizes[-1]) == (lab.boot_memory, lab.boot_memory + 2 * GIB)
        assert node.condition("Ready") == ["True"]
        assert node.condition("HotUnplugDetected") == ["False"]

    assert lab.kubelet_pid() == kubelet
    assert running.items() < lab.container_ids().items()
    assert {container["cpus"] for container in lab.show()["containers"].values()} == {"0-2"}
    assert lab.events("NodeResized")
    assert not lab.events("FailedNodeResize")
    assert lab.sh("systemctl show -P NRestarts hotplug") == "0"
    oracle.assert_matches_kubelet(lab, converged=True)


def flatten(record):
    """A record as {(kind, container or resource, field): value}."""
    flat = {("node", *key): value for key, value in node_figures(record)}
    kubepods = {**record["kubepods"], "cpuset.cpus": record["kubepods"]["cpus"]}
    flat |= {
        ("cgroup", "", name): str(kubepods[name]) for name in ("memory.max", "cpu.weight", "cpuset.cpus")
    }
    for name, values in record["containers"].items():
        (score,) = values["oom"]
        flat["container", f"default/{name}", "oom_score_adj"] = str(score)
        flat["container", f"default/{name}", "memory.swap.max"] = values["swap"]
    return flat


def node_figures(record):
    for section in ("capacity", "allocatable"):
        for resource, value in record[section].items():
            yield (section, resource), value


def as_enforced(change):
    """A planned change, keyed as in `flatten`, with limits rounded as the kernel rounds them."""
    kind, field, pair = change["kind"], change["field"], (str(change["current"]), str(change["desired"]))
    if kind == "node":
        return (kind, *re.split("[ ./]", field, maxsplit=1)), pair
    if field.startswith("memory."):
        pair = tuple(str(int(value) // expected.PAGE * expected.PAGE) for value in pair)
    return (kind, change["name"] if kind == "container" else "", field), pair


def test_plan_lists_exactly_what_the_daemon_then_does(lab):
    lab.create(*pods.EVERY_CLASS)
    grow(lab)
    before = flatten(oracle.record(lab))

    changes = list(map(as_enforced, lab.plan()["changes"]))
    fences = [pair for key, pair in changes if key == ("node", "fence")]
    assert fences == [("none", "taint"), ("taint", "none")]
    planned = {key: pair for key, pair in changes if key != ("node", "fence")}
    assert lab.hotplug("plan --exit-code", check=False).returncode == 3
    assert flatten(oracle.record(lab)) == before
    assert (lab.annotations(), lab.condition("HotPlugPending")) == ({}, {})

    lab.start_daemon()
    expected.wait_resized(lab, 3)
    oracle.wait_converged(lab)
    after = flatten(oracle.record(lab))
    assert planned == {key: (before[key], after[key]) for key in after if after[key] != before[key]}
    assert {kind for kind, *_ in planned} == {"node", "cgroup", "container"}


def test_values_that_somebody_else_set_are_left_alone(lab):
    lab.create(pods.BURSTABLE, pods.pod("tuned", {"memory": "256Mi"}))
    group, swap = lab.show()["containers"]["tuned/main"]["cgroup"], 1 << 26
    lab.sh(f"systemctl set-property --runtime {group.rpartition('/')[2]} MemorySwapMax={swap}")
    lab.sh(f"for pid in $(cat {group}/cgroup.procs); do echo 100 >/proc/$pid/oom_score_adj; done")
    lab.wait_equal("the chosen values", lambda: expected.values(lab, "tuned/main"), ({100}, swap))
    lab.start_daemon()

    grow(lab, 1024)
    expected.wait_resized(lab, 3)
    oracle.wait_converged(lab)

    assert expected.values(lab, "tuned/main") == ({100}, swap)
    skipped = [each["reason"] for each in lab.plan()["skipped"] if each["name"] == "default/tuned/main"]
    assert [reason.split()[0] for reason in skipped] == ["oom_score_adj", "memory.swap.max"]


def test_up_then_down_then_up_again(lab):
    lab.create(pods.BURSTABLE)
    lab.start_daemon()
    added = grow(lab, 1024)
    expected.wait_resized(lab, 3)

    shrink(lab, *added)
    expected.wait_resized(lab, 2, unplugged=True)
    lab.wait_for(
        "both losses", lambda: re.search("CPU.*[GM]iB", lab.condition("HotUnplugDetected")["message"])
    )
    lab.wait_for("the event", lambda: lab.events("HotUnplugDetected"))
    assert "target" not in lab.annotations()

    added = grow(lab, 1024)
    expected.wait_resized(lab, 3)

    shrink(lab, *added)
    expected.wait_resized(lab, 2, unplugged=True)
    lab.hotplug("accept")
    expected.wait_resized(lab, 2)


@pytest.mark.core
def test_down_then_up(lab):
    added = grow(lab, 1024)
    lab.restart_kubelet()
    lab.create(pods.BURSTABLE)
    lab.start_daemon()
    expected.wait_resized(lab, 3)

    with lab.record_node() as node:
        shrink(lab, *added)
        expected.wait_resized(lab, 2, unplugged=True)
        lab.wait_status_writes(2)
        grow(lab, 1024)
        expected.wait_resized(lab, 3)
        assert node.capacity("cpu") == ["3", "2", "3"]
    assert "target" not in lab.annotations()


def test_growth_after_kubelet_restarts_with_and_without_the_daemon_and_by_virtio_mem(lab):
    lab.create(pods.BURSTABLE)
    lab.start_daemon()
    with lab.record_node() as node:
        grow(lab, 512)
        expected.wait_resized(lab, 3)
        lab.restart_kubelet()
        lab.wait_for("the old kubelet's hold to go", lambda: "target" not in lab.annotations())
        grow(lab, 512)
        expected.wait_resized(lab, 4)
        lab.wait_open()

        lab.stop_daemon()
        lab.restart_kubelet()
        grow(lab, 512)
        lab.start_daemon()
        expected.wait_resized(lab, 5)

        lab.virtio_mem(512)
        expected.wait_resized(lab, 5)
        lab.virtio_mem(450)  # within one block, so the kernel sends no event
        expected.wait_resized(lab, 5)
        assert node.capacity("cpu") == ["2", "3", "4", "5"]
        assert node.condition("HotUnplugDetected") == ["False"]
    oracle.assert_matches_kubelet(lab)


def test_stopped_runtime_is_reported_and_caught_up_with(lab):
    lab.create(pods.BURSTABLE)
    lab.start_daemon()
    stale = expected.values(lab, "burstable/main")
    lab.sh("systemctl stop containerd")
    grow(lab)

    lab.wait_size(3)
    assert lab.wait_condition("HotPlugPending", "True")["reason"] == "RuntimeUnavailable"
    assert "containerd" in lab.wait_for("the event", lambda: lab.events("FailedNodeResize"))[0]["message"]
    assert expected.values(lab, "burstable/main") == stale

    lab.sh("systemctl start containerd")
    expected.wait_resized(lab, 3)


@pytest.mark.lab(policy=False)
def test_without_the_policy_the_node_never_flaps_and_containers_still_follow(lab):
    lab.create(pods.BURSTABLE)
    lab.start_daemon()
    with lab.record_node() as node:
        grow(lab)
        expected.wait_kubepods(lab)
        expected.wait_container(lab)
        pending = lab.wait_condition("HotPlugPending", "True")
        assert pending["reason"] == "NoHoldPolicy"
        assert "hotplug install --cluster" in pending["message"]
        oracle.wait_converged(lab)
        assert (node.capacity("cpu"), len(node.capacity("memory"))) == (["2"], 1)

        lab.grant_fence_rights()
        lab.apply_policy()
        expected.wait_resized(lab, 3)
        assert node.capacity("cpu") == ["2", "3"]
