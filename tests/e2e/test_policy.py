"""The hold policy on a real API server, with holds made by hand and no daemon."""

import pytest

from tests.e2e.api import NODE
from tests.e2e.lab import OLDER_POLICY

GOOD = {"stale": "capacity/cpu=2,allocatable/cpu=1800m", "target": "capacity/cpu=3,allocatable/cpu=2800m"}
NOISE = [
    "",
    " ",
    ",",
    "=",
    "/",
    "/=",
    "null",
    "-1",
    "\n",
    "\x00",
    '"',
    "\\",
    "{}",
    "é,é",
    "9" * 5000,
    "," * 5000,
]
BAD_FIGURES = ["3GB", "-200m", "-1", "1.5", "1e3", "1e999", "0x10", "", " 3", "3\n", "3=4", "1Ei", "1m", "٣"]
BAD_LISTS = [
    *NOISE,
    *(f"capacity/{name}={figure}" for name in ("cpu", "memory", "pods") for figure in BAD_FIGURES),
    *(
        f"capacity/{name}=1"
        for name in ("", "~", "~2", "a~1b", "-", '"', "\\", "\x00", "\n", "é", "a/b", "a" * 999)
    ),
    *(
        f"{path}=1"
        for path in ("conditions/0", "nodeInfo/bootID", "nodeInfo/swap", "phase", "../spec/taints")
    ),
    "capacity/memory=" + "9" * 200 + "Pi",
    "capacity/hugepages-1x=1,capacity/hugepages-0=1",
    "capacity/cpu=3,",
    ",".join(["capacity/cpu=3"] * 5000),
]
BAD_SWAPS = [
    *NOISE,
    *(
        f"STALE,{figure}"
        for figure in (*BAD_FIGURES, "1,2", "+1", str(2**53 + 1), str(2**63 - 1), str(2**64))
    ),
    "STALE",
    ",1",
    "1,2",
    "-0,1",
]


def on(*versions):
    marks = [pytest.mark.lab(k8s=version, install=False) for version in versions]
    params = [pytest.param(version, marks=mark) for version, mark in zip(versions, marks, strict=True)]
    return pytest.mark.parametrize("k8s", params)


def annotate(lab, **hold):
    hold = {"boot-id": lab.node()["status"]["nodeInfo"]["bootID"], "swap": None, **GOOD, **hold}
    annotations = {f"hotplug.internal/{key}": value for key, value in hold.items()}
    lab.kubelet_api.patch(NODE, {"metadata": {"annotations": annotations}})


def write_as_kubelet(lab, swap):
    """Tries the kubelet's stale figures and bad news. The news must get through; gives the new status."""
    status = {
        "capacity": {"cpu": "2"},
        "allocatable": {"cpu": "1800m"},
        "conditions": [{"type": "Ready", "status": "False"}],
        "nodeInfo": {"swap": {"capacity": swap} if swap else None},
    }
    status = lab.kubelet_api.patch(f"{NODE}/status?dryRun=All", {"status": status})["status"]
    assert [each["status"] for each in status["conditions"] if each["type"] == "Ready"] == ["False"]
    return status


def swap_of(status):
    return status["nodeInfo"].get("swap", {}).get("capacity", 0)


@on("1.34.3", "1.32.3")
def test_no_malformed_hold_gets_a_status_write_refused(lab, k8s):
    swap = swap_of(lab.node()["status"])
    for text in BAD_SWAPS:
        for stale in {swap, 0}:
            annotate(lab, swap=text.replace("STALE", str(stale)))
            status = write_as_kubelet(lab, stale)
            assert (status["capacity"]["cpu"], swap_of(status)) == ("3", stale), text

    # The real kubelet gets through too: it takes back a figure that an unsound hold was meant to keep.
    annotate(lab, target="capacity/cpu=3,capacity/memory=3GB", swap="0,-1")
    lab.api.patch(f"{NODE}/status", {"status": {"capacity": {"cpu": "3"}}})
    lab.wait_equal("the kubelet's own figure", lambda: lab.capacity("cpu"), "2")
    assert set(lab.status_writes()) <= {200, 404, 409}

    lab.sh("systemctl stop kubelet")  # or the sound ones among these would be stored
    for key, texts in {"target": BAD_LISTS, "stale": BAD_LISTS, "boot-id": NOISE}.items():
        for text in (*texts, None):
            annotate(lab, **{key: text})
            write_as_kubelet(lab, swap)


@on("1.32.3")
def test_swap_is_left_out_where_the_node_has_no_such_field(lab, k8s):
    annotate(lab, swap="0,4096")
    status = write_as_kubelet(lab, 0)
    assert (status["capacity"]["cpu"], swap_of(status)) == ("3", 0)


@on("1.34.3")
def test_swap_is_held_against_the_real_kubelet(lab, k8s):
    swap = swap_of(lab.node()["status"])
    for stale, target in [(swap, 2 * swap), (swap, 0), (0, swap), (0, 0), (swap, 10**15 - 1)]:
        annotate(lab, swap=f"{stale},{target}")
        status = write_as_kubelet(lab, stale)
        assert (status["capacity"]["cpu"], swap_of(status)) == ("3", target)

    annotate(lab, swap=f"{swap},{2 * swap}")
    lab.kubelet_api.patch(f"{NODE}/status", {"status": {"capacity": {"cpu": "2"}}})
    with lab.record_node() as recorder:
        lab.wait_status_writes(2)
        assert recorder.history(lambda node: swap_of(node["status"])) == [2 * swap]
        assert recorder.capacity("cpu") == ["3"]

    lab.apply_policy(OLDER_POLICY)
    lab.wait_equal("the kubelet's swap", lambda: swap_of(lab.node()["status"]), swap)
    assert lab.capacity("cpu") == "3"
