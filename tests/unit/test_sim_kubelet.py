"""The simulated kubelet, against figures from a real one and from Kubernetes' own tests."""

import pytest

from hotplug.model.errors import HotplugError
from hotplug.model.idset import IdSet
from hotplug.sim import Container, Description, KubeletSettings, Pod, RuntimeSettings, SimNode
from hotplug.sim.kubelet.checkpoints import cpu_checksum, memory_checksum
from hotplug.sim.kubelet.rules import Measurement, Rules
from hotplug.sim.kubelet.workload import Workload

GIB = 1 << 30
WEB = Pod("web", {"memory": "512Mi"}, {"memory": "1Gi"})
MARKER = "hotplug.internal/marker-1"
BIG = Pod("big", {"cpu": "2200m", "memory": "2Gi"})


def simulate(*pods, runtime=None, **settings):
    kubelet = KubeletSettings(status_period=0, **settings)
    return SimNode(Description(pods=pods, kubelet=kubelet, runtime=runtime or RuntimeSettings()))


def rules(memory, *, swap=0, cpus=2, **settings):
    return Rules(KubeletSettings(**settings), Measurement(IdSet.of(range(cpus)), memory, swap, GIB, {}, 4096))


def limits(rules, pod):
    workload = Workload(pod)
    return [rules.limits(workload, member) for member in workload.members]


def members(*kinds_and_requests):
    return tuple(
        Container(f"c{n}", {"memory": request, "cpu": 1}, kind=kind)
        for n, (kind, request) in enumerate(kinds_and_requests)
    )


def raise_cpus(node):
    allocatable = {"cpu": "2800m", MARKER: "0"}
    node.api.patch_node("sim", {"status": {"allocatable": allocatable}}, agent="test", status=True)


def marked(node):
    return MARKER in node.api.node["status"]["allocatable"]


def test_the_default_node_has_a_real_guests_figures():
    guaranteed = Pod("db", limits={"cpu": "100m", "memory": "64Mi"})
    with simulate(WEB, guaranteed, Pod("idle")) as node:
        found = node.observed()
        assert node.differences() == []
    assert (found.node.capacity["memory"], found.node.swap) == ("1953604Ki", 2147479552)
    assert (found.node.allocatable["cpu"], found.node.allocatable["memory"]) == ("1800m", "1585893170")
    top = found.kubepods
    assert (top.memory_max, top.cpu_weight, str(top.cpus)) == (1685917696, 71, "0-1")
    values = [(each.oom_score_adj, each.swap_max) for each in found.containers.values()]
    assert values == [(732, 576315392), (-997, 0), (1000, 0)]


@pytest.mark.parametrize(
    ("capacity", "fields", "scores"),
    [
        (4e9, {"requests": {"cpu": 1}}, [999]),
        (8e9, {"requests": {"memory": 7999999999}}, [3]),
        (4e9, {"priority_class": "system-cluster-critical"}, [1000]),
        (4e9, {"priority_class": "system-node-critical"}, [-997]),
        (4 * GIB, {"static": True, "requests": {"memory": "1Gi"}}, [750]),
        (8e9, {"containers": members(("init", "1G"), ("sidecar", "400M"), ("regular", "1G"))}, [875] * 3),
        (8e9, {"containers": members(("init", "1G"), ("sidecar", "4G"), ("regular", "1G"))}, [875, 500, 875]),
        (
            4e9,
            {
                "pod_requests": {"memory": "2G"},
                "containers": members(("sidecar", "200M"), ("regular", "1G"), ("regular", "500M")),
            },
            [850, 725, 850],
        ),
    ],
)
def test_oom_scores_are_upstreams(capacity, fields, scores):
    assert [each.oom_score_adj for each in limits(rules(int(capacity)), Pod("p", **fields))] == scores


def test_swap_share_is_computed_in_floats():
    [found] = limits(rules(52613349376, swap=52613349376), Pod("p", {"memory": "1Gi"}))
    assert found.swap_max == 1073741823


@pytest.mark.parametrize(("limit", "high"), [({"memory": "256Mi"}, 255012864), ({}, 30937186304)])
def test_memory_high_is_upstreams(limit, high):
    kubelet = rules(32 * GIB, memory_qos=True, system_reserved={}, kube_reserved={})
    assert limits(kubelet, Pod("p", {"memory": "128Mi"}, limit))[0].memory_high == high


def test_reserved_cpus_replace_both_reservations():
    found = rules(8 * GIB, cpus=8, reserved_system_cpus="0-1", pods_per_core=10).allocatable
    assert (found["cpu"], found["pods"]) == (6000, 80)


