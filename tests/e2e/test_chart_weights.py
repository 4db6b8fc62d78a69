"""The chart on a node whose CPU is all requested. tests/bench/lab_busy.py has the times under load."""

import pytest

from tests.e2e import pods

BURSTABLE = "/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice"


@pytest.mark.lab(install=False, policy=False)
def test_on_a_full_node_the_pod_preempts_nobody_and_still_gets_a_weight(lab, chart):
    lab.create(pods.pod("full", limits={"cpu": "1800m", "memory": "64Mi"}))
    before = lab.container_ids()
    chart.install()
    uid = chart.wait_serving()["metadata"]["uid"].replace("-", "_")

    def weights():
        return lab.sh(f"cat {BURSTABLE}/cpu.weight {BURSTABLE}/*pod{uid}.slice/cpu.weight").split()

    lab.wait_equal("the weights", weights, ["8", "40"])
    lab.create(pods.pod("later", {"memory": "16Mi"}))  # for which the kubelet rewrites the first
    lab.sh("systemctl daemon-reload")
    lab.wait_equal("the weights again", weights, ["8", "40"])
    assert set(before.values()) <= set(lab.container_ids().values())
    assert lab.pod("full")["status"]["phase"] == "Running"
