import codecs
import json

import pytest

from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.config import load_config
from hotplug.model.arithmetic import throttling_factor
from hotplug.model.errors import InputError
from hotplug.model.kubelet import Threshold, gate_enabled

HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
MI = 1 << 20
CLEAN = HEAD + "systemReserved:\n  cpu: 500m\n  memory: 1536Mi\n"
DEFAULTS = {"memory": Threshold(quantity=100 * MI), "ephemeral-storage": Threshold(percent=10)}


@pytest.fixture
def load(tmp_path):
    def load(main=None, drop_ins=None, flags=()):
        arguments = list(flags)
        if main is not None:
            (tmp_path / "main.yaml").write_bytes(main if isinstance(main, bytes) else main.encode())
            arguments += ["--config", "/main.yaml"]
        for name, text in (drop_ins or {}).items():
            (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "d" / name).write_text(HEAD + text)
            arguments.append("--config-dir=/d")
        return load_config(Sysroot(tmp_path), arguments)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        "---\n# reserved\n" + CLEAN + "futureField: {a: [1]}\nkubeReserved:\n---\n",
        HEAD + "x: &r {cpu: 0.5, memory: 1.5Gi}\nsystemReserved: *r\n",
        HEAD + "x: &r {cpu: 5e-1}\nsystemReserved: {<<: *r, memory: 1.610612736e9}\n",
        json.dumps({"systemReserved": {"cpu": "0.5", "memory": "1610612736"}}, indent="\t"),
    ],
)
def test_every_way_of_saving_it_reads_alike(load, text):
    assert load(text).reserved == {"cpu": 500, "memory": 1536 * MI}


def test_drop_ins_merge_in_order_with_subdirectories_and_nulls(load):
    drop_ins = {
        "10/a.conf": "maxPods: 10\nkubeReserved: {cpu: 1}\n",
        "20.conf": "maxPods: 20\nsystemReserved: {cpu: null}\n",
        "30.yaml": "maxPods: 30\n",
    }
    config = load(CLEAN, drop_ins)
    assert (config.max_pods, config.reserved) == (20, {"cpu": 1000, "memory": 1536 * MI})


def test_flag_discards_the_files_map_but_gates_merge(load):
    flags = [
        "--system_reserved",
        "cpu=1",
        "--system-reserved= ephemeral-storage = 1Ki",
        "--feature-gates=B=false",
    ]
    config = load(CLEAN + "featureGates: {A: true, B: true}\n", flags=flags)
    assert config.reserved == {"cpu": 1000, "ephemeral-storage": 1024}
    assert config.gates == {"A": True, "B": False}


@pytest.mark.parametrize(
    ("main", "drop_in", "flags", "expected"),
    [
        (HEAD, "", [], DEFAULTS),
        (None, "", [], {}),
        (HEAD + "evictionHard: {}\n", "", [], {}),
        (HEAD + "evictionHard: {imagefs.available: 1%}\n", "", [], {}),
        (
            HEAD + "evictionHard: {imagefs.available: 1%}\nmergeDefaultEvictionSettings: true\n",
            "",
            [],
            DEFAULTS,
        ),
        (HEAD + "evictionHard: {}\n", "mergeDefaultEvictionSettings: true\n", [], {}),
        (HEAD, "evictionHard: {memory.available: 5%}\n", [], DEFAULTS | {"memory": Threshold(percent=5)}),
        (HEAD, "", ["--eviction-hard=memory.available<5%"], {"memory": Threshold(percent=5)}),
    ],
)
def test_default_thresholds_come_only_with_the_main_file(load, main, drop_in, flags, expected):
    assert load(main, {"a.conf": drop_in}, flags).eviction == expected


def test_flags_that_have_no_field(load):
    flags = [
        "--experimental-allocatable-ignore-eviction",
        "--hostname-override",
        " Node-1 ",
        "--root-dir=data",
    ]
    config = load(flags=[*flags, "--reserved-memory", "0:memory=1Gi,hugepages-2Mi=2Mi;1:memory=1Mi"])
    assert (config.ignore_eviction, config.hostname_override, config.root_dir) == (True, "node-1", "/data")
    assert config.reserved_memory == {0: {"memory": 1024 * MI, "hugepages-2Mi": 2 * MI}, 1: {"memory": MI}}


