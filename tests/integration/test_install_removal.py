import copy

import pytest

from hotplug.sim import Pod
from tests.integration.operating import as_json, hotplug, program, put, sim

BIG = Pod("big", requests={"cpu": "2500m"})


@pytest.fixture
def idler(tmp_path):
    return ("--executable", program(tmp_path / "idler"))


def figures(node):
    status = node.api.node["status"]
    return copy.deepcopy((status["capacity"], status["allocatable"], status["nodeInfo"].get("swap")))


def cpus(node):
    return node.api.node["status"]["capacity"]["cpu"]


def traces(node):
    conditions = [each["type"] for each in node.api.node["status"]["conditions"]]
    names = [name for name in (*node.api.annotations, *conditions) if name.startswith(("hotplug", "Hot"))]
    files = [
        path
        for folder in ("etc/systemd", "usr", "run")
        for path in (node.sysroot / folder).rglob("*hotplug*")
    ]
    return names + files


def grow(node):
    node.machine.plug_cpus(1)
    node.machine.plug_memory("2Gi")
    hotplug(node, "run", "--once")


def test_the_node_says_at_once_what_its_kubelet_will_say_and_nothing_is_left(idler):
    with sim() as node:
        before = figures(node)
        put(node.sysroot, {"etc/hotplug/config.yaml": "online_cpus: true\n"})
        hotplug(node, "install", *idler)
        node.machine.set_swap("4Gi")
        grow(node)
        node.api.annotate("hotplug.internal/paused", "true")
        node.api.annotate("example.com/other", "kept")
        assert cpus(node) == "3"

        assert "released the hold on Node sim: 3 CPUs → 2 CPUs" in hotplug(node, "uninstall").stdout
        assert figures(node) == before
        assert (traces(node), node.services.pid()) == (["hotplug.internal/paused"], None)
        assert node.api.annotations["example.com/other"] == "kept"
        assert node.api.condition("Ready")["status"] == "True"
        assert (node.sysroot / "etc/hotplug/config.yaml").exists()
        assert hotplug(node, "uninstall").stdout == "Nothing was changed.\n"
        assert traces(node) == ["hotplug.internal/paused"]


def test_a_dry_run_foretells_each_step_and_each_refusal_and_changes_nothing(idler):
    with sim() as node:
        hotplug(node, "install", *idler)
        grow(node)
        node.pods.add(BIG)
        before = figures(node), traces(node), node.services.pid()
        assert "default/big" in hotplug(node, "uninstall", "--dry-run", code=1).stderr
        assert (
            "would restart the kubelet" in hotplug(node, "uninstall", "--dry-run", "--restart-kubelet").stdout
        )
        foretold = as_json(node, "uninstall", "--dry-run", "--force")["actions"]
        assert (figures(node), traces(node), node.services.pid()) == before
        done = as_json(node, "uninstall", "--force")["actions"]
        assert [each.split()[2:] for each in foretold] == [each.split()[1:] for each in done]


def test_pods_that_would_not_fit_stop_it_unless_forced(idler):
    with sim() as node:
        hotplug(node, "install", *idler)
        grow(node)
        node.pods.add(BIG)
        pid, before = node.services.pid(), traces(node)
        error = hotplug(node, "uninstall", code=1).stderr
        assert "default/big" in error
        assert "--restart-kubelet" in error
        assert (cpus(node), node.services.pid(), traces(node)) == ("3", pid, before)
        hotplug(node, "uninstall", "--force")
        assert (cpus(node), traces(node)) == ("2", [])


def test_a_pod_that_arrives_while_the_daemon_stops_gets_the_daemon_back(idler):
    with sim() as node:
        hotplug(node, "install", *idler)
        grow(node)
        stop = node.systemd.methods["StopUnit"]
        node.systemd.methods["StopUnit"] = lambda call: (node.pods.add(BIG), stop(call))[1]
        assert "default/big" in hotplug(node, "uninstall", code=1).stderr
        assert cpus(node) == "3"
        assert node.services.pid()


def test_a_restart_lets_a_full_node_keep_its_size():
    with sim() as node:
        grow(node)
        node.pods.add(BIG)
        assert "restarted the kubelet" in hotplug(node, "uninstall", "--restart-kubelet").stdout
        node.kubelet.step()
        assert (cpus(node), traces(node), node.pods.get("big").phase) == ("3", [], "Running")


@pytest.mark.parametrize("event", ["restart", "stop"])
def test_a_hold_whose_kubelet_has_gone_does_not_bring_its_figures_back(event):
    with sim() as node:
        grow(node)
        node.pods.add(BIG)
        getattr(node.kubelet, event)()
        hotplug(node, "uninstall")
        assert (cpus(node), traces(node)) == ("3", [])


@pytest.mark.parametrize("ours", [True, False])
def test_only_hotplugs_own_cordon_is_lifted(ours):
    with sim(cpus=3) as node:
        if not ours:
            node.api.patch_node("sim", {"spec": {"unschedulable": True}}, agent="kubectl")
        hotplug(node, "run", "--once")
        node.machine.unplug_cpus(1)
        hotplug(node, "run", "--once", env={"HOTPLUG_ON_UNPLUG": "cordon"})
        assert node.api.node["spec"]["unschedulable"]
        assert "more than the machine has" in hotplug(node, "uninstall", code=1).stderr
        assert cpus(node) == "2"
        assert "advertises more than this machine has" in as_json(node, "uninstall", "--force")["notes"][0]
        assert node.api.node["spec"].get("unschedulable", False) != ours


def test_with_the_api_server_away_it_needs_force_and_gives_the_line_that_releases_the_hold(idler):
    with sim() as node:
        hotplug(node, "install", *idler)
        grow(node)
        node.api.stop()
        assert "nothing was changed" in hotplug(node, "uninstall", code=1).stderr
        assert node.services.pid()
        note = as_json(node, "uninstall", "--force")["notes"][0]
        assert "kubectl annotate node sim hotplug.internal/boot-id-" in note
        assert not (node.sysroot / "etc/systemd/system/hotplug.service").exists()


def test_the_repair_hook_stays_while_the_next_kubelet_needs_it(idler):
    with sim({"cpu_manager_policy": "static"}) as node:
        hotplug(node, "install", *idler)
        node.machine.plug_cpus(1)
        assert "cpu_manager_state" in hotplug(node, "uninstall", code=1).stderr
        hotplug(node, "uninstall", "--restart-kubelet")
        assert (cpus(node), traces(node)) == ("3", [])


def test_a_prepared_shrink_stops_it_and_force_undoes_that():
    with sim(cpus=4) as node:
        hotplug(node, "run", "--once")
        hotplug(node, "shrink", "prepare", "--cpus", "2")
        assert "shrink abort" in hotplug(node, "uninstall", code=1).stderr
        hotplug(node, "uninstall", "--force")
        node.machine.sync()
        assert (node.differences(), traces(node)) == ([], [])


def test_a_newer_hotplugs_state_is_removed_too():
    with sim() as node:
        grow(node)
        node.api.annotate("hotplug.internal/state", '{"version": 99}')
        hotplug(node, "uninstall")
        assert (cpus(node), traces(node)) == ("2", [])


def test_it_works_on_a_machine_that_never_joined_or_has_left(tmp_path, idler):
    hotplug(tmp_path, "install")
    hotplug(tmp_path, "uninstall")
    assert list(tmp_path.rglob("*hotplug*")) == []
    with sim() as node:
        hotplug(node, "install", *idler)
        node.api.delete_node()
        hotplug(node, "uninstall")
        assert node.services.pid() is None
