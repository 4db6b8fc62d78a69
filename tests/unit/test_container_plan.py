"""What each container is given. The figures are a real node's, before and after a 2 GiB DIMM."""

from dataclasses import replace

import pytest

from hotplug.model.kubelet import KubeletConfig
from hotplug.model.pod import Container, ContainerSpec, Pod, Runtime
from hotplug.model.settings import Settings
from hotplug.model.state import SizeHistory
from hotplug.planning.containers.plan import plan_containers
from hotplug.planning.containers.values import ContainerSnapshot

MI = 1 << 20
BEFORE = {"cpu": 2000, "memory": 2000490496, "swap": 2147479552}
AFTER = BEFORE | {"memory": 4147974144}
POD = Pod(
    name="web",
    uid="u",
    qos="Burstable",
    containers=(ContainerSpec(name="main", requests={"memory": 512 * MI}, memory_limit=1024 * MI),),
)
CONTAINER = Container(
    id="c",
    pod_uid="u",
    name="main",
    label="default/web/main",
    created_score=732,
    cgroup="/c",
    scores={1: 732},
    limits={"memory.swap.max": 576315392},
)
SCORE, SWAP = {"oom_score_adj": 871}, {"memory.swap.max": 277947563}
PLUGIN_SCORE = {"created_score": 100, "scores": {1: 100}, "requested": {"oom_score_adj": 732}}
PLUGIN_SWAP = {"limits": {"memory.swap.max": 64 * MI}, "requested": {"memory.swap.max": 576318311}}
AT_1_GIB = {"created_score": 500, "scores": {1: 500}, "limits": {"memory.swap.max": 1073737728}}
ASKED = {"requested": {"oom_score_adj": 500, "memory.swap.max": 1073739776}}
EXEC = {"inheritors": frozenset({2})}
CONTAINERD = Runtime("containerd", "1.7.24")


def case(
    *, size=AFTER, pod=None, container=None, runtime=CONTAINERD, written=(), earlier=(), started=0, **settings
):
    snapshot = ContainerSnapshot(
        size=size,
        kubelet_size=BEFORE,
        history=SizeHistory(memory=tuple({BEFORE["memory"], size["memory"], *earlier}), swap=(size["swap"],)),
        kubelet_started_at=started,
        page_size=4096,
        config=KubeletConfig(limited_swap=True),
        version=(1, 34),
        runtime=runtime,
        pods={"u": replace(POD, **pod or {})},
        containers=[replace(CONTAINER, **container or {})],
        written={"c": written},
    )
    return snapshot, Settings(**settings)


# The values to write, whether the runtime is told, and words of the reason for a skip.
CASES = {
    "no resize": (case(size=BEFORE), {}, None, ""),
    "more memory": (case(), SCORE | SWAP, True, ""),
    "a score that the process chose": (case(container={"scores": {1: -500}}), SWAP, True, "somebody chose"),
    "a plugin's score with no resize": (
        case(size=BEFORE, container=PLUGIN_SCORE),
        {},
        None,
        "somebody chose",
    ),
    "a plugin's score": (case(container=PLUGIN_SCORE), SWAP, True, "somebody chose"),
    "a plugin's swap with no resize": (case(size=BEFORE, container=PLUGIN_SWAP), {}, None, "somebody chose"),
    "a plugin's swap": (case(container=PLUGIN_SWAP), SCORE, True, "somebody chose"),
    "the values of an earlier size": (case(container=AT_1_GIB, earlier=[1024 * MI]), SCORE | SWAP, True, ""),
    "an earlier kubelet's own request": (
        case(size=BEFORE, container=AT_1_GIB | ASKED, started=1),
        {"oom_score_adj": 732, "memory.swap.max": 576318311},
        True,
        "",
    ),
    "a pod resized in place on a node that never was": (
        case(size=BEFORE, container={"created_score": 500, "scores": {1: 500}} | ASKED),
        {},
        None,
        "oom_score_adj left as is",
    ),
    "crun's exec": (case(container={"scores": {1: 871, 2: -998}, "limits": {}} | EXEC), SCORE, False, ""),
    "crun's exec with no resize": (
        case(size=BEFORE, container={"scores": {1: 732, 2: -998}} | EXEC),
        {},
        None,
        "",
    ),
    "a runtime class with no handler": (case(pod={"runtime_class": "kata"}), {}, None, "class, kata"),
    "a score of ours from another size": (
        case(container={"scores": {1: 800}}, written=[800]),
        SCORE | SWAP,
        True,
        "",
    ),
    "a probe's process with the old score": (
        case(container={"scores": {1: 871, 2: 732}, "limits": {}}),
        SCORE,
        False,
        "",
    ),
    "scores switched off": (case(update_oom_scores=False), SWAP, True, ""),
    "swap switched off for the pod": (case(pod={"update_swap_limits": False}), SCORE, True, ""),
    "an old CRI-O": (case(runtime=Runtime("cri-o", "1.35.6")), SCORE, False, "take the container's swap"),
    "shared CPUs": (case(container={"shares_cpus": True}), SCORE, False, "reset its CPU set"),
    "a sandbox": (case(container={"handler": "kata"}), {}, None, "kata"),
    "no cgroup of its own": (case(container={"cgroup": None}), {}, None, "not in a cgroup"),
    "an unknown pod": (case(container={"pod_uid": "other"}), {}, None, "not known yet"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_container_gets_what_a_new_kubelet_would_give_it_where_that_is_safe(name):
    given, values, told, skip = CASES[name]
    plan = plan_containers(*given)
    assert {change.field: change.desired for change in plan.changes} == values
    assert [update.tell_runtime for update in plan.updates] == ([] if told is None else [told])
    assert [skip in each.reason for each in plan.skipped] == [True] * bool(skip)


# Whether it is reported as stale, and whether as unchecked.
UNDONE = {
    "a plugin's values": (case(container=PLUGIN_SCORE | PLUGIN_SWAP), False, False),
    "an old CRI-O": (case(runtime=Runtime("cri-o", "1.35.6")), True, False),
    "an old CRI-O, given up on": (
        case(runtime=Runtime("cri-o", "1.35.6"), update_swap_limits=False),
        False,
        False,
    ),
    "a known sandbox": (case(container={"handler": "kata"}), False, False),
    "perhaps a sandbox": (case(container={"handler": "other"}), False, True),
    "a sandbox with no resize": (case(size=BEFORE, container={"handler": "other"}), False, False),
    "a sandbox whose values no size moves": (
        case(container={"handler": "other"}, pod={"qos": "Guaranteed"}),
        False,
        False,
    ),
    "a sandbox, given up on": (
        case(container={"handler": "other"}, pod={"update_oom_scores": False, "update_swap_limits": False}),
        False,
        False,
    ),
    "no cgroup, even with no resize": (case(size=BEFORE, container={"cgroup": None}), False, True),
    "an unknown pod": (case(container={"pod_uid": "other"}), False, True),
    "an unknown pod with no resize": (case(size=BEFORE, container={"pod_uid": "other"}), False, False),
}


@pytest.mark.parametrize("name", UNDONE)
def test_a_container_that_is_left_stale_or_may_be_is_a_problem(name):
    given, stale, unchecked = UNDONE[name]
    plan = plan_containers(*given)
    assert (bool(plan.stale), bool(plan.unchecked)) == (stale, unchecked)
