"""A pool on the real node, by the chart. The benchmark `lab-pool` times it."""

import pytest

from tests.e2e.autoscaler import autoscaler_values, libvirt_for_pods
from tests.e2e.machine import GIB
from tests.e2e.spare_room import POD_MEMORY, apply_pool, arrive, fill_up
from tests.e2e.test_autoscale import BARE, autoscaler_image  # noqa: F401

pytestmark = pytest.mark.usefixtures("image", "autoscaler_image")


@pytest.mark.core
@BARE
def test_one_pool_is_all_it_takes_and_with_spare_room_no_pod_waits(request, lab, chart):
    with libvirt_for_pods(lab):
        chart.install(autoscaler=autoscaler_values(chart, request.getfixturevalue("autoscaler_image")))
        chart.wait_serving()
        chart.pod("autoscaler")
        fill_up(lab)
        try:
            apply_pool(lab)
            without = arrive(lab, "first", room=0)
            # By a schedule, which also shows that the autoscaler's image knows the time zones.
            always = {"cron": "* * * * *", "duration": "1h", "timeZone": "Europe/Berlin"}
            apply_pool(lab, schedules=[always | {"spare": {"memory": "256Mi"}}])
            spared = [arrive(lab, f"next-{number}", room=POD_MEMORY) for number in range(2)]
            spared.append(arrive(lab, "urgent", room=POD_MEMORY, priorityClassName="system-cluster-critical"))
            print(f"bound after {without[0]:.2f} s, and with spare room {[round(s, 3) for s, _ in spared]}")
            print(lab.nodelab("kubectl", "get", "resizepools", "-o", "wide").stdout)
            assert [waited for _, waited in (without, *spared)] == [True, False, False, False]
            lab.wait_ready("filler", "first", "next-0", "next-1", "urgent")
            assert lab.qemu_size()[1] >= 3 * GIB
        finally:
            lab.nodelab("kubectl", "delete", "resizepools", "--all")
    assert not lab.events("HotUnplugDetected") + lab.events("MachineResizeFailed") + lab.events("Preempted")
