"""The daemon as a DaemonSet's pod, on a simulated node. The chart itself is tried on the real one."""

import json
import subprocess
import sys

import pytest
import yaml

from hotplug.cluster import kubeconfig
from hotplug.cluster.kubeconfig import Entry
from hotplug.host.clock import Clock
from hotplug.model.errors import HotplugError
from hotplug.model.settings import Duration
from hotplug.ops.install.release import leave_if_asked
from hotplug.sim import Pod
from tests.integration.chart_release import Release
from tests.integration.rig import hotplug, kubelet

POD = "kube-system/hotplug-x7k2p"
UNIT = "sys/fs/cgroup/system.slice/hotplug.service/cgroup.procs"
LEAVING = "hotplug.internal/leaving"
RESIZE = "hotplug.internal/resize"
BIG = Pod("big", requests={"cpu": "2500m"})


@pytest.fixture
def cluster(build, monkeypatch):
    """Builds a rig whose API server takes a pod's service account."""

    def make(**description):
        rig = build(**description)
        entries = kubeconfig.read_context([str(rig.node.admin_kubeconfig)], None)
        monkeypatch.setattr(
            "hotplug.cluster.credentials.service_account",
            lambda: tuple(Entry("the account", dict(each.fields)) for each in entries),
        )
        return rig

    return make


def in_pod(rig, command, code=0, **settings):
    environment = {f"HOTPLUG_{name.upper()}": value for name, value in {"pod": POD, **settings}.items()}
    return hotplug(*command.split(), "--sysroot", rig.node.sysroot, code=code, env=environment)


def uninstall(rig, flags="", code=0):
    return rig.from_laptop(f"uninstall --daemonset kube-system/hotplug {flags}", code)


def grown(cluster, **description):
    rig = cluster(**description)
    rig.start(pod=POD)
    rig.machine.plug_cpus(1)
    rig.run("wait --cpus 3")
    return rig


def traces(rig):
    conditions = [each["type"] for each in rig.api.node["status"]["conditions"]]
    return [name for name in (*rig.api.annotations, *conditions) if name.startswith(("hotplug", "Hot"))]


def test_it_fences_by_taint_and_its_hints_are_kubectl_commands(cluster):
    rig = grown(cluster)
    assert any(version.node["spec"].get("taints") for version in rig.api.history)
    assert not any(version.node["spec"].get("unschedulable") for version in rig.api.history)
    rig.machine.unplug_cpus(1)
    accept = "`kubectl exec -n kube-system hotplug-x7k2p -- hotplug accept`"
    assert accept in rig.wait_reason("ResourcesLost", "HotUnplugDetected")["message"]
    assert json.loads(rig.fleet("-o json").stdout)["nodes"][0]["pod"] == POD
    checks = {c["name"]: c for c in json.loads(in_pod(rig, "doctor -o json").stdout)["checks"]}
    assert (checks["daemon"]["detail"], checks["pod"]["status"]) == ("it runs in this pod.", "ok")
    assert "run `helm upgrade`, or run `kubectl exec" in checks["cpu-onlining"]["cure"]


def test_a_pod_stands_by_for_a_daemon_on_the_host_and_that_for_the_pod(cluster, logged):
    rig = cluster()
    unit = rig.start()
    pod = rig.start(pod=POD)
    rig.wait_for(lambda: any(line["event"] == "standing by" for line in logged))
    rig.machine.plug_cpus(1)
    rig.run("wait --cpus 3")
    assert "pod" not in rig.state()
    unit.stop()
    rig.wait_for(lambda: rig.state().get("pod") == POD and not rig.state().get("stopped"))

    rig.start()
    rig.wait_for(lambda: any(line.get("running") == POD for line in logged))
    pod.stop()
    rig.wait_for(lambda: not {"pod", "stopped"} & rig.state().keys())
    assert rig.capacities("cpu") == ["2", "3"]


def test_a_pod_gives_way_to_the_unit_even_one_that_takes_no_lock(cluster, logged):
    rig = grown(cluster)
    rig.write(UNIT, "77\n")
    rig.wait_for(lambda: rig.state().get("stopped"))
    rig.start(pod=POD)
    rig.wait_for(lambda: any(line.get("running") == "hotplug.service" for line in logged), 60)
    assert rig.state().get("stopped")

    assert "carries on" in rig.run("uninstall").stdout
    rig.write(UNIT, "")
    rig.wait_for(lambda: not rig.state().get("stopped"))
    assert rig.capacities("cpu") == ["2", "3"]


@pytest.mark.parametrize(("named", "cpus"), [(POD, "2"), ("kube-system/hotplug-other", "3")])
def test_only_the_pod_that_was_asked_to_leave_releases_its_node(cluster, named, cpus):
    rig = grown(cluster)
    rig.api.annotate(LEAVING, named)
    rig.stop()
    wiring = rig.wiring(pod=POD)
    wiring.cluster()
    leave_if_asked(wiring.observer, wiring.one_shot, did=print, note=print)
    assert (rig.capacity("cpu"), bool(traces(rig))) == (cpus, cpus == "3")


