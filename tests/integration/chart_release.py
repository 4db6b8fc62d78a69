"""The chart's DaemonSet and Deployment, which the simulated API server does not have, in front of it."""

import json
from contextlib import closing

from hotplug.cluster.api import Api, ApiError
from hotplug.host.clock import Clock
from hotplug.ops.install.daemonset import ChartRemoval

_CONTAINERS = {
    "daemonsets": {"args": ["run"], "env": [{"name": "HOTPLUG_POD"}]},
    "deployments": {"args": ["autoscale", "--hypervisors=/etc/hotplug/hypervisors.yaml"]},
}


class SkippingClock(Clock):
    skipped = 0

    def on_sleep(self):
        pass

    def uptime(self):
        return self.skipped

    def sleep(self, seconds):
        self.skipped += seconds
        self.on_sleep()


class Release(Api):
    """`throttled` answers 429 to the first try of each request."""

    def __init__(self, rig, *, autoscaler=False, end_pod=None, throttled=False, may_delete=True):
        super().__init__(str(rig.node.admin_kubeconfig))
        self.workloads = {"daemonsets": "running"} | ({"deployments": "running"} if autoscaler else {})
        self.end_pod, self.end_autoscaler = end_pod or rig.stop, lambda: None
        self.clock = SkippingClock()
        self._throttled, self._may_delete, self._refused = throttled, may_delete, set()

    def uninstall(self):
        options = {"allow_unfit": False, "force": False, "did": print, "note": print}
        with closing(self):
            ChartRemoval(api=self, daemonset="kube-system/hotplug", clock=self.clock, **options).run()

    def request(self, method, path, **options):
        if self._throttled and (request := (method, path, str(options))) not in self._refused:
            self._refused.add(request)
            raise ApiError("too many requests", status=429, retry_after=1)
        if not path.startswith("/apis/apps/"):
            return super().request(method, path, **options)
        kind = path.split("/")[-2]
        if self.workloads.get(kind) == "ended":
            del self.workloads[kind]
        if kind not in self.workloads:
            raise ApiError("not found", status=404)
        if method == "DELETE":
            if not self._may_delete:
                raise ApiError("forbidden", status=403)
            self.workloads[kind] = "ending"
        elif self.workloads[kind] == "ending":
            (self.end_pod if kind == "daemonsets" else self.end_autoscaler)()
            self.workloads[kind] = "ended"
        return json.dumps({"spec": {"template": {"spec": {"containers": [_CONTAINERS[kind]]}}}}).encode()
