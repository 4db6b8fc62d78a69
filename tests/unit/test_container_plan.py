"""What each container is given. The figures are a real node's, before and after a 2 GiB DIMM."""

from dataclasses import replace

import pytest

from hotplug.model.kubelet import KubeletConfig
from hotplug.model.pod import Container, ContainerSpec, Pod, Runtime
from hotplug.model.settings import Settings
from hotplug.planning.containers.plan import ContainerSnapshot, plan_containers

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
CONTAINERD = Runtime("containerd", "1.7.24")


def case(*, size=AFTER, pod=None, container=None, runtime=CONTAINERD, written=(), **settings):
    snapshot = ContainerSnapshot(
        size=size,
        kubelet_size=BEFORE,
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
    "a score that the process chose": (case(container={"scores": {1: -500}}), SWAP, True, ""),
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
