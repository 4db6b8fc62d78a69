"""`plan` from outside the guest: what it foretells is what a real resize then does."""

import json
import sys

import pytest

from tests.e2e import oracle, pods
from tests.e2e.lab import to_bytes
from tests.e2e.machine import RUN
from tests.e2e.test_container_safety import FILL, MIB, SMALL, cgroup, root_of, wait_file

ELSEWHERE = pods.pod("elsewhere", {"memory": "64Mi"}, nodeSelector={"pool": "other"})
TOO_BIG = pods.pod("too-big", {"cpu": "2200m", "memory": "64Gi"})


def laptop(lab, words, code=0):
    where = ("lab", "--kubeconfig", RUN / "admin.conf")
    done = lab.nodelab("inside", sys.executable, "-m", "hotplug", *words.split(), *where, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def as_json(lab, words):
    return json.loads(laptop(lab, f"{words} -o json").stdout)


@pytest.mark.core
def test_what_a_laptop_is_told_comes_true(lab):
    lab.create(*pods.EVERY_CLASS)
    lab.create(pods.BIG, ELSEWHERE, TOO_BIG, wait=False)
    lab.start_daemon()
    for name in ("big", "elsewhere", "too-big"):
        lab.wait_unschedulable(name)
    lab.wait_for("the daemon's verdict", lambda: "readiness" in lab.annotations()["state"])
    before = oracle.record(lab), lab.annotations(), lab.container_ids()

    plan = as_json(lab, "plan --cpus +1 --memory +2Gi")
    assert "1 of 3 would fit: default/big" in laptop(lab, "plan --cpus +1 --memory +2Gi").stdout
    assert plan["pending_pods"] == {"total": 3, "would_fit": ["default/big"], "unjudged": 0}
    assert as_json(lab, "plan --memory +2Gi")["pending_pods"]["would_fit"] == []
    assert plan["changes"] == json.loads(lab.hotplug("plan --cpus 3 --memory 4Gi -o json").stdout)["changes"]
    assert {each["name"] for each in plan["unchanged"]} == {
        "default/guaranteed/main",
        "default/best-effort/main",
    }
    assert (oracle.record(lab), lab.annotations(), lab.container_ids()) == before
    assert "is a relative size" in laptop(lab, "wait --cpus +1", code=2).stderr

    lab.add_cpu()
    lab.add_memory(2048)
    laptop(lab, "wait --cpus 3 --memory 4Gi --timeout 3m")
    lab.wait_ready("big")
    oracle.wait_converged(lab)
    assert plan["sizes"]["target"] == {"cpus": 3, "memory_bytes": lab.mem_total()}
    assert plan["sizes"]["target_allocatable"]["memory"] == to_bytes(lab.allocatable("memory"))
    kernel = oracle.record(lab)["containers"]
    foretold = [each for each in plan["changes"] if each["kind"] == "container"]
    assert len(foretold) == 6
    for change in foretold:
        found = kernel[change["name"].removeprefix("default/")]
        if change["field"] == "oom_score_adj":
            assert found["oom"] == {change["desired"]}
        else:
            assert int(found["swap"]) == change["desired"] // 4096 * 4096
    assert {lab.pod(name)["status"]["phase"] for name in ("elsewhere", "too-big")} == {"Pending"}
    assert as_json(lab, "capacity")["memory_bytes"] == lab.mem_total()
    assert as_json(lab, "plan --cpus -1")["refused_pods"] == ["default/big"]


def test_a_prepared_shrink_outlasts_a_plan(lab):
    lab.start_daemon()
    lab.add_cpu()
    laptop(lab, "wait --cpus 3 --timeout 3m")
    laptop(lab, "shrink prepare --cpus 2")
    shrink = json.loads(lab.annotations()["state"])["shrink"]
    assert as_json(lab, "plan --cpus +2")["sizes"]["target"]["cpus"] == 2
    assert (json.loads(lab.annotations()["state"])["shrink"], lab.capacity("cpu")) == (shrink, "2")


@pytest.mark.lab(install=False, policy=False)
def test_the_charts_confined_pod_answers_and_tells_of_a_kept_limit(lab, chart):
    swapped = pods.pod("swapped", *SMALL, script=f"{FILL} count=3 && touch /idle; sleep 999999")
    lab.create(swapped, pods.pod("twin", *SMALL))
    chart.install()
    chart.wait_serving()
    wait_file(lab, f"{root_of(lab, 'swapped')}/idle")
    assert int(lab.sh(f"cat {cgroup(lab, 'swapped')}/memory.swap.peak")) > 170 * MIB

    plan = as_json(lab, "plan --memory +4Gi")
    falling = {each["name"]: each for each in plan["falling_swap_limits"]}
    assert (falling["default/twin/main"]["in_use_bytes"], "default/swapped/main" in falling) == (0, False)
    assert [each["name"] for each in plan["kept"]] == ["default/swapped/main"]
    assert not {"plan", "plan-request"} & set(lab.annotations())

    lab.add_memory(4096)
    lab.wait_equal("the kept limit", lambda: as_json(lab, "status")["kept"], plan["kept"])
