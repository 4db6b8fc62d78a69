"""The product beside a simulated node: its commands, and its daemon with the timers turned up."""

import json
import threading
from contextlib import ExitStack, closing

import msgspec
from click.testing import CliRunner

from hotplug.cli import cli
from hotplug.cli.run import build_daemon
from hotplug.cli.sysroot import open_sysroot
from hotplug.cli.wiring import Wiring
from hotplug.cluster.api import STRATEGIC_MERGE, Api
from hotplug.host.files import load_settings
from hotplug.sim import Container, Description, KubeletSettings, Pod, SimNode

WEB = Pod("web", requests={"memory": "512Mi"}, limits={"memory": "1Gi"})
EVERY_CLASS = (
    WEB,
    Pod("fixed", requests={"cpu": "100m", "memory": "64Mi"}, limits={"cpu": "100m", "memory": "64Mi"}),
    Pod("idle"),
    Pod(
        "mesh",
        containers=(
            Container("proxy", requests={"memory": "32Mi"}, kind="sidecar"),
            Container("app", requests={"memory": "256Mi"}),
        ),
    ),
)
QUICK = {
    "debounce": "5ms",
    "check_interval": "20ms",
    "sweep_interval": "50ms",
    "retry_min": "10ms",
    "retry_max": "50ms",
    "metrics_address": "",
}


def kubelet(**settings):
    return KubeletSettings(**{"status_period": 0} | settings)


class Rig:
    def __init__(self, stack: ExitStack, settings=None, **description):
        self._stack = stack
        self._daemons = []
        self.node = stack.enter_context(
            SimNode(Description(**{"kubelet": kubelet(), "pods": (WEB,)} | description))
        )
        self.machine, self.api, self.pods = self.node.machine, self.node.api, self.node.pods
        self.node.kubelet.prompt = True
        self.wait_for = self.node.wait_for
        self.configure(**settings or {})
        stack.callback(self.stop)

    def configure(self, **settings):
        self.write("etc/hotplug/config.yaml", json.dumps(QUICK | settings))

    def write(self, name, text):
        path = self.node.sysroot / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").rename(path)
        return path

    def run(self, command, code=0):
        return hotplug(*command.split(), "--sysroot", self.node.sysroot, code=code)

    def json(self, command, code=0):
        return json.loads(self.run(f"{command} -o json", code).stdout)

    def from_laptop(self, command, code=0):
        where = ("--kubeconfig", self.node.admin_kubeconfig, "--node-name", "sim")
        return hotplug(*command.split(), *where, code=code)

    def fleet(self, flags="", code=0):
        return hotplug("status", "-A", *flags.split(), "--kubeconfig", self.node.admin_kubeconfig, code=code)

    def wiring(self, **overrides):
        sysroot = open_sysroot(self.node.sysroot)
        settings = load_settings(sysroot, path=None, environment={}, flags={})
        return self._stack.enter_context(Wiring(sysroot, msgspec.structs.replace(settings, **overrides)))

    def start(self, *, wait=True, dry_run=False, **overrides):
        daemon = build_daemon(self.wiring(**overrides), dry_run=dry_run)
        thread = threading.Thread(target=daemon.run)
        thread.start()
        self._daemons.append((daemon, thread))
        if wait:
            self.wait_for(lambda: self.api.condition("HotPlugPending") and self.state().get("readiness"))
        return daemon

    def stop(self):
        while self._daemons:
            daemon, thread = self._daemons.pop()
            daemon.stop()
            thread.join()

    def state(self):
        return json.loads(self.api.annotations.get("hotplug.internal/state", "{}"))

    def capacity(self, resource):
        return self.api.node["status"]["capacity"][resource]

    def condition(self, kind="HotPlugPending"):
        return self.api.condition(kind) or {}

    def wait_reason(self, reason, kind="HotPlugPending"):
        return self.wait_for(lambda: (found := self.condition(kind)).get("reason") == reason and found)

    def events(self, reason):
        return [event["message"] for event in self.api.events if event["reason"] == reason]

    def capacities(self, resource):
        """Each different value that the Node has had, in order."""
        values = [version.node["status"]["capacity"][resource] for version in self.api.history]
        return [value for index, value in enumerate(values) if not index or value != values[index - 1]]

    def conditions_ever_true(self):
        seen = (each for version in self.api.history for each in version.node["status"]["conditions"])
        return {
            each["reason"] for each in seen if each["type"].startswith("Hot") and each["status"] == "True"
        }

    def as_admin(self, method, path, **options):
        with closing(Api(str(self.node.admin_kubeconfig))) as api:
            return json.loads(api.request(method, path, **options))

    def cordon(self, on):
        body = {"spec": {"unschedulable": on or None}}
        self.as_admin("PATCH", "/api/v1/nodes/sim", body=body, content_type=STRATEGIC_MERGE)

    def pod_names(self):
        return {pod["metadata"]["name"] for pod in self.as_admin("GET", "/api/v1/pods")["items"]}

    def pin(self, pod, cpus):
        """Gives a pod's container CPUs in the static manager's checkpoint, as the real kubelet would."""
        uid = self.as_admin("GET", f"/api/v1/namespaces/default/pods/{pod}")["metadata"]["uid"]
        state = {
            "policyName": "static",
            "defaultCpuSet": "0",
            "entries": {uid: {"main": cpus}},
            "checksum": 0,
        }
        self.node.tree.write("var/lib/kubelet/cpu_manager_state", json.dumps(state))

    def kubepods(self, file):
        return self.node.tree.read(f"sys/fs/cgroup/kubepods.slice/{file}").strip()


def hotplug(*arguments, code=0, env=None):
    result = CliRunner().invoke(cli, [str(each) for each in arguments], catch_exceptions=False, env=env)
    assert code in (result.exit_code, None), result.output
    return result
