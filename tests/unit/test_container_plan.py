"""What each container is given, and what it is spared."""

from dataclasses import replace

import pytest

from hotplug.model.kubelet import KubeletConfig
from hotplug.model.pod import ContainerSpec, Runtime
from hotplug.model.settings import Settings
from hotplug.planning.containers.pace import Pace
from hotplug.planning.containers.plan import plan_containers
from hotplug.planning.containers.snapshot import GivenValues
from hotplug.planning.containers.steps import UpdateContainer, WriteLimits
from tests.unit.container_snapshots import AFTER, BEFORE, CONTAINER, CONTAINERD, MI, POD, snapshot_of

SCORE, SWAP = {"oom_score_adj": 871}, {"memory.swap.max": 277947563}
PLUGIN_SCORE = {"created_score": 100, "scores": {1: 100}, "requested": {"oom_score_adj": 732}}
PLUGIN_SWAP = {"limits": {"memory.swap.max": 64 * MI}, "requested": {"memory.swap.max": 576318311}}
AT_1_GIB = {"created_score": 500, "scores": {1: 500}, "limits": {"memory.swap.max": 1073737728}}
ASKED = {"requested": {"oom_score_adj": 500, "memory.swap.max": 1073739776}}
EXEC = {"inheritors": frozenset({2})}
GPU = {"env_names": frozenset({"NVIDIA_VISIBLE_DEVICES"})}
# From 1.37 a kubelet can count the memory of a pod's claims too, which our formula does not.
CLAIMED = {"created_score": 430, "scores": {1: 430}, "requested": {"oom_score_adj": 430}}
GVISOR = {"handler": "runsc", "runtime_type": "io.containerd.runsc.v1"}
LARGER = ContainerSpec(name="db", requests={"memory": 1024 * MI})


def case(
    *,
    size=AFTER,
    pod=None,
    container=None,
    runtime=CONTAINERD,
    written=(),
    earlier=(),
    started=0,
    version=(1, 34),
    **settings,
):
    snapshot = snapshot_of(
        size=size,
        earlier=earlier,
        kubelet_started_at=started,
        runtime=runtime,
        version=version,
        config=KubeletConfig(limited_swap=True, gates={"MemoryQoS": False}),
        pods={"u": replace(POD, **pod or {})},
        containers=[replace(CONTAINER, **container or {})],
        given=GivenValues({"c": tuple(written)}, {}),
    )
    return snapshot, Settings(**settings), Pace.of_command()


