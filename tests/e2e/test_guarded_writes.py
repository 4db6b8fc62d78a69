"""Guarded writes on a real API server, which has the hold policy and no kubelet."""

import secrets

import pytest

from hotplug.cluster.client import Cluster
from hotplug.model.hold import Hold
from hotplug.ops.install.cluster import install_cluster, version_to_apply
from tests.contract.guarded_writes import ONE_CPU, GuardedWrites
from tests.e2e.control_plane import control_plane, wait_for

FIGURES = {"cpu": "2", "memory": "2Gi", "pods": "110", "hugepages-2Mi": "0"}
STATUS = {
    "capacity": FIGURES,
    "allocatable": FIGURES,
    "nodeInfo": {"bootID": "first", "kubeletVersion": "v1.34.0"},
    "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}],
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as client:
        install_cluster(client, version_to_apply(client), did=print)
        yield client


class TestOnARealApiServer(GuardedWrites):
    @pytest.fixture
    def cluster(self, api):
        name = f"n{secrets.token_hex(4)}"
        # The API server records who writes which field only of an object that was created with some.
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        api.request("POST", "/api/v1/nodes", body={"metadata": metadata, "status": STATUS})
        cluster = Cluster(api, name)
        own = cluster.fetch_node().resources
        hold = Hold.between(boot="first", kubelet_reported=own, target=own | ONE_CPU)
        wait_for("the policy", lambda: cluster.holdable(hold), timeout=60)
        return cluster
