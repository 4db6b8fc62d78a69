"""Upgrades from the released commit, whose own code writes the stored data here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from hotplug.sim import Pod
from tests.integration.rig import WEB

RELEASED = "c80d12a"
STATE = "hotplug.internal/state"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs a command of that release on a simulated node."""
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASED, "hotplug", "cri"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASED}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def run(rig, words):
        command = [sys.executable, "-m", "hotplug", *words.split(), "--sysroot", rig.node.sysroot]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "takes_requests" not in rig.api.annotations[STATE]

    return run


@pytest.fixture
def held(build, released):
    rig = build(policy="older", pods=(WEB, Pod("small", requests={"memory": "64Mi"})))
    rig.machine.plug_cpus(2)
    rig.blocks = rig.machine.plug_memory("2Gi")
    rig.machine.set_swap("3Gi")
    released(rig, "run --once")
    rig.node.kubelet.step()
    assert rig.node.differences() == []
    return rig


@pytest.mark.parametrize("lost", ["nothing", "annotations"])
def test_a_hold_is_taken_over_with_no_change_and_can_be_widened(held, lost):
    assert held.json("plan")["changes"] == []
    if lost == "annotations":  # then only the files in /run tell its figures from the kubelet's
        for name in ("state", "stale", "target"):
            held.api.annotate(f"hotplug.internal/{name}", None)
    held.start()
    held.wait_for(lambda: "takes_requests" in held.api.annotations.get(STATE, ""))
    held.node.kubelet.step()
    held.api.set_policy("current")
    held.machine.plug_memory("1Gi")
    held.node.wait_converged()  # which needs the record of the scores that the release wrote
    assert held.capacities("cpu") == ["2", "4"]
    assert "capacity/cpu=2" in held.api.annotations["hotplug.internal/stale"]
    assert not held.conditions_ever_true()


@pytest.mark.parametrize("ending", ["finish", "abort"])
def test_a_prepared_shrink_can_be_ended_from_a_laptop(held, released, ending):
    released(held, "shrink prepare --cpus 2 --memory 2Gi --offline")
    held.start()
    held.wait_for(lambda: "takes_requests" in held.api.annotations[STATE])
    assert held.json("status")["shrink"]["offline"] == {"cpus": "2-3", "blocks": "16-31"}
    if ending == "finish":
        held.machine.unplug_cpus([2, 3])
        held.machine.unplug_memory(held.blocks)
    held.from_laptop(f"shrink {ending}")
    held.node.wait_converged()
    assert held.capacities("cpu") == ["2", "4", "2", *["4"] * (ending == "abort")]
    assert "shrink" not in json.loads(held.api.annotations[STATE])
    assert not held.conditions_ever_true()


def test_a_daemon_that_takes_no_requests_is_to_be_upgraded_and_its_loss_can_then_be_accepted(held, released):
    held.machine.unplug_cpus(1)
    released(held, "run --once")
    for command in ("shrink prepare --cpus 2", "accept"):
        assert "Upgrade it" in held.from_laptop(command, code=1).stderr
    held.start()
    held.wait_for(lambda: "takes_requests" in held.api.annotations[STATE])
    assert "CPU 3" in held.from_laptop("accept").stdout
    held.wait_for(lambda: held.condition("HotUnplugDetected")["status"] == "False")
