"""The rig of many nodes: a real etcd, API server and scheduler, and simulated machines on simulated hosts.

Each machine runs the real daemon, as a process with the default settings. Its simulated kubelet writes to the
real API server, and admits the pods that the real scheduler binds. Everything of hotplug's goes through a
proxy that a test can make unreliable.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from hotplug.cluster.api import STRATEGIC_MERGE, Api, ApiError
from hotplug.cluster.pools import POOLS
from hotplug.cluster.reflector import Reflector
from hotplug.model.vm import Listing, MachineError
from hotplug.planning.autoscaling.snapshot import Policy
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.loop import Autoscaler, Timing
from hotplug.resize.hypervisors import Hypervisor
from hotplug.sim import Description, Pod, SimNode
from hotplug.sim.kubelet.pod import SimPod
from hotplug.sim.kubelet.workload import Workload
from tests.e2e.control_plane import control_plane, free_port, wait_for
from tests.e2e.proxy import Proxy
from tests.integration.rig import hotplug
from tests.unit.pool_cases import CRD, DEFINITION, pool

GIB = 1 << 30
OURS = "hotplug.internal/"
_FIGURE_LAG = 10
"""A host's free memory is gathered so often, as by Proxmox."""


class Guest:
    """A simulated node whose own API server only mirrors the real one, for its kubelet to read."""

    def __init__(self, stack, name, *, host, api, kubeconfig, labels=None):
        self.name, self.host, self._api, self._kubeconfig = name, host, api, kubeconfig
        description = Description(name=name, max_cpus=32, swap=0, labels=labels or {})
        self.metrics_address = f"127.0.0.1:{free_port()}"
        self.node = node = stack.enter_context(SimNode(description))
        self.serves_metrics = False
        self.daemon, self.log = None, kubeconfig.with_name(f"{name}.log")
        stack.callback(self.kill_daemon)
        made = {"metadata": {"name": name, "labels": node.api.node["metadata"]["labels"]}}
        api.request("POST", "/api/v1/nodes", body=made | {"status": node.api.node["status"]})
        node.api.patch_node = lambda _, patch, **__: self._patch(f"nodes/{name}", patch)
        node.kubelet.publish = self._publish
        node.kubelet.prompt = True

    def start_daemon(self):
        settings = {"KUBECONFIG": self._kubeconfig, "MEMORY_ZONE": "online_movable"}
        settings["METRICS_ADDRESS"] = self.metrics_address if self.serves_metrics else ""
        with self.log.open("a") as log:
            self.daemon = subprocess.Popen(
                [sys.executable, "-m", "hotplug", "run", "--sysroot", self.node.sysroot],
                env=os.environ | {f"HOTPLUG_{name}": str(value) for name, value in settings.items()},
                stderr=log,
            )

    def kill_daemon(self):
        if daemon := self.daemon:
            daemon.kill()
            daemon.wait()
        self.daemon = None

    @property
    def size(self):
        size = self.node.hypervisor.size
        return size.cpus, size.memory_bytes

    def mirror(self, node):
        api = self.node.api
        with self.node.lock:
            stored = api.nodes.put(self.name, node).value
            for handler in tuple(api.node_handlers):
                handler(stored)

    def run(self, made):
        """Hand a bound pod to the kubelet, under its real UID."""
        name, requests = (
            made["metadata"]["name"],
            made["spec"]["containers"][0]["resources"].get("requests", {}),
        )
        pod = SimPod(Workload(Pod(name, requests=requests)), name, self.node.clock.stamp())
        pod.uid = pod.runtime_uid = made["metadata"]["uid"]
        pod.node_name = self.name
        with self.node.lock:
            self.node.kubelet.take(pod)
        return pod

    def _publish(self, pod):
        status = pod.render(self.node.description.runtime.name)["status"]
        self._patch(f"namespaces/default/pods/{pod.name}", {"status": status})

    def _patch(self, path, body):
        try:
            self._api.request("PATCH", f"/api/v1/{path}/status", body=body, content_type=STRATEGIC_MERGE)
        except ApiError as error:
            if error.status != 404:
                raise


