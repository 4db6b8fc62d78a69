import itertools
import posixpath

import pytest
from structlog.testing import capture_logs

from hotplug.cli.wiring import Wiring
from hotplug.host.store import pass_lock
from hotplug.model.settings import Settings
from hotplug.sim import Container, Pod, RuntimeSettings
from hotplug.sim.sysroot import SimSysroot
from tests.integration.rig import WEB, kubelet

MAIN = "default/web/main"
OLD_SCORE, NEW_SCORE = 732, 871
OLD_SWAP, NEW_SWAP = 576315392, 277946368


def values(rig, name=MAIN):
    container = rig.pods.container(name)
    return container.score(), container.read("memory.swap.max")


def test_score_swap_and_memory_high_go_in_one_call(build):
    rig = build(kubelet=kubelet(memory_qos=True), pods=(Pod("web", requests={"memory": "512Mi"}),))
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    (update,) = rig.node.runtime.updates
    assert update.oom_score_adj == NEW_SCORE
    assert update.unified.keys() == {"memory.swap.max", "memory.high"}


def test_new_container_loses_the_kubelets_stale_score(rig):
    rig.start(sweep_interval=3600)
    rig.machine.plug_memory("2Gi")
    rig.node.wait_converged()
    rig.node.kubelet.restart_container(MAIN)
    rig.wait_for(lambda: values(rig) == (NEW_SCORE, NEW_SWAP))


def test_exec_process_is_corrected_without_another_call_to_the_runtime(rig):
    rig.start()
    rig.machine.plug_memory("2Gi")
    rig.node.wait_converged()
    container = rig.pods.container(MAIN)
    process = container.exec()
    rig.wait_for(lambda: container.score(process) == NEW_SCORE)
    assert len(rig.node.runtime.updates) == 1


def test_score_that_a_process_chose_is_spared_through_several_resizes(rig):
    container = rig.pods.container(MAIN)
    process = container.fork()
    container.choose_score(0, process)
    for _ in range(2):
        rig.machine.plug_memory("2Gi")
        rig.run("run --once")
    assert (container.score(), container.score(process)) == (915, 0)


def test_stopped_runtime_is_reported_and_caught_up_with(rig):
    rig.start()
    rig.node.runtime.stop()
    rig.machine.plug_memory("2Gi")
    rig.wait_reason("RuntimeUnavailable")
    assert rig.capacity("memory") == "4050756Ki"
    assert rig.wait_for(lambda: rig.events("FailedNodeResize"))
    rig.node.runtime.start()
    rig.node.wait_converged()
    rig.wait_reason("UpToDate")


@pytest.mark.parametrize("fault", ["fail", "ignore_updates"])
def test_one_failing_container_blocks_no_other_and_is_retried(build, fault):
    rig = build(pods=(WEB, Pod("zed", requests={"memory": "512Mi"})))
    getattr(rig.node.runtime, fault)(container=MAIN)
    rig.start()
    rig.machine.plug_memory("2Gi")
    assert MAIN in rig.wait_reason("ContainerUpdateFailed")["message"]
    rig.wait_for(lambda: values(rig, "default/zed/main") == (NEW_SCORE, NEW_SWAP))
    rig.node.heal()
    rig.node.wait_converged()
    rig.wait_reason("UpToDate")


def test_run_once_fails_if_a_container_keeps_failing(rig):
    rig.node.runtime.fail()
    rig.machine.plug_memory("2Gi")
    assert MAIN in rig.run("run --once", code=1).stderr
    assert rig.condition()["reason"] == "ContainerUpdateFailed"


def test_containers_are_updated_while_the_api_server_is_away(rig):
    rig.start()
    rig.machine.plug_memory("1Gi")
    rig.node.wait_converged()
    rig.api.stop()
    rig.machine.plug_memory("1Gi")
    rig.wait_for(lambda: values(rig) == (NEW_SCORE, NEW_SWAP))
    rig.wait_for(lambda: rig.kubepods("memory.max") == "3833401344")
    rig.api.start()
    rig.node.wait_converged()


@pytest.mark.parametrize(
    ("name", "version", "word"), [("cri-o", "1.35.6", "CRI-O"), ("docker", "27.0.1", "cri-dockerd")]
)
def test_runtime_that_an_update_would_harm_gets_none(build, name, version, word):
    rig = build(runtime=RuntimeSettings(name=name, version=version))
    rig.machine.plug_memory("2Gi")
    assert word in rig.json("run --once")["skipped"][0]["reason"]
    assert not rig.node.runtime.calls["UpdateContainerResources"]
    assert rig.pods.container(MAIN).score() == NEW_SCORE


