"""A shrink evicts last, and only for one that will happen."""

import json
import os
import pty
import subprocess
import sys

import pytest

from hotplug.cluster.budgets import shared_budgets
from hotplug.model import pod as model
from hotplug.sim import Pod
from tests.integration.test_damping import metric

EVICT = "shrink prepare --cpus 2 --evict"


def worker(name, **fields):
    return Pod(name, {"cpu": "1"}, **{"owner": "ReplicaSet"} | fields)


@pytest.mark.parametrize("flags", ["--timeout 200ms", "--dry-run"])
def test_one_protected_pod_spares_those_before_it(build, flags):
    rig = build(
        cpus=4, pods=(worker("a"), worker("b", priority=1, disruptions_allowed=0), worker("c", priority=2))
    )
    assert "budget forbids evicting default/b" in rig.run(f"{EVICT} {flags}", code=1).stderr
    assert (rig.pods.evictions, rig.capacities("cpu")) == ([], ["4"])


def test_a_budget_that_opens_in_time_lets_the_shrink_go_on(build):
    rig = build(
        cpus=4, pods=(worker("a"), worker("b", priority=1, disruptions_allowed=0), worker("c", priority=2))
    )
    rig.api.node_handlers.append(
        lambda _: "Waiting" in str(rig.state()) and "b" in rig.pods and rig.pods.set_budget("b", 1)
    )
    assert rig.json(EVICT)["evicted"] == ["default/a", "default/b"]


def test_no_pod_is_evicted_for_cpus_that_the_guest_cannot_give_up(build):
    rig = build(cpus=4, pods=(worker("web", replicas=3),))
    for cpu in (1, 2, 3):
        rig.node.tree.remove(f"sys/devices/system/cpu/cpu{cpu}/online")
    assert "cannot take CPUs offline below 4" in rig.run(EVICT, code=1).stderr
    assert rig.pods.evictions == []
    assert len(rig.json(f"{EVICT} --ignore-warnings")["evicted"]) == 2


def test_a_budget_that_allows_each_pod_but_not_all_evicts_none(build):
    rig = build(cpus=4, pods=(worker("web", replicas=3, disruptions_allowed=1),))
    rig.start()
    assert "cannot see whether one disruption budget" in rig.run(f"{EVICT} --dry-run").stderr
    assert "default/web allowed 1 eviction" in rig.from_laptop(EVICT, code=1).stderr
    assert rig.pods.evictions == []
    rig.pods.set_budget("web-0", 2)
    assert len(json.loads(rig.from_laptop(f"{EVICT} -o json").stdout)["evicted"]) == 2


@pytest.mark.parametrize(
    ("selector", "covered"),
    [
        (None, None),
        ({}, "abc"),
        ({"matchLabels": {"app": "x"}}, "ab"),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["x", "y"]}]}, "ab"),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["db"]}]}, "bc"),
        ({"matchExpressions": [{"key": "app", "operator": "Exists"}]}, "ab"),
        ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, "bc"),
    ],
)
def test_a_budget_covers_the_pods_that_its_selector_does(rig, selector, covered):
    labels = {"a": {"app": "x", "tier": "db"}, "b": {"app": "x"}, "c": {}}
    pods = [
        model.Pod(name=name, uid=name, qos="", containers=(), labels=labels[name], running=frozenset(name))
        for name in labels
    ]
    rig.api.budgets = lambda _: [{"metadata": {"name": "keep"}, "spec": {"selector": selector}}]
    found = shared_budgets(rig.wiring(kubeconfig=str(rig.node.admin_kubeconfig)).admin_api(), pods)
    assert [each.pods for each in found] == (
        [tuple(f"default/{name}" for name in covered)] if covered else []
    )


def test_a_block_that_will_not_go_is_found_before_any_eviction(build):
    rig = build(pods=())
    blocks = rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    rig.pods.add(Pod("big", {"memory": "3Gi"}))
    rig.machine.refuse_offline([blocks[3]])
    said = rig.run("shrink prepare --memory 2Gi --evict --offline", code=1).stderr
    assert "So the guest refuses the DIMM in slot 0" in said
    assert (rig.pods.evictions, rig.machine.memory.offline, rig.conditions_ever_true()) == ([], set(), set())


