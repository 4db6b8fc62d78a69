"""The autoscaler as from a laptop, on the real node under libvirt. It needs no image, and so is quick."""

from tests.e2e import pods
from tests.e2e.api import NODE
from tests.e2e.autoscaler import autoscaler_on_host
from tests.e2e.machine import GIB
from tests.e2e.test_autoscale import record, told, wait_idle
from tests.e2e.test_resize import CPU_EVENTS, UNDER_LIBVIRT, start


@UNDER_LIBVIRT
def test_one_growth_serves_a_later_pod_too_and_is_given_back(lab):
    start(lab)
    lab.api.patch(NODE, {"metadata": {"annotations": {"hotplug.internal/max-cpus": "4"}}})
    with autoscaler_on_host(lab, "--shrink-after", "15s"):
        lab.create(pods.pod("racer", {"cpu": "3700m"}, tolerations=[{"operator": "Exists"}]), wait=False)
        assert "tolerates the taint" in told(lab, "racer", "NoNodeCanGrow")
        lab.delete("racer")
        assert lab.qemu_size() == (2, 2 * GIB)

        lab.sh(f"echo mask >{CPU_EVENTS}")  # the guest does not hear of a new CPU, so the resize must wait
        try:
            lab.create(pods.pod("first", {"cpu": "2"}), wait=False)
            lab.wait_equal("the first CPU", lambda: lab.qemu_size()[0], 3)
            lab.create(pods.pod("second", {"cpu": "1"}), wait=False)
            lab.wait_equal("the second CPU", lambda: lab.qemu_size()[0], 4)
        finally:
            lab.sh(f"echo unmask >{CPU_EVENTS}")
        lab.wait_ready("first", "second")
        wait_idle(lab, 4, 2 * GIB)
        assert len(lab.events("MachineResized")) == len(record(lab)["recent"]) == 1

        lab.delete("first", "second")
        wait_idle(lab, 2, 2 * GIB)
    assert not lab.events("HotUnplugDetected") + lab.events("MachineResizeFailed")
