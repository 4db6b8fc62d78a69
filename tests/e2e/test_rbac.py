"""The daemon under the account of manifests/rbac.yaml, and not the kubelet's."""

import pytest
import yaml

from tests.e2e import expected, pods
from tests.e2e.machine import ROOT

RBAC = "/apis/rbac.authorization.k8s.io/v1"
ACCOUNT = "/api/v1/namespaces/kube-system/serviceaccounts/hotplug"
ROLE, BINDING = f"{RBAC}/clusterroles/hotplug", f"{RBAC}/clusterrolebindings/hotplug"


@pytest.fixture
def grant(lab):
    """Gives the daemon the account, with no rights until it is called."""
    account, role, binding = yaml.safe_load_all((ROOT / "manifests/rbac.yaml").read_text())
    lab.api.apply(ACCOUNT, account)
    lab.api.apply(ROLE, role)
    kubeconfig = yaml.safe_load(lab.sh("cat /etc/kubernetes/kubelet.conf"))
    kubeconfig["users"][0]["user"] = {"token": lab.api.post(f"{ACCOUNT}/token", {})["status"]["token"]}
    lab.write("/etc/hotplug/kubeconfig", yaml.safe_dump(kubeconfig))
    yield lambda: lab.api.apply(BINDING, binding)
    for path in (BINDING, ROLE, ACCOUNT):
        lab.api.delete(path)


def test_the_role_is_enough_to_grow_cordon_and_evict(lab, grant):
    settings = {"kubeconfig": "/etc/hotplug/kubeconfig"}
    lab.settings(settings | {"on_unplug": "cordon"})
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
    lab.wait_for("the cordon", lambda: lab.node()["spec"].get("unschedulable"))
    lab.settings(settings | {"on_unplug": "evict"})
    lab.sh("systemctl restart hotplug")
    lab.wait_for("the eviction", lambda: "wide" not in lab.pods())