def test_uninstall_names_the_pods_that_would_not_fit_and_sweeps_up_after_a_dead_pod(cluster):
    rig = grown(cluster)
    rig.pods.add(BIG)
    rig.wait_for(lambda: "default/big" in uninstall(rig, "--dry-run").stdout)
    rig.stop()
    assert "default/big" in (refusal := uninstall(rig, code=1).stderr)
    assert "kube-system/hotplug --allow-unfit" in refusal
    assert "sim would fall back: 3 CPUs → 2 CPUs" in uninstall(rig, "--allow-unfit --dry-run").stdout
    assert "No daemon reports from sim" in uninstall(rig, "--dry-run").stdout
    assert (
        "Check the namespace" in rig.from_laptop("uninstall --daemonset default/hotplug --dry-run", 2).stderr
    )
    assert "Nothing was changed" in rig.from_laptop("uninstall --daemonset kube-system/hot").stdout
    assert rig.capacity("cpu") == "3"

    uninstall(rig, "--allow-unfit")
    assert (rig.capacity("cpu"), traces(rig)) == ("2", [])
    assert "default/big" in rig.events("HoldReleased")[0]


def test_uninstall_refuses_to_leave_a_node_promising_what_it_has_lost(cluster):
    rig = cluster(cpus=4)
    rig.start(pod=POD)
    rig.machine.unplug_cpus(1)
    rig.wait_for(lambda: rig.capacity("cpu") == "3")
    assert "sim would advertise more than the machine has" in uninstall(rig, "--allow-unfit", 1).stderr


def test_uninstall_refuses_a_prepared_shrink_and_a_raise_that_nobody_would_fence(cluster):
    rig = cluster()
    rig.start(pod=POD)
    rig.from_laptop("shrink prepare --cpus 1")
    assert "A shrink of sim is prepared" in uninstall(rig, code=1).stderr
    rig.write("etc/hotplug/cap.yaml", "cpus: 1\n")
    rig.wait_for(lambda: rig.state().get("cap"))
    rig.from_laptop("shrink abort")
    assert "which offers more than it does now: 1 CPU → 2 CPUs" in uninstall(rig, "--dry-run").stdout
    rig.stop()
    assert "no daemon to fence it" in uninstall(rig, code=1).stderr


def test_a_leaving_pod_makes_no_raise_that_its_kubelet_has_not_seen(cluster):
    rig = cluster(cpus=4)
    rig.write("etc/hotplug/cap.yaml", "cpus: 2\n")
    rig.start(pod=POD)
    rig.wait_for(
        lambda: (
            rig.capacity("cpu") == "2"
            and rig.api.node["status"]["allocatable"].keys() == rig.api.node["status"]["capacity"].keys()
        )
    )
    rig.pods.add(BIG)

    def end_pod():
        rig.stop()
        rig.node.kubelet.prompt = False
        wiring = rig.wiring(pod=POD, fence_timeout=Duration(0.3))
        wiring.cluster()
        with pytest.raises(HotplugError, match="could not be raised"):
            leave_if_asked(wiring.observer, wiring.one_shot, did=print, note=print)

    with pytest.raises(HotplugError, match="the hold stays on sim"):
        Release(rig, end_pod=end_pod).uninstall()
    assert LEAVING not in rig.api.annotations
    assert rig.capacities("cpu") == ["4", "2", "4", "2"]
    assert not rig.api.node["spec"].get("taints")


def test_uninstall_keeps_the_operators_own_annotations(cluster):
    rig = grown(cluster)
    kept = {
        f"hotplug.internal/{name}": "1"
        for name in ("min-cpus", "max-cpus", "min-memory", "max-memory", "paused")
    }
    for name, value in (kept | {"hotplug.internal/autoscaler": "{}"}).items():
        rig.api.annotate(name, value)
    rig.stop()

    uninstall(rig)
    assert (rig.capacity("cpu"), set(traces(rig))) == ("2", kept.keys())
    assert rig.run("uninstall --dry-run").stdout.count("annotations") == 0


def begin_resize(rig, clock):
    rig.api.annotate(RESIZE, json.dumps({"version": 1, "holder": "a", "renewed": clock.now() + 3600}))


def test_the_autoscaler_ends_and_so_do_its_resizes_before_any_node_is_released(cluster):
    rig = grown(cluster)
    release, seen = Release(rig, autoscaler=True), []
    release.end_autoscaler = lambda: begin_resize(rig, release.clock)

    def wait():
        seen.append((list(release.workloads), LEAVING in rig.api.annotations, rig.capacity("cpu")))
        if len(seen) == 5:
            rig.api.annotate(RESIZE, None)

    release.clock.on_sleep = wait
    release.uninstall()

    assert seen[:5] == [(["daemonsets", "deployments"], False, "3")] + [(["daemonsets"], False, "3")] * 4
    assert (release.workloads, rig.capacity("cpu"), traces(rig)) == ({}, "2", [])


