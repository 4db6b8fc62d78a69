"""The daemon and the policy are upgraded apart, so each must work with the other's last release."""

import subprocess
import sys

import pytest

from tests.e2e import expected, pods
from tests.e2e.fences import assert_fenced
from tests.e2e.lab import OLDER_POLICY
from tests.e2e.machine import ROOT, RUN

RELEASE = "c80d12a"
HAS_RELEASE = not subprocess.run(
    ["git", "-C", ROOT, "cat-file", "-e", RELEASE], capture_output=True
).returncode


def swap(node):
    return node["status"]["nodeInfo"]["swap"]["capacity"]


@pytest.mark.skipif(not HAS_RELEASE, reason=f"this checkout lacks the released commit, {RELEASE}")
@pytest.mark.lab(install=False)
def test_the_released_daemon_works_under_this_policy_and_hands_its_hold_over(lab):
    lab.install(RELEASE)
    lab.create(pods.BURSTABLE, wait=False)
    lab.start_daemon()
    with lab.record_node() as node:
        lab.add_cpu()
        expected.wait_resized(lab, 3)
        lab.wait_status_writes(1)

        lab.stop_daemon()
        lab.install()
        lab.sh("systemctl daemon-reload")
        lab.start_daemon()
        lab.add_cpu()
        expected.wait_resized(lab, 4)
        lab.wait_open()
    assert node.capacity("cpu") == ["2", "3", "4"]


def test_this_daemon_works_under_the_released_policy_and_updates_it(lab):
    lab.apply_policy(OLDER_POLICY)
    lab.create(pods.BURSTABLE, pods.pod("wide", {"cpu": "2200m"}), wait=False)
    lab.start_daemon()
    with lab.record_node() as node:
        before = swap(lab.node())
        lab.add_cpu()
        lab.wait_ready("wide")
        after = lab.add_swap()
        lab.wait_equal("the Node's swap", lambda: swap(lab.node()), after)
        expected.wait_resized(lab, 3)
        lab.wait_open()
        assert "hotplug install --cluster" in lab.hotplug("doctor", check=False).stdout

        admin = f"KUBECONFIG={RUN / 'admin.conf'}"
        lab.nodelab("inside", "env", admin, sys.executable, "-m", "hotplug", "install", "--cluster")
        lab.wait_equal("the new policy", lab.policy_holds, {"size", "swap", "crossing"})
    assert (node.capacity("cpu"), node.history(swap)) == (["2", "3"], [before, after])
    assert_fenced(node.versions, "taint")