def test_openshift_shared_cpu_container_gets_no_update(build):
    container = Container("main", {"memory": "512Mi"}, env={"OPENSHIFT_SHARED_CPUS": "1"})
    rig = build(
        runtime=RuntimeSettings(name="cri-o", version="1.36.3"), pods=(Pod("web", containers=(container,)),)
    )
    rig.machine.plug_memory("2Gi")
    assert "CPU set" in rig.json("run --once")["skipped"][0]["reason"]
    assert not rig.node.runtime.calls["UpdateContainerResources"]


@pytest.mark.parametrize("handler", ["kata", "runsc"])
def test_sandboxed_container_is_skipped_with_the_reason(build, handler):
    rig = build(pods=(Pod("web", requests={"memory": "512Mi"}, runtime_handler=handler),))
    rig.machine.plug_memory("2Gi")
    report = rig.json("run --once")
    assert [change for change in report["changes"] if change["kind"] == "container"] == []
    assert handler in report["skipped"][0]["reason"]


@pytest.mark.parametrize("where", ["node", "pod"])
@pytest.mark.parametrize(
    ("switch", "expected"),
    [("update_oom_scores", (OLD_SCORE, NEW_SWAP)), ("update_swap_limits", (NEW_SCORE, OLD_SWAP))],
)
def test_each_kind_of_update_can_be_turned_off(build, where, switch, expected):
    annotations = {f"hotplug.internal/{switch.replace('_', '-')}": "false"} if where == "pod" else {}
    pod = Pod("web", requests={"memory": "512Mi"}, annotations=annotations)
    rig = build(pods=(pod,), settings={switch: where == "pod"})
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert values(rig) == expected


def many(count):
    return (Pod("app", requests={"memory": "8Mi"}, replicas=count),)


def test_hanging_updates_hold_up_no_score_and_what_is_left_is_reported(build):
    rig = build(pods=many(110))
    rig.start(cri_timeout=1)
    rig.node.runtime.hang()
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: "Stale values remain" in rig.condition()["message"])
    containers = [pod.containers["main"] for pod in rig.pods]
    assert {container.score() for container in containers} == {998}
    process = containers[0].exec()
    rig.wait_for(lambda: containers[0].score(process) == 998)
    assert rig.node.runtime.calls["UpdateContainerResources"] < 30
    rig.node.heal()
    rig.node.wait_converged()
    rig.wait_reason("UpToDate")


def test_hanging_status_calls_hold_up_no_known_container(rig):
    rig.start(cri_timeout=0.5)
    rig.machine.plug_memory("1Gi")
    rig.node.wait_converged()
    rig.node.runtime.hang(method="ContainerStatus")
    rig.pods.add(*many(100))
    rig.wait_for(lambda: rig.condition()["reason"] in ("ContainersUnchecked", "ContainerUpdateFailed"))
    rig.machine.plug_memory("1Gi")
    rig.wait_for(lambda: values(rig) == (NEW_SCORE, NEW_SWAP))


@pytest.mark.parametrize("lost", ["scores.json", "*.json"])
def test_values_of_an_earlier_size_are_corrected_after_the_record_is_cut_short(rig, lost):
    rig.machine.plug_memory("1Gi")
    rig.run("run --once")
    for path in (rig.node.sysroot / "run/hotplug").glob(lost):
        path.write_text(path.read_text()[:20])
    rig.machine.plug_memory("1Gi")
    rig.run("run --once")
    assert values(rig) == (NEW_SCORE, NEW_SWAP)


def test_a_container_that_a_pause_leaves_stale_is_reported(rig):
    rig.machine.plug_memory("512Mi")
    rig.run("run --once")
    rig.api.annotate("hotplug.internal/paused", "true")
    rig.node.kubelet.restart_container(MAIN)
    rig.run("run --once")
    assert (rig.condition()["reason"], values(rig)) == ("ContainersStale", (OLD_SCORE, OLD_SWAP))


def test_a_stale_limit_is_still_known_after_more_resizes_than_the_history_holds(build):
    rig = build(runtime=RuntimeSettings(name="cri-o", version="1.36.3"))
    rig.machine.plug_memory("512Mi")
    rig.run("run --once")
    rig.node.runtime.fail()
    for _ in range(11):
        rig.machine.plug_memory("128Mi")
        rig.run("run --once", code=1)
    rig.node.heal()
    rig.machine.plug_memory("128Mi")
    rig.run("run --once")
    assert values(rig) == (NEW_SCORE, NEW_SWAP)


@pytest.mark.parametrize("oci", ["runc", "crun"])
@pytest.mark.parametrize("own", ["/system.slice/hotplug.service", "/kubepods.slice/pod.slice/own.scope"])
def test_containers_are_corrected_from_a_private_cgroup_namespace(build, oci, own):
    rig = build(runtime=RuntimeSettings(oci=oci))
    container = rig.pods.container(MAIN)
    seen = posixpath.relpath(f"/{container.cgroup}", own)
    rig.node.tree.write(f"proc/{container.pid}/cgroup", f"0::/{seen}")
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert (values(rig), rig.condition()["reason"]) == ((NEW_SCORE, NEW_SWAP), "UpToDate")


