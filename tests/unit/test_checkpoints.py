"""Checkpoint formats and migration, against the kubelet's own vectors and a model of its checks."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplug.kubelet.checkpoints import CheckpointError, decode_checkpoint, encode_checkpoint
from hotplug.kubelet.checksum import data_checksum
from hotplug.model.checkpoints import CPU_FILE, MEMORY_FILE, Dropped, Place, Topology
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import KubeletConfig, Threshold
from hotplug.planning.restarts.repair import plan_repair
from hotplug.planning.restarts.reserved_cpus import packed
from tests.unit import kubelet_start as kubelet

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "kubelet-vectors.json").read_text())
CHECKSUMS = [
    pytest.param(file, vector, id=f"{file}: {vector['name']}")
    for file, key in ((CPU_FILE, "cpu_checkpoint_checksum"), (MEMORY_FILE, "memory_checkpoint_checksum"))
    for vector in VECTORS[key]
]
FORMATS = ("struct", "struct+podEntries", "data")
MIB, GIB = 1 << 20, 1 << 30
QUICK = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def machine(online=(0, 1), nodes=None):
    nodes = nodes or {0: {"memory": 2 * GIB}}
    total = sum(node["memory"] for node in nodes.values())
    return Topology(cpus={cpu: Place(0, 0, cpu) for cpu in online}, memory=total, nodes=nodes)


def migrate(file, data, topology, config):
    """The migration, and the file after it."""
    (migration,) = plan_repair({file: decode_checkpoint(data, file)}, topology, config).migrations
    return migration, encode_checkpoint(migration.result) if migration.result else data


def listed(cpus):
    return ",".join(map(str, sorted(cpus)))


@pytest.mark.parametrize(("file", "vector"), CHECKSUMS)
def test_checksum_is_the_kubelets(file, vector):
    given, expected = vector["input"], vector["expected"]
    if given["format"] == "data":
        assert data_checksum(given["data"]) == kubelet.fnv("(string)" + given["data"]) == expected
        stored = json.dumps({"data": given["data"], "dataChecksum": expected}).encode()
        assert decode_checkpoint(stored, file).state.policy_name == json.loads(given["data"])["policyName"]
        return
    document = given["state"] | {"checksum": expected}
    checkpoint = decode_checkpoint(json.dumps(document).encode(), file)
    assert checkpoint.format == given["format"]
    assert json.loads(encode_checkpoint(checkpoint)) == document
    assert kubelet.checksum(given["state"], given["format"] != "struct") == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "corrupt: not a JSON object"),
        (b"[1]", "corrupt: not a JSON object"),
        (b'{"policyName":"\xff"}', "corrupt: not a JSON object"),
        (b'{"policyName":"none","defaultCpuSet":"4-7","checksum":354655845}', "checksum does not match"),
        (b'{"policyName":"static","defaultCpuSet":"1-x","checksum":0}', "CPU list is malformed"),
        (b'{"data":"{}","dataChecksum":1}', "dataChecksum does not match"),
        (b'{"dataChecksum":1}', "dataChecksum does not match"),
        (b'{"policyName":"static","defaultCpuSet":"0","pools":{},"checksum":0}', "unknown format.*pools"),
        (b'{"policyName":"static","defaultCpuSet":"0","entries":{"id":"1"},"checksum":0}', "unknown format"),
        (kubelet.store({"policyName": "static", "defaultCpuSet": "0", "new": 1}, "data"), "unknown format"),
    ],
)
def test_corrupt_or_unknown_file_is_refused(data, message):
    with pytest.raises(CheckpointError, match=message):
        decode_checkpoint(data, CPU_FILE)


CPU_SETS = st.sets(st.integers(0, 11), min_size=1)


@st.composite
def cpu_cases(draw):
    form, strict, before = draw(st.sampled_from(FORMATS)), draw(st.booleans()), draw(CPU_SETS) | {0}
    free, entries, pod_entries = draw(st.permutations(sorted(before - {0}))), {}, {}
    for uid in "abcd":
        size = draw(st.integers(0, 3))
        own, free = free[:size], free[size:]
        if own and form != "struct" and draw(st.booleans()):
            pod_entries[uid], entries[uid] = {"cpuSet": listed(own)}, {"main": listed(own[:1])}
        elif own:  # the app container reuses the init container's CPU
            entries[uid] = {"init": listed(own[:1]), "main": listed(own)}
    state = {"policyName": "static", "defaultCpuSet": listed({*free} if strict else {0, *free})}
    state |= {"entries": entries, "podEntries": pod_entries}
    if form == "data":
        state["baselines"] = {uid: {"main": {"baseline": pod["main"]}} for uid, pod in entries.items()}
    after = draw(st.sampled_from([before, before | draw(CPU_SETS), draw(CPU_SETS)])) | {0}
    return form, strict, state, after, {draw(st.sampled_from([0, 0, max(after)]))}


@QUICK
@given(cpu_cases())
def test_any_migrated_cpu_state_starts_the_kubelet(case):
    form, strict, state, online, reserved = case
    options = {"strict-cpu-reservation": str(strict).lower()}
    config = KubeletConfig(static_cpus=True, reserved_cpus=IdSet.of(reserved), cpu_policy_options=options)
    data = kubelet.store(state, form)
    migration, result = migrate(CPU_FILE, data, machine(online), config)

    after = kubelet.restore(result, form)
    kubelet.check_cpus(after, online, reserved, strict)
    if form == "data":
        assert kubelet.restore(result)["defaultCpuSet"] == after["defaultCpuSet"]  # after a downgrade
        assert all("main" in after["entries"][uid] for uid in after.get("baselines", {}))
    named = {(each.pod_uid, each.container) for each in migration.dropped}
    for uid, pod in state["entries"].items():
        whole = state["podEntries"].get(uid, {}).get("cpuSet")
        for name, text in pod.items():
            kept = after.get("entries", {}).get(uid, {}).get(name)
            assert kept == (None if (uid, "" if whole else name) in named else text)
            if kubelet.cpus(whole or text) <= online - reserved and not strict:
                assert kept == text
    assert migrate(CPU_FILE, result, machine(online), config)[0].result is None
    try:
        kubelet.check_cpus(state, online, reserved, strict)
    except kubelet.RefusedError:
        return
    assert result == data


NODES = st.dictionaries(
    st.sampled_from([0, 1, 2, 10]),
    st.fixed_dictionaries(
        {
            "memory": st.integers(8, 64).map(lambda n: n * 128 * MIB),
            "hugepages-2Mi": st.sampled_from([0, GIB]),
        }
    ),
    min_size=1,
)


@st.composite
def memory_cases(draw):
    form, before = draw(st.sampled_from(FORMATS)), draw(NODES)
    ids, cut = sorted(before), draw(st.integers(1, 3))
    groups = [ids[start : start + cut] for start in range(0, len(ids), cut)]  # a node is in one group only
    state = {"policyName": "Static", "entries": {}, "podEntries": {}}
    for uid in draw(st.sets(st.sampled_from("abcd"))):
        group = draw(st.sampled_from(groups))
        kinds = draw(st.sampled_from([["memory"], ["memory", "hugepages-2Mi"]]))
        blocks = [{"numaAffinity": group, "type": k, "size": draw(st.integers(0, 2 * GIB))} for k in kinds]
        state["entries"][uid] = {"main": blocks}
        if form != "struct" and draw(st.booleans()):
            state["podEntries"][uid] = {"memoryBlocks": blocks}
            state["entries"][uid]["side"] = blocks
    reserved = {ids[0]: {"memory": 400 * MIB}}
    state["machineState"] = kubelet.machine_state(before, reserved, state)
    return form, state, draw(st.sampled_from([before, before | draw(NODES), draw(NODES)])), reserved


@QUICK
@given(memory_cases())
def test_any_migrated_memory_state_starts_the_kubelet(case):
    form, state, nodes, reserved = case
    config = KubeletConfig(static_memory=True, reserved_memory=reserved)
    data = kubelet.store(state, form)
    migration, result = migrate(MEMORY_FILE, data, machine(nodes=nodes), config)

    after = kubelet.restore(result, form)
    kubelet.check_memory(after, nodes, reserved)
    entries = state["entries"]
    keepable = {uid: pod for uid, pod in entries.items() if {*pod["main"][0]["numaAffinity"]} <= {*nodes}}
    assert after.get("entries", {}) == keepable
    assert after.get("podEntries", {}) == {u: p for u, p in state["podEntries"].items() if u in keepable}
    assert {each.pod_uid for each in migration.dropped} == entries.keys() - keepable.keys()
    try:
        kubelet.check_memory(state, nodes, reserved)
    except kubelet.RefusedError:
        return
    assert result == data


def test_the_model_refuses_what_the_real_kubelet_did():
    with pytest.raises(kubelet.RefusedError, match="doesn't match"):
        kubelet.check_cpus({"defaultCpuSet": "0-4"}, {*range(6)}, {0})
    state = {"machineState": kubelet.machine_state({0: {"memory": GIB}}, {}, {})}
    with pytest.raises(kubelet.RefusedError, match="different from the real one"):
        kubelet.check_memory(state, {0: {"memory": GIB + 512 * MIB}}, {})


@pytest.mark.parametrize(
    ("node", "why"),
    [
        ({"memory": GIB}, "NUMA node 1 no longer has hugepages-2Mi"),
        ({"memory": 0, "hugepages-2Mi": 0}, "NUMA node 1 has no memory left"),
    ],
)
def test_block_on_an_emptied_node_is_dropped(node, why):
    nodes = {0: {"memory": GIB}, 1: {"memory": GIB, "hugepages-2Mi": 2 * MIB}}
    state = {"entries": {"a": {"main": [{"numaAffinity": [1], "type": "hugepages-2Mi", "size": 2 * MIB}]}}}
    state |= {"policyName": "Static", "machineState": kubelet.machine_state(nodes, {}, state)}
    topology, config = machine(nodes=nodes | {1: node}), KubeletConfig(static_memory=True)
    migration, _ = migrate(MEMORY_FILE, kubelet.store(state), topology, config)
    assert migration.dropped == (Dropped("a", "main", why),)


# Two sockets of three cores with two threads, numbered as on the kubelet's test machines.
DUAL_SOCKET = {cpu: Place(cpu % 2, cpu % 2, cpu % 6) for cpu in range(12)}
SINGLE_SOCKET = {cpu: Place(0, 0, cpu % 4) for cpu in range(8)}


@pytest.mark.parametrize(
    ("cpus", "count", "expected"),
    [(SINGLE_SOCKET, 1, "0"), (SINGLE_SOCKET, 2, "0,4"), (DUAL_SOCKET, 6, "0,2,4,6,8,10")],
)
def test_reserved_cpus_are_picked_as_the_kubelet_picks(cpus, count, expected):
    assert str(packed(Topology(cpus=cpus, memory=GIB), count)) == expected


def test_pinned_cpu_that_the_kubelet_would_now_reserve_is_given_up():
    # The kubelet prefers the smallest socket, which socket 1 becomes as it loses CPU 3.
    topology = Topology(cpus={cpu: Place(0, cpu // 2, cpu) for cpu in range(3)}, memory=GIB)
    state = {"policyName": "static", "defaultCpuSet": "0,3", "entries": {"a": {"x": "1"}, "b": {"x": "2"}}}
    config = KubeletConfig(static_cpus=True, reserved={"cpu": 200})
    migration, result = migrate(CPU_FILE, kubelet.store(state), topology, config)
    assert migration.dropped == (Dropped("b", "x", "CPU 2 is now reserved for the system"),)
    kubelet.check_cpus(kubelet.restore(result), {0, 1, 2}, {2})


def test_change_of_policy_is_not_mistaken_for_a_resize():
    data = kubelet.store({"policyName": "none", "defaultCpuSet": ""})
    migration, result = migrate(CPU_FILE, data, machine(), KubeletConfig(static_cpus=True))
    assert (migration.fault, result) == (True, data)
    assert 'cpuManagerPolicy is "static"' in migration.summary


def static_memory(limits, threshold):
    return KubeletConfig(
        static_memory=True,
        reserved={"memory": 300 * MIB},
        eviction={"memory": threshold},
        reserved_memory={node: {"memory": amount} for node, amount in limits.items()},
    )


@pytest.mark.parametrize(
    ("config", "cure"),
    [
        (KubeletConfig(reserved_cpus=IdSet.parse("0,5")), 'CPU 5 is not online. Write "0"'),
        (KubeletConfig(reserved={"cpu": 2500}), "machine has 2 CPUs. Lower their `cpu`"),
        (static_memory({1: 400 * MIB}, Threshold(100 * MIB)), "NUMA node 1 does not exist"),
        (
            static_memory({0: 400 * MIB}, Threshold(percent=5)),  # 5% of 10Gi is 536870920
            "Set the memory limit of NUMA node 0 to 851443720, or for good, change evictionHard "
            "memory.available from 5% to 100Mi.",
        ),
    ],
)
def test_configuration_that_no_longer_fits_is_told_its_cure(config, cure):
    (misfit,) = plan_repair({}, machine(nodes={0: {"memory": 10 * GIB}}), config).misfits
    assert cure in misfit


def test_fixed_threshold_fits_any_size():
    config = static_memory({0: 400 * MIB}, Threshold(100 * MIB))
    assert plan_repair({}, machine(nodes={0: {"memory": 10 * GIB}}), config).misfits == ()
