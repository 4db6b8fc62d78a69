"""`plan`: on the node, and from a laptop through the daemon."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hotplug.cluster.api import Api
from hotplug.cluster.client import Cluster
from hotplug.cluster.plans import ask_for_plan
from hotplug.cluster.requests import RemoteRequests
from hotplug.daemon.plans import PlanResponder
from hotplug.host.clock import Clock
from hotplug.model.errors import HotplugError
from hotplug.model.plan_request import PLAN, PLAN_REQUEST, PlanRequest
from hotplug.model.quantity import Amount
from hotplug.model.request import Request, Verb
from hotplug.sim import Pod
from tests.integration.rig import EVERY_CLASS, WEB

MIB, GIB = 1 << 20, 1 << 30
REPLICAS = Pod("api", replicas=20, requests={"memory": "32Mi"}, limits={"memory": "64Mi"})


def afar(rig, words):
    return json.loads(rig.from_laptop(f"{words} -o json").stdout)


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def left_on_node(rig):
    return {PLAN, PLAN_REQUEST} & set(rig.api.annotations)


class SkippingClock(Clock):
    seconds = 0

    def uptime(self):
        return self.seconds

    def sleep(self, _):
        self.seconds += 10


def test_sizes_with_a_sign_are_relative(build):
    rig = build(cpus=4, max_cpus=8, memory="4Gi")
    plan = rig.json("plan --memory +2Gi --cpus -2")
    assert plan == rig.json("plan --memory 6Gi --cpus 2")
    sizes = plan["sizes"]
    assert sizes["supposed"] == {"cpus": 2, "memory_bytes": sizes["actual"]["memory_bytes"] + 2 * GIB}
    assert (sizes["target"], sizes["advertised"]) == (sizes["supposed"], sizes["actual"])
    assert (plan["what_if"], rig.json("plan")["what_if"]) == (True, False)
    assert {each["type"]: each["status"] for each in plan["conditions"]}["HotUnplugDetected"]
    assert "the machine has 4." in rig.run("plan --cpus -4", code=2).stderr
    assert "the machine has 4 GiB" in rig.run("plan --memory -4Gi", code=2).stderr
    assert "smaller change" in rig.run("plan --memory +9Ei", code=2).stderr


def test_answer_comes_first_and_replicas_share_their_lines(build):
    rig = build(pods=(*EVERY_CLASS, REPLICAS))
    lines = words(rig.run("plan --memory +2Gi").stdout)
    assert lines[0] == "What if sim went from 2 CPUs and 2 GiB to 2 CPUs and 4 GiB?"
    assert (
        "Containers 23 would change, with 23 new OOM scores and 23 lower swap limits; 2 left alone" in lines
    )
    assert sum(line.startswith("default/api-*/main (20)") for line in lines) == 2
    assert "default/fixed/main: its pod is Guaranteed, so it has a fixed OOM score and no swap" in lines
    assert len(lines) < 45
    assert sum("oom_score_adj" in line for line in words(rig.run("plan --memory +2Gi -v").stdout)) == 23


def test_many_different_containers_still_fit_on_a_screen(build):
    rig = build(pods=tuple(Pod(f"app{n}", requests={"memory": f"{10 + 2 * n}Mi"}) for n in range(30)))
    lines = words(rig.run("plan --memory +2Gi").stdout)
    assert "and 24 more containers" in lines
    assert len(lines) < 45


def test_names_the_pods_that_would_no_longer_fit(build):
    rig = build(cpus=4, pods=(Pod("small", requests={"cpu": "100m"}), Pod("wide", requests={"cpu": "3"})))
    plan = rig.json("plan --cpus -2")
    assert (plan["refused_pods"], plan["refused_pods_may_differ"]) == (["default/wide"], False)
    assert "Running pods 1 would no longer fit: default/wide" in words(rig.run("plan --cpus -2").stdout)
    assert rig.json("plan --cpus +1")["refused_pods"] == []


def test_pending_pods_that_would_fit_are_those_that_then_run(build):
    rig = build(pods=(WEB, Pod("big", replicas=3, requests={"memory": "3Gi"})))
    assert rig.json("plan --memory +6Gi")["pending_pods"] is None
    assert "not known: that takes a kubeconfig" in rig.run("plan --memory +6Gi").stdout
    rig.start()
    assert afar(rig, "plan --memory +1Gi")["pending_pods"] == {"total": 3, "would_fit": [], "unjudged": 0}
    foreseen = afar(rig, "plan --memory +6Gi")["pending_pods"]["would_fit"]
    assert "2 of 3 would fit: default/big-" in rig.from_laptop("plan --memory +6Gi").stdout
    rig.machine.plug_memory("6Gi")
    rig.node.wait_converged()
    rig.wait_for(lambda: foreseen == [p.key for p in rig.pods if "big" in p.name and p.phase == "Running"])


def test_no_pending_pod_is_promised_room_that_the_node_would_not_get(build):
    rig = build(policy="absent", pods=(Pod("big", requests={"memory": "3Gi"}),))
    rig.start()
    plan = afar(rig, "plan --memory +6Gi")
    assert (plan["pending_pods"], plan["problems"][0]["reason"]) == (None, "NoHoldPolicy")


def test_from_afar_it_is_the_nodes_own_plan_and_changes_nothing(build):
    rig = build(pods=EVERY_CLASS)
    rig.start()
    rig.node.wait_converged()
    before = rig.node.observed(), dict(rig.api.annotations), list(rig.api.events)
    for size in ("--memory +2Gi --cpus +1", "--cpus -1", ""):
        assert afar(rig, f"plan {size}") | {"pending_pods": None} == rig.json(f"plan {size}")
    assert (rig.node.observed(), rig.api.annotations, rig.api.events) == before
    assert rig.conditions_ever_true() == set()
    assert "the machine has 2." in rig.from_laptop("plan --cpus -2", code=2).stderr
    rig.from_laptop("plan --cpus +1 --exit-code", code=3)
    assert not left_on_node(rig)


def test_plan_neither_waits_for_nor_disturbs_a_shrink(build):
    rig = build(cpus=4, pods=(Pod("wide", requests={"cpu": "3"}, disruptions_allowed=0),))
    rig.start()
    with ThreadPoolExecutor() as pool:
        shrink = pool.submit(_prepare, rig)
        rig.wait_for(lambda: rig.state().get("response"))
        request = rig.api.annotations["hotplug.internal/request"]
        assert afar(rig, "plan --memory +1Gi")["what_if"]
        assert (rig.api.annotations["hotplug.internal/request"], shrink.done()) == (request, False)
        rig.pods.set_budget("wide", 1)
        assert shrink.result().shrink_stands
    standing = rig.state()["shrink"]
    assert afar(rig, "plan --cpus +2")["sizes"]["target"]["cpus"] == 2
    assert (rig.state()["shrink"], rig.capacity("cpu")) == (standing, "2")


def _prepare(rig):
    with closing(_cluster(rig)) as cluster:
        request = Request(verb=Verb.PREPARE_SHRINK, cpus=2, evict=True, ignore_warnings=True, timeout=30)
        return RemoteRequests(cluster, rig.wiring().settings).send(request)


def _cluster(rig):
    return Cluster(Api(str(rig.node.admin_kubeconfig)), "sim")


def test_each_of_several_askers_gets_its_own_answer(build):
    rig = build(max_cpus=8)
    rig.start()

    def ask(cpus):
        with closing(_cluster(rig)) as cluster:
            request = PlanRequest(version=1, id=f"for-{cpus}", cpus=Amount(cpus))
            return ask_for_plan(cluster, request, Clock()).sizes.supposed.cpus

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(ask, (3, 4, 5))) == [3, 4, 5]
    assert not left_on_node(rig)


def test_question_of_a_later_release_is_refused_whole(rig):
    rig.start()
    rig.api.annotate(PLAN_REQUEST, '{"version": 1, "id": "a", "swap": 1}')
    assert "too old" in rig.wait_for(lambda: rig.api.annotations.get(PLAN))


@pytest.mark.parametrize("question", ["garbage", '{"version": 2, "id": "a"}'])
def test_daemon_removes_what_a_killed_command_leaves(rig, question):
    wiring, clock = rig.wiring(), SkippingClock()
    responder = PlanResponder(wiring.cluster, planner=None, clock=clock)
    rig.api.annotate(PLAN_REQUEST, question)
    wiring.cluster().fetch_node()
    clock.seconds += responder.respond()
    assert PLAN_REQUEST in left_on_node(rig)
    assert responder.respond() is None
    assert not left_on_node(rig)


def test_with_no_daemon_to_answer_it_says_so_and_leaves_nothing(rig):
    assert "no daemon is running on sim" in rig.from_laptop("plan", code=1).stderr
    with closing(_cluster(rig)) as cluster, pytest.raises(HotplugError, match="does not answer"):
        ask_for_plan(cluster, PlanRequest(version=1, id="a"), SkippingClock())
    assert not left_on_node(rig)


def test_condition_and_status_name_the_same_pods_and_admit_to_a_tie(build):
    rig = build(
        cpus=4, pods=(Pod("z", requests={"cpu": "1500m"}), Pod("a", replicas=9, requests={"cpu": "200m"}))
    )
    for pod in rig.pods:
        pod.created = "2026-01-01T00:00:00Z"
        rig.node.kubelet.publish(pod)
    rig.start()
    rig.machine.offline_cpus([2, 3])
    message = rig.wait_reason("PodsDoNotFit")["message"]
    assert "would fail default/z. It may fail others instead" in message
    status = rig.json("status")
    assert (status["refused_pods"], status["refused_pods_may_differ"]) == (["default/z"], True)


def test_falling_swap_limits_stand_beside_the_swap_in_use_and_kept_ones_beside_their_reason(build):
    rig = build(pods=(Pod("web", replicas=3, requests={"memory": "400Mi"}, limits={"memory": "420Mi"}),))
    heavy, light, _ = names = [f"{pod.key}/main" for pod in rig.pods]
    rig.pods.container(heavy).use_swap(300 * MIB)
    for in_use in (20 * MIB, 8 * MIB):
        rig.pods.container(light).use_swap(in_use)
    rig.start()
    plan = afar(rig, "plan --memory +2Gi")
    falling = [
        (each["name"], each["in_use_bytes"], each["peak_bytes"]) for each in plan["falling_swap_limits"]
    ]
    assert falling == [(light, 8 * MIB, 20 * MIB), (names[2], 0, 0)]
    assert [(each["name"], each["field"]) for each in plan["kept"]] == [(heavy, "memory.swap.max")]
    text = "\n".join(words(rig.from_laptop("plan --memory +2Gi").stdout))
    assert "default/web-*/main (2) 429 MiB → 207 MiB up to 8 MiB up to 20 MiB" in text
    assert f"{heavy}: memory.swap.max stays at 429 MiB, not 207 MiB: it has used too much swap" in text
    assert not rig.events("ContainerLimitKept")
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: (now := afar(rig, "plan"))["kept"] == plan["kept"] and not now["changes"])
    rig.from_laptop("plan --exit-code")