@pytest.mark.parametrize("path", ["/", "/elsewhere/{}", "/other.scope"])
def test_a_container_whose_cgroup_cannot_be_found_is_reported(rig, path):
    container = rig.pods.container(MAIN)
    rig.node.tree.write(f"proc/{container.pid}/cgroup", "0::" + path.format(container.id))
    rig.node.tree.write(f"sys/fs/cgroup/{container.cgroup}/cgroup.procs", "0")
    rig.start(cri_timeout=1)
    assert MAIN in rig.wait_reason("ContainersUnchecked")["message"]


@pytest.mark.parametrize("left", ["a zombie", "nothing", "processes that are out of sight"])
def test_a_container_that_has_just_crashed_is_not_reported_as_unchecked(rig, left):
    container, tree = rig.pods.container(MAIN), rig.node.tree
    hidden = left.startswith("processes")
    tree.write(f"sys/fs/cgroup/{container.cgroup}/cgroup.procs", "0" * hidden)
    tree.remove(f"proc/{container.pid}")
    if left == "a zombie":
        stat = f"{container.pid} (app) Z 1 1 1 0 -1 4228108{' 0' * 43}"
        tree.add(f"proc/{container.pid}", {"stat": stat, "comm": "app", "cgroup": f"0::/{container.cgroup}"})
    assert [each["reason"] for each in rig.json("plan")["problems"]] == ["ContainersUnchecked"] * hidden


def test_a_pass_that_keeps_failing_is_reported(rig):
    rig.start(cri_timeout=1)
    rig.machine.plug_memory("2Gi")
    rig.node.wait_converged()
    with pass_lock(rig.wiring().sysroot, "containers", wait=30):
        assert "another hotplug" in rig.wait_reason("ContainersUnchecked")["message"]
    rig.wait_reason("UpToDate")


@pytest.mark.parametrize("added", [None, "2Gi"])
def test_what_a_plugin_set_is_left_alone_and_listed(rig, added):
    rig.pods.container(MAIN).adjust(score=100, swap_max=1 << 26)
    if added:
        rig.machine.plug_memory(added)
    skipped = [
        each["reason"].split()[0] for each in rig.json("run --once")["skipped"] if each["name"] == MAIN
    ]
    assert skipped == ["oom_score_adj", "memory.swap.max"]
    assert (values(rig), rig.condition()["reason"]) == ((100, 1 << 26), "UpToDate")


@pytest.mark.parametrize("clock_jump", [0, -3600])
def test_values_from_a_kubelet_that_hotplug_never_saw_are_corrected(rig, clock_jump):
    rig.machine.plug_memory("2Gi")
    rig.node.clock.advance(5)
    rig.node.clock.jump(clock_jump)
    rig.node.kubelet.restart()
    rig.node.kubelet.step()
    rig.run("run --once")
    assert values(rig) == (NEW_SCORE, NEW_SWAP)


def test_an_update_of_memory_high_alone_keeps_the_swap_limit_on_cri_o(build):
    rig = build(
        runtime=RuntimeSettings(name="cri-o", version="1.36.3"),
        kubelet=kubelet(memory_qos=True),
        pods=(Pod("web", requests={"memory": "512Mi"}),),
        settings={"update_swap_limits": False},
    )
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    (update,) = rig.node.runtime.updates
    assert (update.unified["memory.swap.max"], values(rig)) == (str(OLD_SWAP), (NEW_SCORE, OLD_SWAP))


def test_on_cri_o_a_sandbox_is_told_by_its_runtime_class(build):
    pod = Pod("web", requests={"memory": "512Mi"}, runtime_handler="kata")
    rig = build(runtime=RuntimeSettings(name="cri-o", version="1.36.3"), pods=(pod,))
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert (values(rig), rig.condition()["reason"]) == ((OLD_SCORE, OLD_SWAP), "UpToDate")


def test_under_crun_an_exec_process_is_corrected_but_not_one_that_chose_the_same_score(build):
    rig = build(runtime=RuntimeSettings(oci="crun"))
    container = rig.pods.container(MAIN)
    container.choose_score(-998, chooser := container.fork())
    rig.start()
    rig.machine.plug_memory("2Gi")
    rig.node.wait_converged()
    process = container.exec()
    rig.wait_for(lambda: container.score(process) == NEW_SCORE)
    assert container.score(chooser) == -998


def test_under_crun_a_node_that_was_never_resized_is_not_swept(build):
    rig = build(runtime=RuntimeSettings(oci="crun"))
    rig.pods.container(MAIN).exec()
    plan = rig.wiring().reconcilers()[1].preview().plan
    assert (plan.changes, plan.skipped, plan.requeue_after) == ((), [], None)


