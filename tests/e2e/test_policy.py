"""The hold policy on a real API server, with holds made by hand and no daemon."""

from collections import Counter
from itertools import combinations

import pytest

from tests.e2e.api import NODE
from tests.e2e.lab import MARKER, OLDER_POLICY, markers

GOOD = {"stale": "capacity/cpu=2,allocatable/cpu=1800m", "target": "capacity/cpu=3,allocatable/cpu=2800m"}
SECTIONS = ("capacity", "allocatable")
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


def write_as_kubelet(lab, swap, *, cpus=2, marker=False):
    """Tries the kubelet's stale figures and bad news. The news must get through; gives the new status."""
    status = {
        "capacity": {"cpu": str(cpus)},
        "allocatable": {"cpu": "1800m"} | ({f"{MARKER}1": "0"} if marker else {}),
        "conditions": [{"type": "Ready", "status": "False"}],
        "nodeInfo": {"swap": {"capacity": swap} if swap else None},
    }
    status = lab.kubelet_api.patch(f"{NODE}/status?dryRun=All", {"status": status})["status"]
    assert [each["status"] for each in status["conditions"] if each["type"] == "Ready"] == ["False"]
    return status


def swap_of(status):
    return status["nodeInfo"].get("swap", {}).get("capacity", 0)


@on("1.34.3", "1.32.3")
def test_a_condition_with_no_heartbeat_does_not_get_a_held_kubelets_writes_stored(lab, k8s):
    def write(**condition):
        status = {"capacity": {"cpu": "2"}, "allocatable": {"cpu": "1800m"}, "conditions": [condition]}
        return lab.kubelet_api.patch(f"{NODE}/status", {"status": status})["metadata"]["resourceVersion"]

    lab.sh("systemctl stop kubelet")
    annotate(lab)
    write(type="Silent", status="True")
    versions = {
        write(type="Beats", status="True", lastHeartbeatTime=f"2026-01-01T00:00:{n}0Z") for n in range(5)
    }
    assert len(versions) == 1


@on("1.34.3", "1.32.3")
def test_no_malformed_hold_gets_a_status_write_refused(lab, k8s):
    earlier = Counter(lab.status_writes())  # the API server outlives a test, and some send it bad writes
    swap = swap_of(lab.node()["status"])
    for text in BAD_SWAPS:
        for stale in {swap, 0}:
            annotate(lab, swap=text.replace("STALE", str(stale)))
            status = write_as_kubelet(lab, stale)
            assert (status["capacity"]["cpu"], swap_of(status)) == ("3", stale), text
            status = write_as_kubelet(lab, stale, cpus=3, marker=True)
            assert (status["allocatable"]["cpu"], swap_of(status)) == ("2800m", stale), text

    # The real kubelet gets through too: it takes back a figure that an unsound hold was meant to keep.
    annotate(lab, target="capacity/cpu=3,capacity/memory=3GB", swap="0,-1")
    lab.api.patch(
        f"{NODE}/status", {"status": {"capacity": {"cpu": "3"}, "allocatable": {f"{MARKER}1": "0"}}}
    )
    lab.wait_equal("the kubelet's own figure", lambda: lab.capacity("cpu"), "2")
    assert set(Counter(lab.status_writes()) - earlier) <= {200, 404, 409}

    lab.sh("systemctl stop kubelet")  # or the sound ones among these would be stored
    for key, texts in {"target": BAD_LISTS, "stale": BAD_LISTS, "boot-id": NOISE}.items():
        for text in (*texts, None):
            annotate(lab, **{key: text})
            write_as_kubelet(lab, swap)
            for cpus in (2, 3):
                write_as_kubelet(lab, swap, cpus=cpus, marker=True)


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


def figures(node):
    status = node["status"]
    return {f"{part}/{name}": status[part][name] for part in SECTIONS for name in ("cpu", "memory")}


def as_status(figures):
    return {
        part: {path.split("/")[1]: value for path, value in figures.items() if path.startswith(part)}
        for part in SECTIONS
    }


