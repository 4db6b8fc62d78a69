"""On a Node that another controller keeps writing, everything lands, and the referee sees nothing lost."""

import pytest

from tests.faults.actions import neighbour, plug_cpu, unplug_cpu
from tests.faults.referee import figures
from tests.faults.trial import Trial


@pytest.mark.parametrize("admin", [False, True], ids=["kubelet's credentials", "admin's"])
def test_a_loss_its_condition_a_raise_and_a_lift_all_land(admin):
    with Trial(admin=admin) as trial:
        node = trial.node
        trial.start_daemon()
        trial.settle()
        neighbour(trial, 1)
        for action, cpus, lost in ((unplug_cpu, 2, "True"), (plug_cpu, 3, "False"), (plug_cpu, 4, "False")):
            trial.steps += 1
            with trial.changing():
                action(trial, 2)
            trial.settle()
            assert figures(node.api.node)["capacity", "cpu"] == cpus * 1000
            assert node.api.condition("HotUnplugDetected")["status"] == lost
            assert not node.observed().fence
        trial.conclude()

        beat = next(each for each in node.api.node["spec"]["taints"] if each["key"] == "example.com/beat")
        assert beat["value"] == node.api.annotations["example.com/beat"] == str(trial.neighbour.writes)
