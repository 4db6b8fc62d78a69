"""A simulated node with its daemon and its hypervisor, to resize by the command or by the library."""

import json
from contextlib import closing

from hotplug.cluster.api import Api
from hotplug.model.resize import Wanted
from hotplug.planning.resizing.options import Options
from hotplug.resize.fleet import Fleet
from hotplug.resize.hypervisors import Hypervisor
from hotplug.sim import control
from tests.integration.rig import hotplug

GIB, MIB = 1 << 30, 1 << 20
RECORD, REQUEST = "hotplug.internal/resize", "hotplug.internal/request"
QUICK = {"poll": 0.01, "settle": 1, "timeout": 30}


class Through:
    """A driver that is another one, but for the methods given. Each of those gets the real one first."""

    def __init__(self, driver, **methods):
        self._driver, self._methods = driver, methods

    def __getattr__(self, name):
        real = getattr(self._driver, name)
        if name not in self._methods:
            return real
        return lambda *arguments, **more: self._methods[name](real, *arguments, **more)


class Resizer:
    def __init__(self, rig, stack):
        self.rig, self.hypervisor, self.said = rig, rig.node.hypervisor, []
        self.api = Api(str(rig.node.admin_kubeconfig))
        stack.callback(self.api.close)
        stack.callback(control.serve(rig.node, lambda: None).stop)

    def start(self):
        self.rig.start()
        self.rig.wait_for(lambda: self.rig.state().get("takes_requests"))
        return self

    @property
    def flags(self):
        node = self.rig.node
        return ["--kubeconfig", str(node.admin_kubeconfig), "--hypervisors", str(node.hypervisors_file)]

    def run(self, words, code=0):
        return hotplug("resize", *words.split(), *self.flags, code=code)

    def json(self, words, code=0):
        return json.loads(self.run(f"{words} -o json", code).stdout)

    def call(self, wanted=None, *, cpus=None, memory=None, driver=None, cancel=None, say=None, **options):
        hypervisor = Hypervisor(name="simulator", connect=lambda: driver or self.hypervisor)
        hypervisors, clock = options.pop("hypervisors", [hypervisor]), options.pop("clock", None)
        with closing(Fleet(self.api, hypervisors, clock)) as fleet:
            return fleet.resize(
                "sim",
                wanted or Wanted.exactly(cpus=cpus, memory=memory),
                Options(**QUICK | options),
                say=say or self.said.append,
                cancel=cancel,
            )

    @property
    def status(self):
        """That of the resize's record."""
        return json.loads(self.rig.api.annotations.get(RECORD, "{}")).get("status", {})

    def assert_let_go(self, phase="Succeeded"):
        record = json.loads(self.rig.api.annotations[RECORD])
        assert record["status"]["phase"] == phase, record
        assert not {"holder", "shrink", "unplug"} & (record["spec"] | record["status"]).keys()
        assert REQUEST not in self.rig.api.annotations

    @property
    def size(self):
        size = self.hypervisor.size
        return size.cpus, size.memory_bytes

    def assert_true_and_open(self):
        """With no waiting for the Node: a resize returns only once that is right."""
        rig, node = self.rig, self.rig.api.node
        assert rig.node.observed().node == rig.node.expected().node
        assert not node["spec"].get("unschedulable")
        assert not node["spec"].get("taints")
        assert not rig.state().get("shrink")
        assert not rig.machine.memory.offline
        assert rig.machine.cpus.online == set(rig.machine.cpus.numa)
        assert "ResourcesLost" not in rig.conditions_ever_true()
        assert not rig.node.kubelet.evicted
        assert not rig.node.kubelet.refused
        rig.node.wait_converged()