@pytest.mark.parametrize(("count", "lines"), [(10, ["container"] * 10), (11, ["containers"])])
def test_more_than_ten_corrected_containers_share_one_log_line(build, count, lines):
    rig = build(pods=many(count), kubelet=kubelet(swap_behavior="NoSwap"))
    rig.machine.plug_memory("2Gi")
    with capture_logs() as log:
        rig.start()
        rig.wait_for(lambda: sum(line.get("kind") == "container" for line in log) >= count)
        rig.stop()
    shown = [line.get("kind", "") for line in log if line["log_level"] == "info"]
    assert [kind for kind in shown if kind.startswith("container")] == lines


def test_healthy_containers_are_corrected_while_the_status_of_others_hangs(build):
    rig = build(pods=(Pod("sick", requests={"memory": "8Mi"}, replicas=3), *many(57)))
    for number in range(3):
        rig.node.runtime.hang(method="ContainerStatus", container=f"default/sick-{number}/main")
    rig.start(cri_timeout=600)
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: len(rig.node.runtime.updates) == 57)
    rig.wait_for(lambda: "3 containers (default/sick-0/main" in rig.condition()["message"])
    assert rig.node.runtime.calls["ContainerStatus"] == 60


def test_a_retry_is_made_though_pods_keep_arriving(rig):
    arrivals = itertools.count()

    def churn(write):
        if write.kind == "cri" and write.target != MAIN:
            rig.pods.delete(write.target.rpartition("/")[0])
            rig.pods.add(Pod(f"job-{next(arrivals)}", requests={"memory": "8Mi"}))

    rig.pods.add(*many(5))
    rig.node.on_write(churn, until_healed=True)
    rig.node.runtime.fail(1, container=MAIN)
    rig.start()
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: values(rig) == (NEW_SCORE, NEW_SWAP))
    rig.node.heal()


def test_a_sandbox_list_that_is_too_large_to_receive_stops_nothing(rig):
    for number in range(4500):
        rig.node.runtime.add_sandbox(f"{number:064x}", "x" * 4000)
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert values(rig) == (NEW_SCORE, NEW_SWAP)


@pytest.mark.parametrize("inherited", [-999, -1000], ids=["conmon", "conmon-rs"])
def test_under_crun_an_exec_process_from_either_monitor_is_corrected(build, inherited):
    rig = build(runtime=RuntimeSettings(name="cri-o", version="1.36.3", oci="crun"))
    container = rig.pods.container(MAIN)
    process = container.exec()
    rig.node.processes.choose_score(rig.node.processes.shim, -1000)
    rig.node.tree.write(f"proc/{process.pid}/oom_score_adj", inherited)
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert container.score(process) == NEW_SCORE


@pytest.mark.parametrize("shared", [False, True], ids=["runwasi", "gVisor"])
def test_a_listed_handler_gets_its_score_whatever_its_shim(build, shared):
    pod = Pod("web", requests={"memory": "512Mi"}, runtime_handler="other")
    rig = build(pods=(pod,), settings={"runtime_handlers": ["other"]})
    container = rig.pods.container(MAIN)
    if shared:  # the sandbox's one process is in the cgroup of the pod's pause container
        rig.node.tree.write(f"proc/{container.pid}/cgroup", f"0::/{rig.pods.get('web').cgroup}/{'5' * 64}")
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    assert (values(rig), rig.condition()["reason"]) == ((NEW_SCORE, OLD_SWAP), "UpToDate")
    assert not rig.node.runtime.updates


def test_a_crowded_cgroup_is_listed_only_a_few_times_from_a_private_cgroup_namespace(rig):
    container, listings = rig.pods.container(MAIN), []
    processes = [*container.processes, *(container.fork() for _ in range(200))]
    for process in processes:
        rig.node.tree.write(f"proc/{process.pid}/cgroup", f"0::/../../{container.cgroup}")

    class Counting(SimSysroot):
        def read_file(self, path, **options):
            listings.append(path.endswith("cgroup.procs"))
            return super().read_file(path, **options)

    rig.machine.plug_memory("2Gi")
    with Wiring(Counting(rig.node.sysroot), Settings()) as wiring:
        wiring.reconcilers()[1].run()
    assert {container.score(process) for process in processes} == {NEW_SCORE}
    assert sum(listings) < 10


def test_many_failing_containers_share_one_warning(build):
    rig = build(pods=many(40))
    rig.node.runtime.fail()
    with capture_logs() as log:
        rig.start()
        rig.machine.plug_memory("2Gi")
        rig.wait_for(lambda: rig.node.runtime.calls["UpdateContainerResources"] > 200, 60)
        rig.stop()
    assert len({line["error"] for line in log if line["event"] == "update failed"}) == 1
    assert sum(line["event"] == "update failed" for line in log) < 40
