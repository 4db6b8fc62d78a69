"""The kubelet's arithmetic against numbers from its own tests and rules."""

import json
from pathlib import Path

import pytest

from hotplug.kubelet.fields import interpret
from hotplug.model import arithmetic
from hotplug.model.pod import ContainerSpec, Pod
from hotplug.model.resources import resources_for

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "kubelet-vectors.json").read_text())
VERSION = (1, 34)


def cases(name):
    return pytest.mark.parametrize(
        ("given", "expected"), [pytest.param(v["input"], v["expected"], id=v["name"]) for v in VECTORS[name]]
    )


def lone(request, limit=0, qos="Burstable", **fields):
    container = ContainerSpec(name="c", requests={"memory": request}, memory_limit=limit)
    return Pod(name="p", uid="u", qos=qos, containers=(container,), **fields), container


@cases("oom_score_adj")
def test_oom_score(given, expected):
    pod = Pod(
        name="p",
        uid="u",
        qos=given["qos"],
        containers=tuple(
            ContainerSpec(name="c", kind=each["kind"], requests={"memory": each["request"]})
            for each in given["containers"]
        ),
        requests={"memory": given.get("pod_request", 0)},
        priority=given.get("priority", 0),
        priority_class=given.get("priority_class", ""),
        static=given.get("static", False),
    )
    scores = [
        arithmetic.oom_score(pod, each, memory=given["capacity"], version=VERSION) for each in pod.containers
    ]
    assert scores == expected


@cases("swap")
def test_swap_limit(given, expected):
    pod, container = lone(given["request"], given["limit"], given["qos"], static=given["critical"])
    sizes = {"memory": given["capacity"], "swap": given["swap_total"]}
    assert arithmetic.swap_limit(pod, container, **sizes, version=VERSION) == expected


@cases("allocatable")
def test_allocatable(given, expected):
    document = {
        f"{owner}Reserved": {"cpu": f"{table['cpu_milli']}m", "memory": table["memory"]}
        for owner in ("kube", "system")
        for table in [given[f"{owner}_reserved"]]
    }
    threshold = (
        f"{given['eviction_percent']}%" if "eviction_percent" in given else given.get("eviction_bytes")
    )
    document["evictionHard"] = {"memory.available": threshold} if threshold else {}
    document["reservedSystemCPUs"] = ",".join(map(str, range(given.get("reserved_cpu_count", 0))))
    config = interpret(document | {"podsPerCore": given.get("pods_per_core", 0)}, source="vector")
    size = {
        "cpu": given["cpus"] * 1000,
        "memory": given["memory"],
        "hugepages-2Mi": given.get("hugepages_bytes", 0),
    }
    found = resources_for(size, config).allocatable
    assert {
        "cpu_milli": found["cpu"],
        "memory": found["memory"],
        "pods": found["pods"],
        "kubepods_memory_max": arithmetic.kubepods_share("memory", given["memory"], config),
    } == expected


@cases("eviction_percent")
def test_percentage_threshold(given, expected):
    config = interpret({"evictionHard": {"memory.available": f"{given['percent']}%"}}, source="vector")
    assert arithmetic.threshold_bytes(config.eviction["memory"], given["capacity"]) == expected


@cases("cpu_weight")
def test_cpu_weight(given, expected):
    assert arithmetic.cpu_weight(given["cpu_milli"]) == expected["weight"]


@cases("memory_high")
def test_memory_high(given, expected):
    high = arithmetic.memory_high(
        *lone(given["request"], given["limit"]),
        room=given["capacity_less_reserved"],
        factor=given["factor"],
        page_size=given["page_size"],
        version=VERSION,
    )
    assert (high or 0) == expected


@pytest.mark.parametrize(("version", "expected"), [((1, 31), 950), ((1, 32), 875)])
def test_sidecars_are_favoured_from_1_32(version, expected):
    sidecar = ContainerSpec(name="s", kind="sidecar", requests={"memory": 400})
    pod = Pod(name="p", uid="u", qos="Burstable", containers=(sidecar, lone(1000)[1]))
    assert arithmetic.oom_score(pod, sidecar, memory=8000, version=version) == expected


@pytest.mark.parametrize(("version", "expected"), [((1, 30), 250), ((1, 31), 0)])
def test_critical_pods_lose_swap_from_1_31(version, expected):
    assert (
        arithmetic.swap_limit(*lone(1000, static=True), memory=4000, swap=1000, version=version) == expected
    )


@pytest.mark.parametrize(
    ("version", "document", "expected"),
    [
        ((1, 36), {}, None),
        ((1, 36), {"featureGates": {"MemoryQoS": True}}, 0.9),
        ((1, 36), {"memoryThrottlingFactor": 0.8}, None),
        ((1, 37), {}, None),
        ((1, 37), {"memoryThrottlingFactor": 0.8}, 0.8),
    ],
)
def test_throttling_is_off_unless_asked_for(version, document, expected):
    assert arithmetic.throttling_factor(interpret(document, source="test"), version) == expected


@pytest.mark.parametrize(
    ("version", "pod_limit", "expected"), [((1, 36), 0, None), ((1, 37), 0, 4096), ((1, 37), 1, None)]
)
def test_containers_without_request_or_limit_are_throttled_from_1_37(version, pod_limit, expected):
    pod, container = lone(0, memory_limit=pod_limit)
    assert (
        arithmetic.memory_high(pod, container, room=8192, factor=0.5, page_size=4096, version=version)
        == expected
    )