def cpus(count):
    return {"capacity/cpu": str(count), "allocatable/cpu": f"{count * 1000 - 200}m"}


def memory(gib):
    return {"capacity/memory": f"{gib}Gi", "allocatable/memory": f"{gib * 1024 - 400}Mi"}


def hold(lab, stale, target, swap=None):
    """Holds the Node as hotplug does, in one write that carries a marker."""
    node = lab.node()
    texts = {"boot-id": node["status"]["nodeInfo"]["bootID"], "swap": swap and "{},{}".format(*swap)}
    for key, entries in {"stale": stale, "target": target}.items():
        texts[key] = ",".join(f"{path}={value}" for path, value in entries.items())
    status = as_status(stale | target) | ({"nodeInfo": {"swap": {"capacity": swap[1]}}} if swap else {})
    status["allocatable"][MARKER + node["metadata"]["resourceVersion"]] = "0"
    annotations = {f"hotplug.internal/{key}": text for key, text in texts.items()}
    return lab.kubelet_api.patch(
        f"{NODE}/status", {"metadata": {"annotations": annotations}, "status": status}
    )


@on("1.34.3", "1.32.3")
def test_a_write_with_only_some_stale_figures_is_held_only_under_a_marker(lab, k8s):
    lab.sh("systemctl stop kubelet")
    stale, swap = figures(lab.node()), swap_of(lab.node()["status"])
    some = [{path: stale[path] for path in paths} for n in range(5) for paths in combinations(stale, n)]

    def write(carried, deleted=()):
        status = as_status(carried) | ({"nodeInfo": {"swap": {"capacity": swap}}} if swap else {})
        status["allocatable"] |= dict.fromkeys(deleted)
        node = lab.kubelet_api.patch(f"{NODE}/status?dryRun=All", {"status": status})
        return figures(node), swap_of(node["status"])

    for target in (cpus(8) | memory(4), cpus(1) | memory(1), cpus(8) | memory(1)):
        marked = markers(hold(lab, stale, target, (swap, 2 * swap) if swap else None))
        for carried in some:
            assert write(carried) == (target, 2 * swap), carried
            # With the markers deleted it is a restarted kubelet's first write, not a crossing one.
            unmarked = (target, 2 * swap) if carried == stale else (target | carried, swap)
            assert write(carried, marked) == unmarked, carried
        assert write(stale | cpus(5)) == (stale | cpus(5), swap)

    lab.apply_policy(OLDER_POLICY)
    assert write(cpus(2)) == (target | cpus(2), swap)


@pytest.mark.lab(install=False, late_watch=True)
def test_a_late_kubelet_moves_no_held_figure_but_a_restarted_or_rebooted_one_wins(lab):
    stale, swap = figures(lab.node()), swap_of(lab.node()["status"])
    hold(lab, stale, cpus(3), (swap, 2 * swap))
    lab.wait_open()
    lab.lag(12)  # over one status period, so that a write of the kubelet must cross ours
    with lab.record_node() as recorder:
        hold(lab, stale, cpus(3) | memory(4), (swap, 2 * swap))
        lab.wait_open()
        assert recorder.history(figures) == [stale | cpus(3), cpus(3) | memory(4)]
        assert recorder.history(lambda node: swap_of(node["status"])) == [2 * swap]
    lab.lag(0)

    # The new kubelet measures the held CPUs beside the stale memory, as a crossing write would have them.
    lab.sh("systemctl stop kubelet")
    lab.add_cpu()
    hold(lab, stale, cpus(3) | memory(4))
    lab.sh("systemctl start kubelet")
    lab.wait_open()
    assert figures(lab.node()) == stale | cpus(3)

    lab.sh("systemctl stop kubelet")
    hold(lab, stale | cpus(3), cpus(9))
    lab.reboot()
    lab.wait_size(int(lab.sh("nproc")))
    lab.wait_open()
