"""The daemon under the account of manifests/rbac.yaml, and not the kubelet's."""

from tests.e2e import account, expected, pods
from tests.e2e.lab import closed_by


def test_the_role_is_enough_to_grow_cordon_and_evict(lab, grant):
    lab.settings(account.SETTINGS | {"on_unplug": "cordon"})
    lab.start_daemon(wait=False)
    lab.wait_for("a refusal", lambda: "system:serviceaccount:kube-system:hotplug" in lab.journal())
    assert lab.condition("HotPlugPending") == {}

    grant()
    lab.wait_condition("HotPlugPending", "False")
    lab.create(pods.BURSTABLE)
    cpu = lab.add_cpu()
    lab.add_memory(2048)
    expected.wait_resized(lab, 3)
    lab.wait_for("the event", lambda: lab.events("NodeResized"))

    lab.create(pods.pod("wide", {"cpu": "2200m"}))
    lab.set_cpu(cpu, online=False)
    lab.wait_equal("the cordon", lambda: closed_by(lab.node()), {"cordon"})
    lab.settings(account.SETTINGS | {"on_unplug": "evict"})
    lab.sh("systemctl restart hotplug")
    lab.wait_for("the eviction", lambda: "wide" not in lab.pods())