def test_checksums_are_upstreams():
    entries = {"pod": {"container1": "4-6", "container2": "1-3"}}
    assert cpu_checksum({"policyName": "none", "defaultCpuSet": "1-3", "entries": entries}) == 3610638499
    table = {"total": 2048, "systemReserved": 512, "allocatable": 1536, "reserved": 512, "free": 1024}
    state = {
        "policyName": "static",
        "machineState": {"0": {"numberOfAssignments": 0, "memoryMap": {"memory": table}, "cells": []}},
        "entries": {"pod": {"container1": [{"numaAffinity": [0], "type": "memory", "size": 512}]}},
    }
    assert memory_checksum(state) == 4215593881


def test_a_hot_add_changes_nothing_until_a_restart():
    with simulate(WEB, BIG) as node:
        before = node.observed()
        node.machine.plug_cpus(1)
        node.machine.plug_memory("2Gi")
        node.kubelet.step()
        assert node.observed() == before
        assert node.pods.get("big").phase == "Pending"
        assert node.kubelet.restart_container("default/web/main").score() == 732

        node.kubelet.restart()
        assert node.pods.get("big").phase == "Running"
        assert node.pods.container("big").score() == 483
        assert node.differences()[0] == "containers default/web/main oom_score_adj: 732, expected 871"
        node.kubelet.restart_container("default/web/main")
        assert node.differences() == []


def test_a_plain_patch_is_reverted_and_a_pod_bound_meanwhile_fails():
    with simulate() as node:
        node.api.stop()
        node.api.patch_node("sim", {"status": {"allocatable": {"cpu": "2800m"}}}, agent="test", status=True)
        pod = node.pods.add(Pod("big", {"cpu": "2200m"}))
        node.api.start()
        node.kubelet.step()
        assert node.api.node["status"]["allocatable"]["cpu"] == "1800m"
        assert (pod.phase, pod.reason) == ("Failed", "OutOfcpu")


def test_a_pod_is_refused_by_a_kubelet_that_has_not_heard_of_the_raise():
    with simulate(Pod("big", {"cpu": "2200m"})) as node:
        node.kubelet.watch.pause()
        raise_cpus(node)
        assert (node.pods.get("big").reason, node.kubelet.refused) == ("OutOfcpu", ["default/big"])
        node.kubelet.watch.advance()
        assert node.pods.add(Pod("next", {"cpu": "2200m"})).phase == "Running"


def test_a_critical_pod_preempts_no_more_than_it_must():
    fixed = Pod("fixed", limits={"cpu": "600m", "memory": "64Mi"})
    critical = Pod("critical", {"cpu": "1"}, priority_class="system-cluster-critical")
    with simulate(fixed, Pod("web", {"cpu": "600m"}), Pod("idle"), critical) as node:
        node.kubelet.watch.pause()
        raise_cpus(node)
        assert [pod.reason or pod.phase for pod in node.pods] == ["Running", "Preempting", *["Running"] * 2]
        assert (node.kubelet.preempted, node.kubelet.refused) == (["default/web"], [])


def test_a_status_write_carries_only_what_differs_from_the_kubelets_copy():
    with simulate() as node:
        raise_cpus(node)
        node.kubelet.watch.pause()
        later = {"capacity": {"cpu": "9"}, "allocatable": {"hotplug.internal/marker-2": "0"}}
        node.api.patch_node("sim", {"status": later}, agent="test", status=True)
        node.kubelet.report()
        status = node.api.node["status"]
        assert (status["capacity"]["cpu"], status["allocatable"]["cpu"]) == ("9", "1800m")
        assert [name for name in status["allocatable"] if "/" in name] == ["hotplug.internal/marker-2"]


def test_a_starting_kubelet_lists_the_node_afresh():
    with simulate(watch_lag=3600) as node:
        raise_cpus(node)
        node.kubelet.step()
        assert marked(node)
        node.kubelet.restart()
        assert not marked(node)


def test_a_late_watch_delivers_after_its_lag():
    with simulate(watch_lag=0.1) as node:
        node.kubelet.prompt = True
        raise_cpus(node)
        node.wait_for(lambda: not marked(node))
        raised, reverted = node.api.history[-2:]
        assert reverted.time - raised.time >= 0.1


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ("kubelet-down", lambda node: node.kubelet.start(report=False)),
        ("kubelet-stalls", lambda node: node.kubelet.watch.resume()),
        ("api-down", lambda node: node.api.start()),
    ],
)
def test_a_prompt_kubelet_reports_once_it_is_able_to(fault, cure):
    with simulate() as node:
        node.kubelet.prompt = True
        node.inject(fault)
        raise_cpus(node)
        node.kubelet.report()
        assert marked(node)
        cure(node)
        node.wait_for(lambda: not marked(node))


