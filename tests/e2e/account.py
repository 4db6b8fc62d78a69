"""The account of manifests/rbac.yaml. Unlike the kubelet's credentials, it may taint a Node."""

import pytest
import yaml

from tests.e2e.machine import ROOT

RBAC = "/apis/rbac.authorization.k8s.io/v1"
ACCOUNT = "/api/v1/namespaces/kube-system/serviceaccounts/hotplug"
ROLE, BINDING = f"{RBAC}/clusterroles/hotplug", f"{RBAC}/clusterrolebindings/hotplug"
SETTINGS = {"kubeconfig": "/etc/hotplug/kubeconfig"}


@pytest.fixture
def grant(lab):
    """Gives the daemon the account, with no rights until it is called."""
    account, role, binding = yaml.safe_load_all((ROOT / "manifests/rbac.yaml").read_text())
    lab.api.apply(ACCOUNT, account)
    lab.api.apply(ROLE, role)
    kubeconfig = yaml.safe_load(lab.sh("cat /etc/kubernetes/kubelet.conf"))
    kubeconfig["users"][0]["user"] = {"token": lab.api.post(f"{ACCOUNT}/token", {})["status"]["token"]}
    lab.write(SETTINGS["kubeconfig"], yaml.safe_dump(kubeconfig))
    yield lambda: lab.api.apply(BINDING, binding)
    for path in (BINDING, ROLE, ACCOUNT):
        lab.api.delete(path)
