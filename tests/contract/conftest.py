import http.client
import json
from contextlib import closing

import pytest

from hotplug.sim import Description, KubeletSettings, Pod, SimNode
from tests.contract.node import ContractNode


class Simulated(ContractNode):
    def __init__(self, sim):
        self.sim, self.name, self.sockets = sim, sim.description.name, sim.sysroot

    def request(self, method, path, body=None):
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.sim.api.token}", "Content-Type": kind}
        with closing(http.client.HTTPConnection(self.sim.api.url.removeprefix("http://"))) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def read(self, path):
        return (self.sim.sysroot / path.lstrip("/")).read_text().strip()

    def write(self, path, text):
        (self.sim.sysroot / path.lstrip("/")).write_text(text)
        self.sim.machine.sync()

    def add_pod(self, name, requests=None, limits=None, *, bound=False):
        self.sim.pods.add(Pod(name, requests or {}, limits or {}), bound=bound)

    def grow(self):
        self.sim.machine.plug_cpus(1)
        self.sim.machine.plug_memory("2Gi")

    def add_swap(self):
        self.sim.machine.set_swap(self.meminfo()[1] + (512 << 20))

    def let_kubelet_write(self):
        self.sim.clock.advance(10)
        self.sim.kubelet.step()

    def restart_kubelet(self):
        self.sim.kubelet.restart()

    def reload_systemd(self):
        self.sim.systemd.daemon_reload()

    def set_policy(self, state):
        self.sim.api.set_policy(state)

    def wait_for(self, check):
        return self.sim.wait_for(check)


@pytest.fixture
def node():
    with SimNode(Description(kubelet=KubeletSettings(status_period=0))) as sim:
        yield Simulated(sim)
