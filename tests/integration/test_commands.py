"""No command may answer for another machine or another size than the one that was meant."""

import json
import math

import pytest

from hotplug.sim import Pod
from tests.integration.rig import hotplug


def afar(rig, words, code=0):
    return hotplug(*words.split(), "--kubeconfig", rig.node.admin_kubeconfig, code=code)


@pytest.mark.parametrize("command", ["wait", "shrink prepare"])
@pytest.mark.parametrize("size", ["--memory +1Gi", "--memory -1Gi", "--cpus +1", "--cpus -1"])
def test_relative_size_is_refused_where_it_has_no_meaning(command, size, tmp_path):
    result = hotplug(*command.split(), *size.split(), "--sysroot", tmp_path, code=2)
    assert "is a relative size" in result.stderr


def test_node_may_be_an_argument(rig):
    rig.start()
    for command in ("status", "wait --cpus 2", "accept"):
        assert json.loads(afar(rig, f"{command} sim -o json").stdout)["node"] == "sim"
    for command in ("doctor", "online", "shrink abort", "shrink prepare --cpus 1 --dry-run"):
        afar(rig, f"{command} sim")
    assert 'no Node "other"' in afar(rig, "shrink finish other", code=1).stderr
    assert "different Nodes" in afar(rig, "status sim --node-name other", code=2).stderr
    assert "not both" in afar(rig, "status sim -A", code=2).stderr
    assert "NODE is empty" in hotplug("accept", "", "--sysroot", rig.node.sysroot, code=2).stderr


@pytest.mark.parametrize("word", ["dry-run", "dryrun", "what-if"])
def test_dry_run_is_never_taken_for_run(word):
    assert "Did you mean plan?" in hotplug(word, code=2).stderr


def test_capacity_of_another_node_is_never_this_machines(build):
    rig = build(cpus=7, max_cpus=8, memory="3Gi")
    assert "only that machine knows" in afar(rig, "capacity sim", code=1).stderr
    rig.start()
    there, here = rig.json("capacity"), json.loads(rig.from_laptop("capacity -o json").stdout)
    assert here == there | {"numa_nodes": None}
    assert here["cpus"] == 7
    assert '"other", give --node-name' in rig.run("capacity other", code=1).stderr


@pytest.mark.parametrize("command", ["status", "capacity", "plan", "accept", "doctor", "wait --cpus 1"])
def test_named_node_with_no_kubeconfig_asks_for_the_kubeconfig(command, tmp_path):
    nowhere = {"HOME": str(tmp_path), "KUBECONFIG": None}
    said = hotplug(*command.split(), "--node-name", "w3", code=None, env=nowhere).stderr
    assert "with --kubeconfig" in said
    assert "--node-name" not in said


def test_status_with_the_runtime_down_never_says_that_nothing_is_pending(rig):
    daemon = rig.start()
    rig.node.runtime.stop()
    rig.machine.plug_memory("2Gi")
    rig.wait_reason("RuntimeUnavailable")
    assert "RuntimeUnavailable" in [each["reason"] for each in rig.json("status")["problems"]]
    said = rig.run("status").stdout
    assert "No changes pending" not in said
    assert said.count("RuntimeUnavailable") == 1
    rig.wait_for(lambda: math.isnan(daemon.metrics.registry.get_sample_value("hotplug_pending_containers")))
    assert "runtime" in rig.from_laptop("plan", code=1).stderr


def test_status_names_a_problem_that_no_daemon_has_put_on_the_node(rig):
    rig.node.runtime.stop()
    rig.machine.plug_memory("2Gi")
    assert "\nRuntimeUnavailable: Containers may be stale" in rig.run("status").stdout


def test_status_shows_kept_limits_here_and_the_first_few_from_afar(build):
    rig = build(pods=(Pod("web", replicas=7, requests={"memory": "128Mi"}, limits={"memory": "200Mi"}),))
    names = [f"{pod.key}/main" for pod in rig.pods]
    for name in names:
        rig.pods.container(name).use_swap(100 << 20)
    rig.start(verdict_interval=0.1)

    def from_afar():
        return json.loads(rig.from_laptop("status -o json").stdout)

    rig.machine.plug_memory("2Gi")
    there = rig.wait_for(lambda: (found := from_afar())["kept_count"] == 7 and found["well"] and found)
    here = rig.json("status")
    assert ([each["name"] for each in here["kept"]], there["kept"]) == (names, here["kept"][:5])
    assert "default/web-*/main (7): memory.swap.max stays at" in rig.run("status").stdout
    assert "could be OOM-killed\n  and 2 more" in rig.from_laptop("status").stdout
    for name in names:
        rig.node.kubelet.restart_container(name)
    rig.wait_for(lambda: from_afar()["kept_count"] == 0)
