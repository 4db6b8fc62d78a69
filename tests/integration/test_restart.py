"""The guarded restart on a simulated node: the real daemon, and its unit's commands as real processes."""

import json
import threading
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from hotplug.cli import cli
from hotplug.cli.run import build_daemon
from hotplug.cli.sysroot import open_sysroot
from hotplug.cli.wiring import Wiring
from hotplug.kubelet.unit import repair_drop_in
from hotplug.model.settings import Duration, Settings
from hotplug.sim import Pod
from tests.integration import operating

WEB = Pod("web", requests={"memory": "512Mi"})
BIG = Pod("big", requests={"cpu": "2200m"})
PATIENCE = 60


def sim(policy="absent", **kubelet):
    return operating.sim(kubelet, policy=policy, pods=(WEB,))


def hotplug(node, *words, **settings):
    environment = {f"HOTPLUG_{name.upper()}": value for name, value in settings.items()}
    return CliRunner().invoke(cli, [*words, "--sysroot", str(node.sysroot)], env=environment)


def wiring(node, **settings):
    return Wiring(open_sysroot(node.sysroot), Settings(metrics_address="", **settings))


@contextmanager
def daemon(node, settle=0.5):
    timings = {"restart_settle": settle, "check_interval": 0.05, "retry_min": 0.05, "retry_max": 0.2}
    with wiring(node, restart_kubelet=True, **{k: Duration(v) for k, v in timings.items()}) as made:
        running = build_daemon(made)
        thread = threading.Thread(target=running.run)
        thread.start()
        try:
            node.wait_for(lambda: node.api.condition("HotPlugPending"))
            yield
        finally:
            running.stop()
            thread.join()


def wait_reason(node, reason):
    node.wait_for(lambda: node.api.condition("HotPlugPending")["reason"] == reason, PATIENCE)
    return node.api.condition("HotPlugPending")["message"]


def wait_ended(node):
    node.wait_for(
        lambda: not (node.sysroot / "run/systemd/transient/hotplug-restart.service").exists(), PATIENCE
    )


def when_stopped(node, act):
    stop = node.systemd.methods["StopUnit"]

    def stop_and_act(call):
        answer = stop(call)
        act()
        return answer

    node.systemd.methods["StopUnit"] = stop_and_act


def test_three_steps_make_one_restart_and_the_interval_outlives_daemon_and_boot():
    with sim() as node:
        with daemon(node):
            with node.lock:
                node.machine.plug_cpus(1)
                node.machine.plug_memory("1Gi")
                node.machine.plug_memory("1Gi")
            node.wait_converged(PATIENCE)
            wait_reason(node, "UpToDate")
        assert node.kubelet.starts == 2
        node.reboot()
        with daemon(node, settle=0.01):
            node.machine.plug_cpus(1)
            wait_reason(node, "KubeletRestartScheduled")
            node.wait_for(lambda: "restart_interval" in node.api.condition("HotPlugPending")["message"])
        assert node.kubelet.starts == 3  # the reboot's


def test_static_manager_is_warned_of_then_repaired_by_hand():
    with sim("current", cpu_manager_policy="static") as node:
        node.machine.plug_cpus(1)
        assert "The next kubelet start will fail" in hotplug(node, "run", "--once").stdout
        drop_in = repair_drop_in("kubelet.service", ["/usr/local/bin/hotplug"])
        node.tree.write(drop_in.path[1:], drop_in.text)
        assert "will fail" not in hotplug(node, "run", "--once").stdout
        plan = json.loads(hotplug(node, "plan", "-o", "json", restart_kubelet="true").stdout)
        assert [change["name"] for change in plan["changes"] if change["kind"] == "kubelet"] == [
            "kubelet.service"
        ]
        assert "restarted" in hotplug(node, "run", "--once", "--dry-run", "--restart-kubelet").stdout
        assert node.kubelet.starts == 1

        assert hotplug(node, "run", "--once", "--restart-kubelet").exit_code == 0, node.units.journal
        assert (node.kubelet.starts, node.differences()) == (2, [])
        assert node.api.condition("HotPlugPending")["status"] == "False"
        assert hotplug(node, "run", "--once", "--restart-kubelet").exit_code == 0
        assert node.kubelet.starts == 2


def test_full_node_leaves_a_hold_that_the_policy_no_longer_keeps():
    with sim("current") as node, wiring(node) as made:
        node.machine.plug_cpus(1)
        made.one_shot.run_once()
        node.pods.add(BIG)
        node.api.set_policy("absent")
        node.kubelet.step()
        assert node.api.node["status"]["capacity"]["cpu"] == "2"
        assert made.restarter.restart_now()
        assert (node.kubelet.starts, node.pods.get("big").phase) == (2, "Running")
        assert node.api.node["status"]["capacity"]["cpu"] == "3"
        assert made.cluster().fetch_node().hold is None


def test_restart_that_would_fail_a_pod_waits_until_it_has_gone():
    with sim() as node:
        node.machine.plug_cpus(1)
        node.kubelet.restart()
        node.pods.add(BIG)
        with daemon(node, settle=0.01):
            node.machine.unplug_cpus(1)
            assert "would refuse default/big for lack of room" in wait_reason(node, "KubeletRestartBlocked")
            refused = hotplug(node, "run", "--once", "--restart-kubelet")
            assert (refused.exit_code, node.kubelet.starts) == (1, 2)
            assert "default/big" in refused.stderr
            node.pods.delete("big")
            node.wait_converged(PATIENCE)
            wait_reason(node, "UpToDate")
        assert node.kubelet.starts == 3


