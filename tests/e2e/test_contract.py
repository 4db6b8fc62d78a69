"""The contract suite on the real node. The ordinary test run holds the simulator to the same tests."""

import tempfile
from pathlib import Path

import pytest

from tests.contract.node import ContractNode
from tests.contract.test_node import *  # noqa: F403
from tests.e2e import pods
from tests.e2e.api import STRATEGIC, ApiError
from tests.e2e.lab import OLDER_POLICY

pytestmark = pytest.mark.lab(install=False)


class Real(ContractNode):
    name = "lab"

    def __init__(self, lab, sockets):
        self.lab, self.sockets = lab, sockets

    def request(self, method, path, body=None):
        kind = STRATEGIC if method == "PATCH" else "application/json"
        try:
            return 200, self.lab.kubelet_api.request(method, path, body, kind)
        except ApiError as error:
            return error.status, str(error)

    def read(self, path):
        return self.lab.sh(f'echo "$(<{path})"')

    def write(self, path, text):
        self.lab.sh(f"echo {text} >{path}")

    def add_pod(self, name, requests=None, limits=None, *, bound=False):
        self.lab.create(pods.pod(name, requests, limits, nodeName="lab" if bound else None), wait=False)

    def grow(self):
        self.lab.add_cpu()
        self.lab.add_memory(2048)

    def add_swap(self):
        self.lab.add_swap()

    def let_kubelet_write(self):
        self.lab.wait_status_writes(1)

    def restart_kubelet(self):
        self.lab.restart_kubelet()

    def reload_systemd(self):
        self.lab.sh("systemctl daemon-reload")

    def set_policy(self, state):
        if state == "absent":
            self.lab.remove_policy()
        else:
            self.lab.apply_policy(OLDER_POLICY if state == "older" else None)

    def wait_for(self, check):
        return self.lab.wait_for("the contract's condition", check)


@pytest.fixture
def node(lab):
    with tempfile.TemporaryDirectory() as directory:
        forwards = []
        for path in ("/run/systemd/private", "/run/containerd/containerd.sock"):
            Path(directory + path).parent.mkdir(parents=True)
            forwards += ["-L", f"{directory}{path}:{path}"]
        lab.nodelab("ssh", "-O", "forward", *forwards)
        yield Real(lab, Path(directory))
        lab.nodelab("ssh", "-O", "cancel", *forwards)