def test_only_what_the_pods_do_not_use_goes_offline_before_they_are_evicted(build):
    rig, at_eviction = build(pods=()), []
    blocks = rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    rig.pods.add(Pod("big", {"memory": "3Gi"}, memory_use="2Gi"))
    rig.node.on_write(
        lambda write: write.target.endswith("eviction") and at_eviction.append(rig.machine.memory.total)
    )
    rig.run("shrink prepare --memory 2Gi --evict --offline")
    # 2 GiB in use, the eviction threshold, a tenth more, and 300 MiB reserved need 2.64 GiB of MemTotal.
    assert 2.64 < at_eviction[-1] / (1 << 30) < 2.64 + 0.125
    assert (rig.machine.memory.offline, rig.conditions_ever_true()) == (set(blocks), set())


FRAGILE = (worker("bare", owner=""), worker("cache", empty_dir=True, priority=1), worker("web", priority=2))


def test_pods_that_would_not_come_back_go_last_and_are_marked(build):
    rig = build(cpus=4, pods=FRAGILE)
    result = rig.json(f"{EVICT} --dry-run")
    assert (result["must_go"], result["losses"]) == (
        ["default/web", "default/cache"],
        {"default/cache": "its emptyDir data"},
    )
    assert "which has no controller" in rig.run("shrink prepare --cpus 1 --evict --dry-run").stdout
    said = rig.run(EVICT).stdout
    assert said.index("Evicting default/cache destroys its emptyDir data") < said.index("Evicted default/web")


def test_after_an_unplug_they_go_last_too(build):
    rig = build(cpus=4, pods=FRAGILE, settings={"on_unplug": "evict"})
    rig.machine.unplug_cpus(2)
    rig.run("run --once")
    assert rig.pods.evictions == ["default/web", "default/cache"]


@pytest.mark.parametrize(("answer", "code", "left"), [("n", 1, 3), ("y", 0, 1)])
def test_on_a_terminal_it_asks_first(build, answer, code, left):
    rig = build(cpus=4, pods=FRAGILE)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [sys.executable, "-m", "hotplug", *EVICT.split(), "--sysroot", rig.node.sysroot]
    done = subprocess.run(command, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, len(rig.pod_names()), "all the same?" in done.stderr) == (code, left, True)


def test_each_eviction_and_each_stage_of_a_shrink_leaves_an_event(build):
    rig = build(cpus=4, pods=(Pod("web", {"cpu": "150m"}, replicas=24, owner="ReplicaSet"),))
    rig.start()
    rig.run("shrink prepare --memory 1920Mi")
    rig.run("shrink abort")
    rig.run(EVICT)
    assert "A shrink to 2 CPUs is prepared" in rig.condition()["message"]
    rig.machine.unplug_cpus(2)
    rig.run("shrink finish")
    rig.wait_for(lambda: rig.events("ShrinkFinished"))
    reasons = [each["reason"] for each in rig.api.events if "Shrink" in each["reason"]]
    assert reasons == [
        "ShrinkStarted",
        "ShrinkPrepared",
        "ShrinkUndone",
        "ShrinkStarted",
        *["EvictedForShrink"] * 12,
        "ShrinkPrepared",
        "ShrinkFinished",
    ]
    assert "undone by `hotplug shrink abort`" in rig.events("ShrinkUndone")[0]


def test_accept_warns_and_the_alarm_stays_while_a_restart_would_refuse_a_pod(build):
    rig = build(cpus=4, pods=(worker("web", replicas=2), Pod("late", {"cpu": "1500m"})))
    daemon = rig.start()
    rig.machine.unplug_cpus(1)
    rig.wait_reason("ResourcesLost", "HotUnplugDetected")
    assert "a restarted kubelet would fail" in rig.run("accept").stderr
    rig.wait_reason("PodsDoNotFit")
    assert "pods-do-not-fit" in rig.fleet("--exit-code", code=3).stdout
    assert metric(daemon, "refused_pods") == 1
    rig.pods.delete("late")
    rig.wait_reason("UpToDate")