def test_the_timer_reverts_by_itself():
    with SimNode(Description(kubelet=KubeletSettings(status_period=0.01))) as node:
        node.api.patch_node("sim", {"status": {"capacity": {"cpu": "9"}}}, agent="test", status=True)
        node.wait_converged()
        assert [version.node["status"]["capacity"]["cpu"] for version in node.api.history] == ["2", "9", "2"]


def test_a_restart_admits_again_against_the_node_as_it_stands():
    with simulate(Pod("old", {"cpu": "600m"}), Pod("young", {"cpu": "600m"})) as node:
        node.api.patch_node("sim", {"status": {"allocatable": {"cpu": "800m"}}}, agent="test", status=True)
        node.kubelet.restart()
        assert [pod.phase for pod in node.pods] == ["Running", "Failed"]


def test_a_new_kubelet_starts_between_two_heartbeats():
    with simulate() as node:
        beats = [node.api.condition("Ready")["lastHeartbeatTime"]]
        node.kubelet.restart(report=False)
        assert node.api.condition("Ready")["lastHeartbeatTime"] == beats[0]
        node.kubelet.step()
        assert node.api.condition("Ready")["lastHeartbeatTime"] > beats[0]


def test_a_kubelet_with_no_swap_leaves_the_nodes_figure():
    with simulate() as node:
        node.machine.set_swap(0)
        node.kubelet.restart()
        assert node.differences() == ["node swap: 2147479552, expected 0"]


def test_a_tight_kubepods_limit_gets_the_greediest_pod_evicted():
    with simulate(Pod("modest", {"memory": "512Mi"}, memory_use="400Mi"), Pod("greedy")) as node:
        node.pods.set_memory_use("greedy", "700Mi", inactive_file="100Mi")
        node.kubelet.step()
        assert node.kubelet.evicted == []
        (node.sysroot / "sys/fs/cgroup/kubepods.slice/memory.max").write_text(str(GIB))
        node.kubelet.step()
        assert node.kubelet.evicted == ["default/greedy"]
        assert node.tree.read("sys/fs/cgroup/kubepods.slice/memory.current") == str(400 << 20)


def test_a_reboot_starts_afresh():
    with simulate(WEB) as node:
        boot, container = node.api.node["status"]["nodeInfo"]["bootID"], node.pods.container("web")
        node.machine.plug_cpus(2, online=False)
        node.reboot()
        assert node.differences() == []
        assert node.api.node["status"]["capacity"]["cpu"] == "4"
        assert node.api.node["status"]["nodeInfo"]["bootID"] != boot
        assert not container.running


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cpu_manager_policy": "static"}, 'CPUs "0-2" doesn.t match with CPUs in state "0-1"'),
        ({"memory_manager_policy": "Static"}, "expected machine state is different"),
    ],
)
def test_a_static_manager_refuses_a_resized_machine(settings, message):
    with simulate(reserved_system_cpus="0", eviction_hard={"memory.available": "100Mi"}, **settings) as node:
        node.kubelet.restart()
        node.machine.plug_cpus(1)
        node.machine.plug_memory("512Mi")
        with pytest.raises(HotplugError, match=message):
            node.kubelet.restart()


@pytest.mark.parametrize(
    ("settings", "oci", "path"),
    [
        ({"cgroup_driver": "cgroupfs"}, "runc", "/kubepods/burstable/pod{uid}/{id}"),
        (
            {"cgroup_root": "/foo"},
            "crun",
            "/foo.slice/foo-kubepods.slice/foo-kubepods-burstable.slice/"
            "foo-kubepods-burstable-pod{escaped}.slice/cri-containerd-{id}.scope/container",
        ),
    ],
)
def test_cgroups_are_named_as_on_a_real_node(settings, oci, path):
    with simulate(WEB, runtime=RuntimeSettings(oci=oci), **settings) as node:
        uid, container = node.pods.get("web").uid, node.pods.container("web")
        path = path.format(uid=uid, escaped=uid.replace("-", "_"), id=container.id)
        assert node.tree.read(f"proc/{container.pid}/cgroup") == f"0::{path}"
        assert node.tree.read(f"sys/fs/cgroup{path}/cgroup.procs") == str(container.pid)


def test_the_oracle_follows_execs_and_spares_chosen_scores_and_bystanders():
    with simulate(WEB, Pod("gone", {"memory": "512Mi"})) as node:
        web, gone = node.pods.container("web"), node.pods.container("gone")
        web.exec()
        web.choose_score(900, web.fork())
        gone.exit(reuse_pid=True)
        node.machine.plug_memory("2Gi")
        assert node.observed().containers["default/web/main"].other_scores == (732, 900)
        assert node.expected().containers["default/web/main"].other_scores == (871, 900)
        (node.sysroot / f"proc/{gone.pid}/oom_score_adj").write_text("871")
        assert f"bystanders {gone.pid}: 871, expected 732" in node.differences()
