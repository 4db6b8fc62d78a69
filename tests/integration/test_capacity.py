import json
import tarfile
from pathlib import Path

import pytest

from tests.integration.rig import hotplug

CAPTURES = Path(__file__).parents[3] / "shared" / "machines"
EXPECTED = json.loads((CAPTURES / "expected.json").read_text()) if CAPTURES.is_dir() else {}
CPU = "sys/devices/system/cpu"


def capacity(*arguments):
    return json.loads(hotplug("capacity", "-o", "json", *arguments).stdout)


@pytest.mark.parametrize("name", EXPECTED)  # with no captures, pytest skips this
def test_captured_machine(name, tmp_path):
    with tarfile.open(CAPTURES / f"{name}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    assert capacity("--sysroot", tmp_path) == EXPECTED[name]


def machine(root, files):
    for name, text in ({"proc/meminfo": "MemTotal:  1953604 kB\nSwapTotal:  0 kB\n"} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({f"{CPU}/online": "0-1\n", f"{CPU}/possible": "0-127\n"}, {"cpus": 2, "numa_nodes": 0}),
        ({f"{CPU}/online": "0,8,16,24\n", f"{CPU}/present": "0-31\n"}, {"cpus": 4, "online": "0,8,16,24"}),
        (
            {
                f"{CPU}/online": "0-1\n",
                f"{CPU}/cpu2/online": "0\n",
                f"{CPU}/cpu3/online": "0\n",
                f"{CPU}/smt/control": "off",
            },
            {"cpus": 2},
        ),
        ({f"{CPU}/online": "0-1\n", f"{CPU}/cpu1/online": "1\n"}, {"cpus": 2, "hugepages": {}}),
        (
            {f"{CPU}/online": "0-3\n\0", "sys/devices/system/node/online": "0-1\n\0"},
            {"cpus": 4, "numa_nodes": 2},
        ),
        (
            {
                f"{CPU}/online": "0\n",
                "sys/devices/system/node/online": "0,8\n",
                "sys/devices/system/node/node8/cpulist": "\n",
            },
            {"cpus": 1, "numa_nodes": 2},
        ),
        (
            {f"{CPU}/online": "0\n", "sys/kernel/mm/hugepages/hugepages-524288kB/nr_hugepages": "2\n"},
            {"hugepages": {"512Mi": 2}},
        ),
    ],
    ids=["2 of 128", "every eighth", "SMT off", "no cpu0/online", "NUL", "CPU-less node", "64 KiB pages"],
)
def test_odd_machine(files, expected, tmp_path):
    found = capacity("--sysroot", machine(tmp_path, files))
    assert {key: found[key] for key in expected} == expected
    assert "allocatable" not in found


def test_allocatable_is_spelled_as_on_the_real_node(rig):
    allocatable = rig.json("capacity")["allocatable"]
    assert (allocatable["cpu"], allocatable["memory"], allocatable["pods"]) == ("1800m", "1585893170", "110")


def test_configuration_can_be_given_with_no_kubelet(tmp_path):
    root = machine(tmp_path, {f"{CPU}/online": "0-3\n", "kubelet.yaml": "systemReserved: {cpu: 0.5}\n"})
    allocatable = capacity("--sysroot", root, "--kubelet-config", root / "kubelet.yaml")["allocatable"]
    assert allocatable == {"cpu": "3500m", "memory": f"{1953604 - 102400}Ki", "pods": "110"}


def test_this_machine():
    assert f"MemTotal: {capacity()['memory_bytes'] // 1024} kB" in " ".join(
        Path("/proc/meminfo").read_text().split()
    )