# The values to write, whether the runtime is called, and words of the reason for a skip.
CASES = {
    "no resize": (case(size=BEFORE), {}, False, ""),
    "more memory": (case(), SCORE | SWAP, True, ""),
    "a score that the process chose": (case(container={"scores": {1: -500}}), SWAP, True, "somebody chose"),
    "a plugin's score with no resize": (
        case(size=BEFORE, container=PLUGIN_SCORE),
        {},
        False,
        "somebody chose",
    ),
    "a plugin's score": (case(container=PLUGIN_SCORE), SWAP, True, "somebody chose"),
    "a plugin's swap with no resize": (case(size=BEFORE, container=PLUGIN_SWAP), {}, False, "somebody chose"),
    "a plugin's swap": (case(container=PLUGIN_SWAP), SCORE, False, "somebody chose"),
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
        False,
        "oom_score_adj left as is",
    ),
    "a pod resized in place, and then its node": (
        case(container=AT_1_GIB | ASKED, pod={"spec_changed": True}),
        SCORE | SWAP,
        True,
        "",
    ),
    "a score from another formula": (case(container=CLAIMED), SWAP, True, "the kubelet asked for"),
    "a score that counts a claim, from an earlier kubelet": (
        case(container=CLAIMED, pod={"has_claims": True}, version=(1, 37), started=1),
        SWAP,
        True,
        "the kubelet asked for",
    ),
    "a score from an earlier kubelet of an unknown release": (
        case(container=CLAIMED, version=(1, 99), started=1),
        SWAP,
        True,
        "the kubelet asked for",
    ),
    "a listed shim that makes ordinary containers": (
        case(
            container={"handler": "spin", "runtime_type": "io.containerd.spin.v2"}, runtime_handlers=("spin",)
        ),
        SCORE,
        False,
        "only its OOM score",
    ),
    "a listed gVisor, whose process has the pod's lowest score": (
        case(
            container=GVISOR | {"shares_process": True, "scores": {1: 464}, "limits": {}},
            pod={"containers": (*POD.containers, LARGER)},
            runtime_handlers=("runsc",),
        ),
        {"oom_score_adj": 742},
        False,
        "only its OOM score",
    ),
    "a gVisor that is not listed": (case(container=GVISOR), {}, False, "runtime_handlers"),
    "no swap limit to change": (case(container={"limits": {}}), SCORE, False, ""),
    "crun's exec": (case(container={"scores": {1: 871, 2: -998}, "limits": {}} | EXEC), SCORE, False, ""),
    "crun's exec with no resize": (
        case(size=BEFORE, container={"scores": {1: 732, 2: -998}} | EXEC),
        {},
        False,
        "",
    ),
    "a runtime class with no handler": (case(pod={"runtime_class": "kata"}), {}, False, "class, kata"),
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
    "swap switched off for the pod": (case(pod={"update_swap_limits": False}), SCORE, False, ""),
    "an old CRI-O": (case(runtime=Runtime("cri-o", "1.35.6")), SCORE, False, "take the container's swap"),
    "shared CPUs": (
        case(container={"env_names": frozenset({"OPENSHIFT_SHARED_CPUS"})}),
        SCORE,
        False,
        "reset its CPU set",
    ),
    "a sandbox": (case(container={"handler": "kata"}), {}, False, "kata"),
    "no cgroup of its own": (case(container={"cgroup": None}), {}, False, "not in a cgroup"),
    "an unknown pod": (case(container={"pod_uid": "other"}), {}, False, "not known yet"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_container_gets_what_a_new_kubelet_would_give_it_where_that_is_safe(name):
    given, values, told, skip = CASES[name]
    plan = plan_containers(*given)
    assert {change.field: change.desired for change in plan.changes} == values
    assert any(isinstance(step, UpdateContainer) for step in plan.steps) == told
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
    "a score from another formula": (case(container=CLAIMED), False, True),
    "a score from another formula with no resize": (case(size=BEFORE, container=CLAIMED), False, False),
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


SIGNS = {
    "NVIDIA's variable": case(container=GPU),
    "another vendor's": case(container={"env_names": frozenset({"HABANA_VISIBLE_DEVICES"})}),
    "an old CUDA image": case(container={"env_names": frozenset({"CUDA_VERSION"})}),
    "NVIDIA's handler": case(container={"handler": "nvidia"}),
    "NVIDIA's class on CRI-O": case(pod={"runtime_class": "nvidia"}, runtime=Runtime("cri-o", "1.36.3")),
    "an OCI hook": case(container={"has_hooks": True}),
    "a KubeVirt machine": case(pod={"labels": {"kubevirt.io": "virt-launcher"}}),
}


@pytest.mark.parametrize("name", SIGNS)
def test_a_container_with_a_sign_of_a_granted_device_is_corrected_without_the_runtime(name):
    plan = plan_containers(*SIGNS[name])
    assert {change.field: change.desired for change in plan.changes} == SCORE | SWAP
    assert [type(step) for step in plan.steps if hasattr(step, "limits")] == [WriteLimits]


def test_a_limit_that_was_written_directly_is_checked_again_after_the_kubelet_has_caught_up():
    right = {"created_score": 871, "scores": {1: 871}, "limits": {"memory.swap.max": 277946368}}
    delays = []
    for container in (right, right | GPU):
        snapshot, *rest = case(container=container)
        delays.append(plan_containers(replace(snapshot, kubelet_size=AFTER), *rest).requeue_after)
    assert delays == [None, 10]


# The peak of its swap, and whether its limit of 550 MiB is lowered to 265.
PEAKS = {
    "it has never swapped": (0, True),
    "it has swapped a little": (100 * MI, True),
    "the new limit would leave it no margin": (250 * MI, False),
    "it has used more than the new limit": (400 * MI, False),
    "the kernel cannot tell": (None, False),
}


@pytest.mark.parametrize("name", PEAKS)
def test_a_swap_limit_is_never_lowered_to_near_the_containers_peak(name):
    peak, lowered = PEAKS[name]
    plan = plan_containers(*case(container={"peaks": {"memory.swap.max": peak}}))
    assert {change.field: change.desired for change in plan.changes} == (SCORE | SWAP if lowered else SCORE)
    kept = [(each.field, each.current, each.desired) for each in plan.kept]
    assert kept == ([] if lowered else [("memory.swap.max", 576315392, 277947563)])
    assert (plan.skipped, plan.problems) == ([], ())


@pytest.mark.parametrize("peak", [260 * MI, None])
def test_a_swap_limit_is_raised_whatever_the_peak(peak):
    container = {"limits": {"memory.swap.max": 277946368}, "peaks": {"memory.swap.max": peak}}
    plan = plan_containers(*case(size=BEFORE, earlier=[AFTER["memory"]], container=container))
    assert ([change.desired for change in plan.changes], plan.kept) == ([576318311], [])


@pytest.mark.parametrize(
    ("peak", "memory_limit", "kind"),
    [
        (0, 1024 * MI, UpdateContainer),
        (MI, 1024 * MI, WriteLimits),
        (None, 1024 * MI, WriteLimits),
        (MI, 0, UpdateContainer),
    ],
)
def test_one_that_has_a_memory_limit_and_may_be_swapping_is_sent_no_update(peak, memory_limit, kind):
    pod = {"containers": (replace(POD.containers[0], memory_limit=memory_limit),)}
    container = {"limits": {"memory.swap.max": 277946368}, "peaks": {"memory.swap.max": peak}}
    plan = plan_containers(*case(size=BEFORE, earlier=[AFTER["memory"]], pod=pod, container=container))
    assert [type(step) for step in plan.needed] == [kind]
    assert plan.requeue_after == (10 if kind is WriteLimits else None)


@pytest.mark.parametrize(("peak", "lowered"), [(200 * MI, True), (2000 * MI, False), (None, False)])
def test_memory_high_is_never_lowered_to_near_the_containers_peak(peak, lowered):
    # 512 MiB and nine tenths of the rest of the node's memory, in whole pages.
    at_4_gib, at_2_gib = 3786862592, 1854128128
    container = replace(CONTAINER, limits={"memory.high": at_4_gib}, peaks={"memory.high": peak})
    snapshot = snapshot_of(
        size=BEFORE,
        earlier=[AFTER["memory"]],
        config=KubeletConfig(gates={"MemoryQoS": True}),
        pods={"u": replace(POD, containers=(ContainerSpec(name="main", requests={"memory": 512 * MI}),))},
        containers=[container],
    )
    plan = plan_containers(snapshot, Settings(), Pace.of_command())
    assert [change.desired for change in plan.changes] == ([at_2_gib] if lowered else [])
    assert [each.current for each in plan.kept] == ([] if lowered else [at_4_gib])
