"""Whatever interrupts a fence, it is lifted; and nobody else's cordon is."""

import json

import pytest

from tests.e2e.api import NODE
from tests.e2e.fences import DEAF, assert_fenced, configure
from tests.e2e.lab import closed_by, fence

pytestmark = pytest.mark.lab(late_watch=True)


def stand_fence(lab, grow, kind="taint"):
    """Leaves the Node raised and fenced, with a kubelet that has not heard of it."""
    lab.lag(DEAF)
    before = lab.node()["status"]["capacity"]
    grow()
    lab.wait_for("the raise", lambda: lab.node()["status"]["capacity"] != before)
    assert state(lab) == (kind, {kind})


def state(lab):
    node = lab.node()
    return fence(node), closed_by(node)


def wait_lifted(lab, cpus):
    lab.wait_equal("the fence to go", lambda: state(lab), (None, set()))
    lab.wait_size(cpus, timeout=0)


def kill_for_good(lab):
    lab.sh("systemctl kill --signal KILL hotplug && systemctl stop hotplug")


def set_paused(lab, value):
    lab.api.patch(NODE, {"metadata": {"annotations": {"hotplug.internal/paused": value}}})


def test_no_node_stays_closed_after_a_signal_or_a_command(lab):
    lab.start_daemon()
    with lab.record_node() as node:
        stand_fence(lab, lab.add_cpu)
        assert json.loads(lab.hotplug("status -o json", check=False).stdout)["fence"] == "taint"
        lab.stop_daemon()
        assert (state(lab), lab.capacity("cpu")) == ((None, set()), "2")

        lab.lag(0)
        lab.hotplug("run --once")
        assert (state(lab), lab.capacity("cpu")) == ((None, set()), "3")

        lab.start_daemon()
        stand_fence(lab, lab.add_cpu)
        lab.signal("hotplug", "KILL")
        lab.lag(4)
        lab.hotplug("wait --cpus 4")
        assert (state(lab), lab.capacity("cpu")) == ((None, set()), "4")

        stand_fence(lab, lab.add_cpu)
        kill_for_good(lab)
        lab.lag(0)
        lab.hotplug("uninstall")
        assert (state(lab), lab.annotations()) == ((None, set()), {})
    assert_fenced(node.versions, "taint")


def test_no_node_stays_closed_after_a_pause_a_kubelet_restart_or_a_reboot(lab, grant):
    configure(lab, grant, "account's taint")
    lab.start_daemon()
    stand_fence(lab, lab.add_cpu)
    set_paused(lab, "true")
    lab.lag(0)
    wait_lifted(lab, 3)
    set_paused(lab, None)

    stand_fence(lab, lab.add_cpu)
    lab.sh("systemctl restart kubelet")
    lab.lag(0)
    wait_lifted(lab, 4)
    # A CPU that comes before the new kubelet has measured the machine needs no raise.
    known = f'"pid":{lab.kubelet_pid()},'
    lab.wait_for("the new kubelet's report", lambda: known in lab.annotations()["state"])

    stand_fence(lab, lab.add_cpu)
    kill_for_good(lab)  # or the shutdown's SIGTERM would lift it
    lab.reboot()
    lab.lag(0)
    assert state(lab) == ("taint", {"taint"})
    lab.start_daemon()
    wait_lifted(lab, int(lab.sh("nproc")))


def test_an_operators_cordon_outlives_the_fence(lab):
    lab.settings({"fence": "cordon"})
    lab.start_daemon()
    stand_fence(lab, lab.add_cpu, "cordon")
    kill_for_good(lab)
    lab.nodelab("kubectl", "uncordon", "lab")
    lab.nodelab("kubectl", "cordon", "lab")
    lab.lag(0)
    with lab.record_node() as node:
        # The record still names a cordon of hotplug's, but the one on the Node is the operator's.
        lab.start_daemon()
        lab.wait_open()

        lab.add_cpu()
        lab.wait_size(4)
        lab.wait_open()
        lab.stop_daemon()
    assert node.history(closed_by) == [{"cordon"}]
