"""No command may answer for another machine or another size than the one that was meant."""

import json

import pytest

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
