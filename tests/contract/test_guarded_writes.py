from contextlib import closing

import pytest

from hotplug.cluster.api import Api
from hotplug.cluster.client import Cluster
from hotplug.sim import Description, KubeletSettings, SimNode
from tests.contract.guarded_writes import GuardedWrites


class TestOnTheSimulator(GuardedWrites):
    @pytest.fixture
    def cluster(self):
        with (
            SimNode(Description(kubelet=KubeletSettings(status_period=0))) as node,
            closing(Cluster(Api(str(node.admin_kubeconfig)), "sim")) as cluster,
        ):
            yield cluster