@pytest.mark.parametrize(
    ("gates", "name", "minors"),
    [
        ("", "MemoryQoS", [37]),
        ("AllAlpha=true", "MemoryQoS", range(30, 38)),
        ("AllAlpha=true,MemoryQoS=false", "MemoryQoS", []),
        ("AllBeta=false", "MemoryQoS", []),
        ("AllBeta=true", "MemoryQoS", [37]),
        ("", "PodLevelResources", range(34, 38)),
        ("AllAlpha=true", "PodLevelResources", range(32, 38)),
        ("AllAlpha=true,AllBeta=false", "PodLevelResources", [32, 33]),
        ("AllBeta=false", "NodeSwap", range(34, 38)),
        ("AllBeta=false,NodeSwap=true", "NodeSwap", range(30, 38)),
        ("AllAlpha=false", "NodeSwap", range(30, 38)),
    ],
)
def test_all_alpha_and_all_beta_follow_the_stage_in_each_release(load, gates, name, minors):
    config = load(flags=[f"--feature-gates={gates}"])
    assert [minor for minor in range(30, 38) if gate_enabled(config.gates, name, (1, minor))] == list(minors)


def test_all_alpha_and_all_beta_reach_what_the_gates_guard(load):
    text = "qosReserved: {memory: 50%}\nmemorySwap: {swapBehavior: LimitedSwap}\n"
    config = load(HEAD + text + "featureGates: {AllAlpha: true, AllBeta: false}\n")
    assert (config.qos_reserved_memory, config.resizes_itself) == (True, False)
    assert (config.limits_swap((1, 33)), config.limits_swap((1, 34))) == (False, True)
    assert throttling_factor(config, (1, 34)) == 0.9


@pytest.mark.parametrize(
    ("main", "drop_ins", "flags", "expected"),
    [
        ("[]", {"a.conf": ""}, [], (False, True)),
        ("[]", {}, [], (False, False)),
        ("[none]", {"a.conf": ""}, [], (False, False)),
        ("[]", {"a.conf": "enforceNodeAllocatable: []\n"}, [], (False, False)),
        ("[]", {"a.conf": "enforceNodeAllocatable: [pods]\n"}, [], (True, True)),
        ("[]", {"a.conf": ""}, ["--enforce-node-allocatable="], (False, False)),
    ],
)
def test_from_1_32_the_merge_restores_enforcement_that_the_main_file_emptied(
    load, main, drop_ins, flags, expected
):
    config = load(f"{HEAD}enforceNodeAllocatable: {main}\n", drop_ins, flags)
    assert tuple(config.for_version((1, minor)).enforce_pods for minor in (31, 32)) == expected


def test_a_tab_may_stand_before_a_comment(load):
    assert load(HEAD + "maxPods: 200\t# dense\n").max_pods == 200


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            HEAD + "systemReserved: {memory: 200MB}\n",
            'systemReserved.memory: "200MB" is not a quantity. Write 200M or 200Mi.',
        ),
        (HEAD + "evictionHard: {memory.available: five%}\n", "evictionHard.memory.available"),
        (HEAD + "maxPods: many\n", "maxPods"),
        (HEAD + "reservedSystemCPUs: 0-16000000\n", "reservedSystemCPUs"),
        (HEAD + "reservedSystemCPUs: 3-1\n", "reservedSystemCPUs"),
        (HEAD + "systemReserved:\n\tcpu: 1\n", "not tabs"),
        ("kind: Config\n", "kind"),
        ('{\n  // why\n  "maxPods": 1\n}', "// comment"),
        ("", "empty"),
        ("#" * (MI + 1), "over 1 MiB"),
        (BOMB, "over 10,000 names and values"),
        (HEAD + "failSwapOn: !!bool x\n", "line 3: the tag"),
    ],
    ids=lambda value: value[-30:],
)
def test_error_names_the_file_and_the_cause(load, text, words):
    with pytest.raises(InputError, match=r"main\.yaml") as error:
        load(text)
    assert words in str(error.value)


def test_error_in_a_drop_in_names_that_drop_in(load):
    with pytest.raises(InputError, match=r"bad\.conf: kubeReserved\.cpu"):
        load(CLEAN, {"bad.conf": "kubeReserved: {cpu: two}\n", "good.conf": "kubeReserved: {cpu: 2}\n"})