def test_configuration_that_would_not_start_stops_nothing():
    with sim("current", memory_manager_policy="Static") as node:
        node.machine.plug_memory("1Gi")
        result = hotplug(node, "run", "--once", "--restart-kubelet")
        assert result.exit_code == 1
        assert "change evictionHard memory.available from 5%" in result.stderr
        assert "StartTransientUnit" not in dict(node.systemd.calls)


def test_kubelet_comes_back_repaired_when_the_restart_is_killed():
    with sim("current", cpu_manager_policy="static") as node, daemon(node, settle=0.01):
        when_stopped(node, lambda: node.units.process.kill())
        node.machine.plug_cpus(1)
        node.wait_converged(PATIENCE)
        wait_reason(node, "UpToDate")
        assert node.kubelet.starts == 2


def test_kubelet_comes_back_when_the_api_server_goes_away_in_mid_restart():
    with sim() as node:
        when_stopped(node, node.api.stop)
        node.machine.plug_cpus(1)
        node.tree.write("etc/hotplug/config.yaml", "api_timeout: 1s")
        restorer = threading.Thread(
            target=lambda: (node.wait_for(lambda: node.kubelet.starts == 2, PATIENCE), node.heal())
        )
        restorer.start()
        assert hotplug(node, "run", "--once", "--restart-kubelet").exit_code == 0
        restorer.join()
        assert node.differences() == []


def test_restart_goes_on_when_systemd_obeys_but_answers_late():
    with sim("current", cpu_manager_policy="static") as node:
        when_stopped(node, lambda: node.wait_for(lambda: node.kubelet.starts == 2, PATIENCE))
        node.machine.plug_cpus(1)
        assert hotplug(node, "run", "--once", "--restart-kubelet", api_timeout="1s").exit_code == 0
        assert node.differences() == []


@pytest.mark.parametrize("method", ["StopUnit", "StartTransientUnit"])
def test_failed_restart_is_reported_and_repeated_only_when_asked(method):
    with sim() as node:
        working = node.systemd.methods.pop(method)
        with daemon(node, settle=0.01):
            node.machine.plug_cpus(1)
            assert f"systemd refused {method}" in wait_reason(node, "KubeletRestartFailed")
            node.wait_for(lambda: any(event["reason"] == "FailedNodeResize" for event in node.api.events))
            wait_ended(node)
        node.systemd.methods[method] = working
        unasked = hotplug(node, "run", "--once", restart_kubelet="true", restart_interval="1ms")
        assert (unasked.exit_code, node.kubelet.starts) == (1, 1)
        assert hotplug(node, "run", "--once", "--restart-kubelet").exit_code == 0
        assert (node.kubelet.starts, node.differences()) == (2, [])


def test_a_restart_reaches_the_state_only_through_a_pass():
    def restart(node):
        return json.loads(node.api.annotations["hotplug.internal/state"]).get("restart", {})

    with sim() as node, wiring(node) as made:
        node.machine.plug_cpus(1)
        made.one_shot.run_node()
        assert made.restarter.restart_now()
        assert (node.kubelet.starts, restart(node)) == (2, {})

        assert hotplug(node, "run", "--once").exit_code == 0
        assert restart(node)["outcome"] == "done"


def pause(node):
    node.machine.plug_cpus(1)
    node.api.annotate("hotplug.internal/paused", "true")


def cap_and_grow(node):
    node.tree.write("etc/hotplug/cap.yaml", "cpus: 3")
    node.machine.plug_cpus(2)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda node: node.machine.set_swap("4Gi"), id="swap"),
        pytest.param(lambda node: node.machine.set_balloon("512Mi"), id="balloon"),
        pytest.param(lambda node: node.machine.shift_memory(2 << 20), id="drift"),
        pytest.param(lambda node: node.tree.write("etc/hotplug/cap.yaml", "cpus: 1"), id="cap"),
        cap_and_grow,
        pause,
    ],
)
def test_no_restart_for(change):
    with sim() as node:
        hotplug(node, "run", "--once")
        change(node)
        assert hotplug(node, "run", "--once", restart_kubelet="true").exit_code == 0
        assert node.api.condition("HotPlugPending")["status"] == "True"
        assert "StartTransientUnit" not in dict(node.systemd.calls)


def test_no_restart_when_a_balloon_that_the_kubelet_started_under_deflates():
    with sim() as node:
        node.machine.set_balloon("512Mi")
        node.kubelet.restart()
        hotplug(node, "run", "--once")
        node.machine.set_balloon(0)
        assert "restarted" not in hotplug(node, "plan", restart_kubelet="true").stdout
        node.machine.plug_memory("128Mi")
        assert "restarted" in hotplug(node, "plan", restart_kubelet="true").stdout


def test_no_restart_where_a_hold_does_the_job():
    with sim("current", cpu_manager_policy="static") as node:
        node.machine.plug_memory("1Gi")
        assert hotplug(node, "run", "--once", restart_kubelet="true").exit_code == 0
        assert (node.kubelet.starts, node.differences()) == (1, [])


def test_inner_command_refuses_to_run_outside_its_unit():
    with sim() as node:
        node.machine.plug_cpus(1)
        assert (hotplug(node, "restart-kubelet").exit_code, node.kubelet.starts) == (2, 1)
