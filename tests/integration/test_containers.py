import pytest

from hotplug.sim import Container, Pod, RuntimeSettings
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
    assert values(rig, "default/zed/main") == (NEW_SCORE, NEW_SWAP)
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