class Rack:
    """The one hypervisor, and its driver."""

    def __init__(self, guests):
        self._guests = {each.node.machine.uuid: each for each in guests}
        self._lock, self.released = threading.Lock(), threading.Event()
        self.heal()

    def heal(self):
        self.memory = {each.host: 1024 * GIB for each in self._guests.values()}
        self.least_free, self._figures = dict(self.memory), {}
        self.calls, self.hanging = Counter(), set()
        self.released.set()
        self.released = threading.Event()

    def add(self, guest):
        self._guests = self._guests | {guest.node.machine.uuid: guest}

    def free(self, host):
        return self.memory[host] - sum(each.size[1] for each in self._guests.values() if each.host == host)

    def leave_free(self, host, amount):
        self.memory[host] += amount - self.free(host)
        self._figures.clear()

    def list_machines(self):
        self.calls["list"] += 1
        return Listing(machines=tuple(self._describe(each) for each in self._guests.values()))

    def read(self, machine):
        self.calls["read"] += 1
        if machine.name in self.hanging:
            self.released.wait(30)
            raise MachineError("it did not answer in 30 s.")
        return self._describe(self._guests[machine.id])

    def resize(self, vm, change, *, timeout, guard):
        guest = self._guests[vm.id]
        time.sleep(0.5)  # so that calls overlap
        with self._lock:
            self.calls["resize"] += 1
            guest.node.hypervisor.resize(vm, change, guard=guard)
            self.least_free[guest.host] = min(self.least_free[guest.host], self.free(guest.host))

    def save(self, vm, size):
        self._guests[vm.id].node.hypervisor.save(vm, size)

    def close(self):
        pass

    def _describe(self, guest):
        free, at = self._figures.get(guest.host, (0, -_FIGURE_LAG))
        if time.monotonic() - at >= _FIGURE_LAG:
            free, _ = self._figures[guest.host] = self.free(guest.host), time.monotonic()
        return replace(guest.node.hypervisor.read(None), host=guest.host, host_free_memory=free)


