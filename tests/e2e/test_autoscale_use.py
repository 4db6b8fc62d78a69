"""Growth on memory in use, on the real node. The benchmark `lab-use` does it at length, by the chart."""

import pytest

from tests.e2e.api import NODE
from tests.e2e.autoscaler import autoscaler_on_host
from tests.e2e.filling import fill, read_once, wait_given_back
from tests.e2e.machine import GIB
from tests.e2e.test_autoscale import record
from tests.e2e.test_resize import UNDER_LIBVIRT, start


def autoscaled(lab):
    start(lab)
    lab.api.patch(NODE, {"metadata": {"annotations": {"hotplug.internal/max-memory": "6Gi"}}})
    return autoscaler_on_host(lab, "--shrink-after", "5s")


@pytest.mark.core
@UNDER_LIBVIRT
def test_a_pod_with_no_requests_outgrows_its_node_unharmed_and_the_memory_goes_back(lab):
    with autoscaled(lab):
        lab.wait_for("the autoscaler to meet the node", lambda: record(lab).get("watch"))
        outcome = fill(lab, 2560, 100)
        assert not outcome.death
        assert outcome.size > 2.5 * GIB / 0.75
        assert lab.events("GrowingForMemoryUse")
        wait_given_back(lab)
    assert lab.condition("MemoryPressure")["status"] == "False"
    assert not lab.events("HotUnplugDetected") + lab.events("MachineResizeFailed")


@UNDER_LIBVIRT
def test_page_cache_and_a_pod_at_its_own_limit_grow_nothing(lab):
    with autoscaled(lab):
        lab.wait_for("the autoscaler to meet the node", lambda: record(lab).get("watch"))
        read_once(lab, 3)
        assert fill(lab, 2048, 200, limits={"memory": "768Mi"}).death == "OOMKilled"
        assert (lab.qemu_size(), record(lab).get("recent")) == ((2, 2 * GIB), None)