@pytest.mark.parametrize(("late", "words"), [(False, "nothing was changed"), (True, "autoscaler is removed")])
def test_a_resize_that_does_not_end_stops_the_uninstall(cluster, late, words):
    rig = grown(cluster)
    release = Release(rig, autoscaler=True)
    release.end_autoscaler = lambda: begin_resize(rig, release.clock)
    if not late:
        begin_resize(rig, release.clock)

    with pytest.raises(HotplugError, match=f"{words}.* A resize of sim is under way"):
        release.uninstall()
    assert ("deployments" in release.workloads, "daemonsets" in release.workloads) == (not late, True)
    assert (rig.capacity("cpu"), LEAVING in rig.api.annotations) == ("3", False)


def test_a_unit_is_not_uninstalled_in_the_middle_of_a_resize(rig):
    begin_resize(rig, Clock())
    assert "A resize of sim is under way" in rig.run("uninstall", 1).stderr


def test_a_429_at_each_request_changes_nothing_about_the_outcome(cluster):
    rig = grown(cluster)
    release = Release(rig, autoscaler=True, throttled=True)
    release.uninstall()

    assert (release.workloads, rig.capacity("cpu"), traces(rig)) == ({}, "2", [])


def test_an_uninstall_that_fails_leaves_no_node_marked_as_leaving(cluster):
    rig = grown(cluster)
    release = Release(rig, throttled=True, may_delete=False)
    with pytest.raises(HotplugError, match="forbidden"):
        release.uninstall()

    assert any(LEAVING in each.node["metadata"].get("annotations", {}) for each in rig.api.history)
    assert (rig.capacity("cpu"), LEAVING in rig.api.annotations) == ("3", False)


def test_the_unit_does_not_leave_its_repair_hook_to_a_pod(cluster, logged):
    rig = cluster()
    hook = rig.write("etc/systemd/system/kubelet.service.d/50-hotplug-repair.conf", "[Service]\n")
    rig.start(pod=POD)
    assert "without the repair hook" in rig.run("uninstall", 1).stderr
    assert hook.exists()


def test_uninstall_keeps_the_policy_that_a_unit_relies_on(rig):
    rig.start()
    rig.machine.plug_cpus(1)
    rig.run("wait --cpus 3")
    uninstall(rig)
    assert rig.capacity("cpu") == "3"
    rig.stop()
    rig.from_laptop("uninstall --cluster --force")
    assert "run `hotplug install --cluster` first" in uninstall(rig, code=1).stderr


def test_what_no_pod_can_do_is_refused_by_name(cluster):
    rig = cluster(kubelet=kubelet(cpu_manager_policy="static"))
    (rig.node.sysroot / "run/systemd/system").rename(rig.node.sysroot / "run/systemd/hidden")
    said = " ".join(in_pod(rig, "doctor", 1, restart_kubelet="true").stdout.split())
    assert "restart_kubelet cannot work here: systemd is out of reach" in said
    assert "the repair hook cannot be installed from a pod" in said
    rig.machine.plug_cpus(1)
    assert "cannot reach systemd" in in_pod(rig, "run --once --restart-kubelet", 1).stderr
    for command in ("install", "uninstall", "devices run"):
        assert "cannot work from the DaemonSet's pod" in in_pod(rig, command, 2).stderr


def test_a_pod_that_cannot_see_the_host_does_not_start(rig, tmp_path):
    assert (
        "does not see the host"
        in hotplug("run", "--sysroot", tmp_path, code=2, env={"HOTPLUG_POD": POD}).stderr
    )
    rig.write("proc/1/cgroup", "0::/../../../init.scope\n")
    assert "privileged: true" in in_pod(rig, "run", 2).stderr


LAPTOP = """
import select, sys
sys.modules.update(dict.fromkeys(("pyudev", "jeepney", "inotify_simple")))
del select.epoll
from hotplug.cli import kubectl_plugin
kubectl_plugin()
"""


def test_the_kubectl_plugin_needs_nothing_of_linux_and_follows_the_context(rig, tmp_path):
    rig.start()
    config = yaml.safe_load(rig.node.admin_kubeconfig.read_text())
    config["contexts"][0]["name"] = "prod"
    (tmp_path / "first").write_text("current-context: elsewhere\n")
    (tmp_path / "second").write_text(yaml.safe_dump(config))

    def kubectl(words):
        command = [sys.executable, "-c", LAPTOP, *words.split()]
        environment = {"KUBECONFIG": f"{tmp_path}/first:{tmp_path}/second"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert "2 CPUs" in kubectl("status --all-nodes --context prod")
    assert 'no context "test"' in kubectl("status --all-nodes --context test")
    finish = "`kubectl hotplug shrink finish --node-name sim --context prod`"
    assert finish in kubectl("shrink prepare --cpus 1 --node-name sim --context prod")
    assert "The shrink is undone" in kubectl("shrink abort --node-name sim --context prod")