class ManyNodes:
    def __init__(self, stack, folder, *, count, per_host):
        self._stack = stack
        self.api = api = stack.enter_context(control_plane(folder))
        hotplug("install", "--cluster", "--kubeconfig", api.kubeconfig)
        document = json.loads(Path(api.kubeconfig).read_text())
        port = urlsplit(document["clusters"][0]["cluster"]["server"]).port
        self.proxy = stack.enter_context(closing(Proxy(port, folder / "apiserver.crt")))
        document["clusters"][0]["cluster"] = {"server": self.proxy.url}
        self.kubeconfig = folder / "through-the-proxy.conf"
        self.kubeconfig.write_text(json.dumps(document))
        self.guests = {}
        for number in range(count):
            name, host = f"node-{number:02}", f"host-{number // per_host}"
            self.guests[name] = Guest(stack, name, host=host, api=api, kubeconfig=self.kubeconfig)
        self.rack = Rack(self.guests.values())
        self.hypervisors = [Hypervisor(name="rack", connect=lambda: self.rack)]
        self._running, self._mirrored, self._stopped = {}, {}, threading.Event()
        self._nodes = self._follow(stack, "/api/v1/nodes", self._nodes_changed)
        self._pods = self._follow(stack, "/api/v1/pods", self._pods_changed)
        stack.callback(self._stopped.set)
        self.start_daemons()

    def join(self, name, **labels):
        """A new machine on the first host, whose kubelet registers with those labels."""
        guest = Guest(
            self._stack, name, host="host-0", api=self.api, kubeconfig=self.kubeconfig, labels=labels
        )
        self.guests[name] = guest
        self.rack.add(guest)
        self.start_daemons()

    def define_pools(self):
        self._apply(CRD, yaml.safe_load(DEFINITION.read_text()))
        wait_for("the definition of pools", lambda: self.api.request("GET", POOLS))

    def apply_pool(self, name, **spec):
        """Of the nodes in the group of that name."""
        self._apply(f"{POOLS}/{name}", pool(name, **{"selector": {"matchLabels": {"group": name}}} | spec))

    def pool(self, name):
        """Its status, once that is of its present spec. The conditions are by their type."""
        found = json.loads(self.api.request("GET", f"{POOLS}/{name}"))
        status = found.get("status", {})
        assert status.get("observedGeneration") == found["metadata"]["generation"]
        return status | {each["type"]: each for each in status["conditions"]}

    def _apply(self, path, body):
        how = {"fieldManager": "rig", "force": "true"}
        self.api.request("PATCH", path, query=how, body=body, content_type="application/apply-patch+yaml")

    def start_daemons(self):
        stopped = [each for each in self.guests.values() if not each.daemon]
        for guest in stopped:
            guest.start_daemon()
        for guest in stopped:
            wait_for(f"the daemon of {guest.name}", lambda name=guest.name: self._is_ready(name), 600)

    def _is_ready(self, name):
        state = self.annotation(name, "state")
        asked = self.annotation(name, "request").get("id")
        return state.get("readiness", {}).get("resizable") and asked in (
            None,
            state.get("response", {}).get("id"),
        )

    def annotation(self, name, key):
        node = next((each for each in self._nodes.items() or () if each["metadata"]["name"] == name), {})
        return json.loads(node.get("metadata", {}).get("annotations", {}).get(OURS + key, "{}"))

    def group(self, label, names, **bounds):
        """Label those nodes, and give them a range."""
        annotations = {OURS + key.replace("_", "-"): value for key, value in bounds.items()}
        for name in names:
            body = {"metadata": {"labels": {"group": label}, "annotations": annotations}}
            self.api.request("PATCH", f"/api/v1/nodes/{name}", body=body, content_type=STRATEGIC_MERGE)

    def add_pod(self, name, *, selector=None, **requests):
        container = {"name": "main", "image": "none", "resources": {"requests": requests}}
        body = {"metadata": {"name": name}, "spec": {"containers": [container], "nodeSelector": selector}}
        self.api.request("POST", "/api/v1/namespaces/default/pods", body=body)

    def use(self, name, amount):
        """Have a running pod use so many bytes."""
        pod = next(each for each in list(self._running.values()) if each.name == name)
        node = self.guests[pod.node_name].node
        with node.lock:
            node.kubelet.runner.set_memory_use(pod, amount, 0)

    def delete_pod(self, name):
        self.api.request("DELETE", f"/api/v1/namespaces/default/pods/{name}", body={"gracePeriodSeconds": 0})
        wait_for("the pod to go", lambda: name not in self.running)

    def delete_pods(self):
        self.api.request("DELETE", "/api/v1/namespaces/default/pods", body={"gracePeriodSeconds": 0})
        wait_for("the pods to go", lambda: not self._running)

    @property
    def running(self):
        """The node of each pod that a kubelet runs."""
        return {pod.name: pod.node_name for pod in list(self._running.values()) if pod.phase == "Running"}

    def events(self, reason):
        query = {"fieldSelector": f"reason={reason}"}
        return json.loads(self.api.request("GET", "/api/v1/events", query=query))["items"]

    @contextmanager
    def autoscaler(self, timing=None, **policy):
        with closing(Api(str(self.kubeconfig))) as api:
            election = Election(api, namespace="kube-system", identity="rig")
            autoscaler = Autoscaler(api, self.hypervisors, election, Policy(**policy), timing or Timing())
            thread = threading.Thread(target=autoscaler.run)
            thread.start()
            try:
                yield autoscaler
            finally:
                autoscaler.stop()
                thread.join()

    def reset(self):
        """For the next test. The machines keep their sizes."""
        self.proxy.heal()
        self.rack.heal()
        self.delete_pods()
        names = ("min-cpus", "max-cpus", "min-memory", "max-memory", "autoscaler")
        self.group(None, self.guests, **dict.fromkeys(names))
        self.start_daemons()
        self.api.request("DELETE", "/api/v1/namespaces/default/events")

    def assert_unharmed(self):
        for guest in self.guests.values():
            kubelet = guest.node.kubelet
            assert kubelet.refused + kubelet.evicted + kubelet.preempted == [], guest.name
            assert not guest.node.world.errors, guest.name
        assert not self.events("HotUnplugDetected")

    def _follow(self, stack, path, changed):
        reflector = Reflector(self.api, path, selector="", read=json.loads)

        def follow():
            while not self._stopped.is_set():
                with suppress(ApiError):
                    reflector.follow(lambda: changed(reflector.items()), period=300)

        stack.callback(reflector.interrupt)
        threading.Thread(target=follow, daemon=True).start()
        return reflector

    def _nodes_changed(self, nodes):
        for node in nodes:
            name = node["metadata"]["name"]
            if name in self.guests and self._mirrored.get(name) is not node:
                self._mirrored[name] = node
                self.guests[name].mirror(node)

    def _pods_changed(self, pods):
        bound = {
            each["metadata"]["uid"]: each for each in pods if each["spec"].get("nodeName") in self.guests
        }
        for uid in self._running.keys() - bound.keys():
            node = self.guests[self._running[uid].node_name].node
            with node.lock:
                node.kubelet.drop(self._running.pop(uid))
        for uid in bound.keys() - self._running.keys():
            self._running[uid] = self.guests[bound[uid]["spec"]["nodeName"]].run(bound[uid])


@contextmanager
def many_nodes(folder, *, count=30, per_host=5):
    with ExitStack() as stack:
        yield ManyNodes(stack, folder, count=count, per_host=per_host)
