"""`hotplug repair-state` on a simulated node whose kubelet checks its checkpoints."""

import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from hotplug.cli import cli
from hotplug.model.errors import HotplugError
from hotplug.sim import Description, KubeletSettings, SimNode
from tests.unit import kubelet_start

CPU_STATE, MEMORY_STATE = "var/lib/kubelet/cpu_manager_state", "var/lib/kubelet/memory_manager_state"


@pytest.fixture
def node():
    kubelet = KubeletSettings(
        status_period=0,
        cpu_manager_policy="static",
        memory_manager_policy="Static",
        eviction_hard={"memory.available": "100Mi"},
    )
    with SimNode(Description(cpus=4, kubelet=kubelet)) as node:
        yield node


def repair(node, *words):
    return CliRunner().invoke(cli, ["repair-state", *words, "--sysroot", str(node.sysroot)])


def files(node):
    found = (node.sysroot / CPU_STATE).parent.glob("*manager_state*")
    return {path.name: (path.read_bytes(), path.stat().st_ino) for path in found}


def test_resize_while_off_is_cured_with_no_api_server_and_no_runtime(node):
    for part in (node.kubelet, node.api, node.runtime):
        part.stop()
    node.machine.plug_cpus(1)
    node.machine.shift_memory(3 << 20)
    with pytest.raises(HotplugError, match="doesn't match"):
        node.kubelet.start()
    state = node.sysroot / CPU_STATE
    state.chmod(0o640)
    old = state.read_bytes()

    result = repair(node)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "shared CPUs 0-3 → 0-4" in result.stdout
    backup = state.with_name("cpu_manager_state.before-repair")
    assert backup.read_bytes() == old
    assert {path.stat().st_mode & 0o777 for path in (state, backup)} == {0o640}

    repaired = files(node)
    assert "Nothing to repair" in repair(node).stdout
    assert files(node) == repaired
    node.kubelet.start()
    assert node.kubelet.process


def test_running_kubelet_allows_only_a_dry_run(node):
    node.machine.plug_cpus(1)
    before, refused = files(node), repair(node)
    assert refused.exit_code == 1
    assert "the kubelet is running" in refused.stderr
    assert "Would rewrite cpu_manager_state." in repair(node, "--dry-run").stdout
    assert repair(node, "--if-stopped").exit_code == 0
    assert files(node) == before


def test_only_the_pod_whose_cpu_is_gone_is_dropped_and_it_is_named(node):
    node.kubelet.stop()
    entries = {"u1": {"main": "1"}, "u2": {"db": "2-3"}}
    state = {"policyName": "static", "defaultCpuSet": "0", "entries": entries}
    (node.sysroot / CPU_STATE).write_bytes(kubelet_start.store(state))
    (node.sysroot / "var/log/pods/shop_orders_u2").mkdir(parents=True)
    node.machine.unplug_cpus(1)
    assert json.loads(repair(node, "--dry-run", "-o", "json").stdout)["files"][0]["dropped"] == [
        {"name": "shop/orders/db", "uid": "u2", "reason": "CPU 3 is gone"}
    ]
    assert "shop/orders/db loses its assignment: CPU 3 is gone" in repair(node).stdout
    after = kubelet_start.restore((node.sysroot / CPU_STATE).read_bytes())
    assert (after["defaultCpuSet"], after["entries"]) == ("0,2", {"u1": {"main": "1"}})


def test_corrupt_file_is_left_alone_and_the_other_repaired(node):
    node.kubelet.stop()
    node.machine.plug_cpus(1)
    (node.sysroot / MEMORY_STATE).write_text('{"policyName":"Sta')
    result = repair(node)
    assert result.exit_code == 1
    assert "memory_manager_state: corrupt" in result.stderr
    assert (node.sysroot / MEMORY_STATE).read_text() == '{"policyName":"Sta'
    assert json.loads((node.sysroot / CPU_STATE).read_text())["defaultCpuSet"] == "0-4"


def test_timeout_ends_a_repair_that_is_stuck(node):
    node.kubelet.stop()
    stuck = node.sysroot / "usr/lib/systemd/system/kubelet.service"
    stuck.unlink()
    os.mkfifo(stuck)
    command = [
        sys.executable,
        "-m",
        "hotplug",
        "repair-state",
        "--timeout=100ms",
        f"--sysroot={node.sysroot}",
    ]
    assert subprocess.run(command, timeout=60).returncode == -signal.SIGALRM
