"""The lab as a cluster: its Node, pods, kubelet and hold policy, and hotplug installed on it."""

import json
import os
import re
import subprocess
import tempfile
import time

import yaml

from hotplug.cluster.objects import objects_in
from tests.e2e.api import NODE, PODS, Api, ApiError, NodeRecorder, Recorder, condition
from tests.e2e.machine import HERE, ROOT, RUN, Machine

ADMISSION = "/apis/admissionregistration.k8s.io"
OLDER_POLICY = HERE / "fixtures" / "older-policy.yaml"
MARKER = "hotplug.internal/marker-"
TAINT = "hotplug.internal/resizing"
DROP_INS = "/etc/kubernetes/kubelet.conf.d"
# Controllers first, or they would replace the pods.
LEFTOVERS = [
    *(f"/apis/apps/v1/namespaces/default/{kind}" for kind in ("deployments", "replicasets", "daemonsets")),
    "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
    f"{PODS}?gracePeriodSeconds=0",
    "/api/v1/namespaces/kube-system/pods?gracePeriodSeconds=0",
    "/api/v1/namespaces/default/events",
]


def export(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def project_source(scratch):
    """The work tree; with NODELAB_FROM_HEAD=1, the last commit."""
    return export("HEAD", scratch) if os.environ.get("NODELAB_FROM_HEAD") == "1" else ROOT


class Lab(Machine):
    def start(self, *, kubelet=None, fresh=False, late_watch=False):
        """Gives a node as it boots. Where it can, it resets the running lab, which is far quicker."""
        if not (fresh or self.variant.is_plain) and self.nodelab("running", check=False).returncode == 0:
            try:
                return self._reset(kubelet, late_watch)
            except (AssertionError, ApiError, OSError, subprocess.TimeoutExpired) as error:
                print(f"booting a new lab, as the reset failed: {error}")
        self.nodelab("up", "--no-kubelet")
        (RUN / "mem-total").write_text(str(self.mem_total()))
        return self._reset(kubelet, late_watch)

    def _reset(self, kubelet, late_watch):
        self._late_watch = late_watch
        self.nodelab("lag", 0)
        self.api, self.kubelet_api = Api(RUN), Api(RUN, "kubelet")
        self.set_priority(-5)
        try:
            self.api.get("/version")
        except OSError:
            self.start_api()
        self.run(
            "bash", stdin="echo $EPOCHSECONDS >/run/lab-reset\n" + (HERE / "nodelab/reset.sh").read_text()
        )
        for path in LEFTOVERS:
            self.api.delete(path)
        self.forget_node()
        self.unplug_all()
        self.boot_memory = int((RUN / "mem-total").read_text())
        assert self.mem_total() == self.boot_memory, "memory is not as it booted"
        slots = self.qmp("query-hotpluggable-cpus")
        assert self.variant.is_plain or any("qom-path" not in slot for slot in slots), "no CPU slot is free"
        if kubelet:
            self.kubelet_drop_in(kubelet)
        if late_watch:
            self.nodelab("late-watch")
            self.settings({})
        self.start_kubelet()

    # The Node

    def node(self):
        return self.api.get(NODE)

    def capacity(self, resource):
        return self.node()["status"]["capacity"].get(resource)

    def allocatable(self, resource):
        return self.node()["status"]["allocatable"].get(resource)

    def annotations(self):
        """hotplug's annotations on the Node, without their prefix."""
        prefix, found = "hotplug.internal/", self.node()["metadata"].get("annotations", {})
        return {key.removeprefix(prefix): value for key, value in found.items() if key.startswith(prefix)}

    def condition(self, kind):
        return condition(self.node(), kind)

    def wait_condition(self, kind, status, timeout=120):
        """Waits for a status of "True" or "False", and gives the condition."""

        def check():
            found = self.condition(kind)
            assert found.get("status") == status, found
            return found

        return self.wait_for(f"{kind}={status}", check, timeout)

    def wait_size(self, cpus, memory=None, timeout=120):
        """Waits until the Node advertises so many CPUs and bytes; by default, the guest's MemTotal."""
        expected = (str(cpus), self.mem_total() if memory is None else memory)
        self.wait_equal(
            "the Node's size",
            lambda: (self.capacity("cpu"), to_bytes(self.capacity("memory"))),
            expected,
            timeout,
        )

    def wait_open(self, timeout=120):
        """Waits until no fence stands, and the kubelet has deleted every marker."""

        def check():
            node = self.node()
            assert (fence(node), markers(node)) == (None, []), (fence(node), markers(node))
            return True

        self.wait_for("the fence and the markers to go", check, timeout)

    def events(self, reason):
        return self.api.get(f"/api/v1/events?fieldSelector=reason={reason}")["items"]

    def record_node(self):
        return NodeRecorder(self.api)

    def status_writes(self):
        """How many patches of a Node's status the API server has had, as {HTTP code: count}."""
        counts = {}
        for line in self.nodelab("kubectl", "get", "--raw", "/metrics").stdout.splitlines():
            wanted = ('resource="nodes"', 'subresource="status"', 'verb="PATCH"', 'dry_run=""')
            if line.startswith("apiserver_request_total{") and all(label in line for label in wanted):
                code = int(line.split('code="')[1][:3])
                counts[code] = counts.get(code, 0) + int(line.split()[-1])
        return counts

    def wait_status_writes(self, count):
        """Waits for more writes: under a hold, the kubelet tries its own figures every ten seconds."""
        goal = self.status_writes()[200] + count
        self.wait_for(f"{count} status writes", lambda: self.status_writes()[200] >= goal, interval=3)

    # Pods

    def pods(self):
        return {item["metadata"]["name"]: item for item in self.api.get(PODS)["items"]}

    def pod(self, name):
        return self.api.get(f"{PODS}/{name}")

    def create(self, *manifests, wait=True):
        """Creates pods (see pods.py) and, unless told not to, waits until they are Ready."""
        for manifest in manifests:
            self.api.post(PODS, manifest)
        if wait:
            self.wait_ready(*(manifest["metadata"]["name"] for manifest in manifests))

    def wait_ready(self, *names, timeout=240):
        def not_ready():
            pods = self.pods()
            failed = {
                name: pods[name]["status"] for name in names if pods[name]["status"]["phase"] == "Failed"
            }
            if failed:
                raise RuntimeError(f"pods have failed for good: {failed}")
            return [name for name in names if condition(pods[name], "Ready").get("status") != "True"]

        self.wait_equal("no pod to be unready", not_ready, [], timeout)

    def wait_unschedulable(self, name):
        self.wait_equal(
            name, lambda: condition(self.pod(name), "PodScheduled").get("reason"), "Unschedulable"
        )

    def delete(self, *names):
        """Deletes pods, and waits until the kubelet has let them go."""
        for name in names:
            self.api.delete(f"{PODS}/{name}")
        self.wait_for("the pods to go", lambda: not set(names) & set(self.pods()))

    def container_ids(self):
        """{pod/container: id}. An id changes when its container restarts."""
        return {
            f"{name}/{status['name']}": status.get("containerID")
            for name, item in self.pods().items()
            for key in ("initContainerStatuses", "containerStatuses")
            for status in item["status"].get(key, [])
        }

    def record_pods(self):
        return Recorder(self.api, PODS)

    # The kubelet and the control plane

    def kubelet_drop_in(self, settings, name="50-test"):
        """Writes a drop-in, which the kubelet reads when it next starts."""
        header = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        self.write(f"{DROP_INS}/{name}.conf", yaml.safe_dump(header | settings))

    def kubelet_pid(self):
        """0 while it is not running."""
        return int(self.sh("systemctl show -P MainPID kubelet"))

    def start_kubelet(self, timeout=120):
        """Starts the kubelet on a cluster with no Node, and waits until pods can be scheduled."""
        self.sh("systemctl start kubelet")

        def usable():
            node = self.node()
            assert condition(node, "Ready").get("status") == "True", condition(node, "Ready")
            return not node["spec"].get("taints") and "ephemeral-storage" in node["status"]["capacity"]

        self.wait_for("the Node to register", usable, timeout)

    def start_kubelet_at_boot(self):
        """As on a real node. The lab otherwise starts it once the guest can reach the API server."""
        self.sh("systemctl add-wants multi-user.target kubelet.service")

    def restart_kubelet(self, timeout=120):
        """Restarts the kubelet as an operator would, and waits until the new one has reported Ready."""
        started = self.sh("systemctl restart kubelet && date -u +%FT%TZ")
        began = time.monotonic()

        def reported():
            ready = self.condition("Ready")
            # A hold that still fits the new kubelet keeps the heartbeat back, so there is nothing to see.
            hidden = "stale" in self.annotations() and time.monotonic() - began > 30
            return ready["status"] == "True" and (ready["lastHeartbeatTime"] > started or hidden)

        self.wait_for("the new kubelet's report", reported, timeout)

    def forget_node(self):
        """Stops the kubelet and removes kubepods and the Node, so that the next one starts from nothing."""
        self.run("bash", stdin="systemctl stop kubelet\n" + (HERE / "nodelab/forget-pods.sh").read_text())
        self.api.delete(NODE)

    def reboot(self):
        """Reboots the guest and starts its kubelet. Every CPU that was ever plugged comes up online."""
        before = self.mem_total()
        self.nodelab("reboot")
        self.boot_memory += self.mem_total() - before  # it differs by a page or so from boot to boot
        (RUN / "mem-total").write_text(str(self.boot_memory))
        self.sh("echo $EPOCHSECONDS >/run/lab-reset")

    def power_cycle(self):
        """QEMU ends, and a new one starts from what libvirt or Proxmox has saved."""
        self.nodelab("power-cycle")
        self.set_priority(-5)
        self.sh("echo $EPOCHSECONDS >/run/lab-reset")

    def lag(self, seconds):
        """From now on, the kubelet hears of each change of its Node so much later."""
        assert self._late_watch, "mark the test with lab(late_watch=True)"
        self.nodelab("lag", seconds)

    def signal(self, unit, name):
        self.sh(f"systemctl kill --kill-whom main --signal {name} {unit}")

    def stop_api(self):
        self.nodelab("stop-api")

    def start_api(self):
        self.nodelab("start-api")

    # The hold policy

    @property
    def policy_version(self):
        minor = int(self.variant.k8s.split(".")[1])
        return None if minor < 32 else "v1alpha1" if minor < 34 else "v1beta1" if minor < 36 else "v1"

    def policy_holds(self):
        """Which of "size", "swap" and "crossing" (writes) the installed policy holds, by dry runs."""
        status = self.node()["status"]
        swap = status["nodeInfo"].get("swap", {}).get("capacity", 0)
        hold = {
            "boot-id": status["nodeInfo"]["bootID"],
            "stale": f"capacity/pods={status['capacity']['pods']}",
            "target": "capacity/pods=777",
            "swap": f"{swap},777",
        }

        def dry_run(hold, **status):
            annotations = {f"hotplug.internal/{key}": value for key, value in hold.items()}
            body = {"metadata": {"annotations": annotations}, "status": status}
            return self.api.patch(f"{NODE}/status?dryRun=All", body)["status"]

        after = dry_run(hold)
        crossed = dry_run(
            hold | {"stale": f"{hold['stale']},capacity/cpu=1", "target": "capacity/pods=777,capacity/cpu=9"},
            capacity={"cpu": "9"},
            allocatable={f"{MARKER}0": "0"},
        )
        held = {
            "size": after["capacity"]["pods"] == "777",
            "swap": after["nodeInfo"].get("swap") == {"capacity": 777},
            "crossing": crossed["capacity"]["pods"] == "777",
        }
        return {name for name in held if held[name]}

    def apply_policy(self, file=None):
        """Installs the project's policy, or another such as OLDER_POLICY, and waits until it is in force."""
        text = (file or ROOT / "manifests" / f"policy-{self.policy_version}.yaml").read_text()
        for item, path in zip(yaml.safe_load_all(text), self._policy_paths(), strict=True):
            self.api.apply(path, item | {"apiVersion": f"admissionregistration.k8s.io/{self.policy_version}"})
        holds = {"size": True, "swap": not self.variant.k8s.startswith("1.32."), "crossing": MARKER in text}
        self.wait_equal("the policy", self.policy_holds, {name for name in holds if holds[name]}, timeout=30)

    def remove_policy(self):
        if self.policy_version:
            for path in self._policy_paths():
                self.api.delete(path)
            self.wait_equal("the policy to go", self.policy_holds, set(), timeout=30)

    def _policy_paths(self):
        kinds = ("mutatingadmissionpolicies", "mutatingadmissionpolicybindings")
        return [f"{ADMISSION}/{self.policy_version}/{kind}/hotplug-hold" for kind in kinds]

    # The right of a kubelet's credentials to set the fence's taint

    def _fence_objects(self):
        files = (ROOT / "manifests" / f"fence-{part}.yaml" for part in ("policy", "roles"))
        return [each for file in files for each in objects_in(file.read_text())]

    def _fence_user_gets(self):
        """The HTTP status of an empty patch: 422 from the policy, or 403 for want of the roles."""
        try:
            Api(RUN, "kubelet", impersonate="hotplug:fence").patch(f"{NODE}?dryRun=All", {})
        except ApiError as error:
            return error.status
        return 200

    def grant_fence_rights(self):
        for each in self._fence_objects():
            self.api.apply(each.path, each.document)
        self.wait_equal("the fence's roles and policy", self._fence_user_gets, 422, timeout=30)

    def revoke_fence_rights(self):
        for each in reversed(self._fence_objects()):
            self.api.delete(each.path)
        self.wait_equal("the fence's roles to go", self._fence_user_gets, 403, timeout=30)

    # hotplug

    def install(self, commit=None):
        """Installs the project, or one commit, from a wheel, with that wheel's units. Starts nothing."""
        with tempfile.TemporaryDirectory() as scratch:
            self.nodelab("install", export(commit, scratch) if commit else project_source(scratch))
        manifests = "/opt/project/lib/python*/site-packages/hotplug/manifests"
        self.sh(f"find {manifests} -name '*.service' -exec cp -t /etc/systemd/system {{}} +")

    def hotplug(self, arguments, *, check=True, timeout=300):
        """Runs `hotplug ARGUMENTS` in the guest; gives a CompletedProcess."""
        return self.run(f"hotplug {arguments}", check=check, timeout=timeout)

    def plan(self):
        return json.loads(self.hotplug("plan -o json").stdout)

    def settings(self, settings):
        if self._late_watch:  # or hotplug would follow the kubelet through the relay
            settings = {"kubeconfig": "/etc/kubernetes/kubelet.conf"} | settings
        self.write("/etc/hotplug/config.yaml", yaml.safe_dump(settings))

    def start_daemon(self, *, wait=True):
        """Starts the unit and, unless told not to, waits until the Node has hotplug's conditions."""
        self.sh("systemctl start hotplug")
        if wait:
            self.wait_for("hotplug's conditions", lambda: self.condition("HotPlugPending"))

    def stop_daemon(self):
        self.sh("systemctl stop hotplug")

    def describe(self):
        """What a failed test needs to show."""
        parts = {
            "node": lambda: {key: self.node()["status"][key] for key in ("capacity", "allocatable")},
            "spec": lambda: self.node()["spec"],
            "annotations": self.annotations,
            "conditions": lambda: "".join(
                f"\n  {each['type']}={each['status']} {each.get('reason')}: {each.get('message')}"
                for each in self.node()["status"]["conditions"]
                if each["type"].startswith("Hot") or (each["status"] == "True") != (each["type"] == "Ready")
            ),
            "pods": lambda: {
                name: (item["status"]["phase"], item["status"].get("message"))
                for name, item in self.pods().items()
            },
            "kernel": lambda: re.sub(r', "cgroup": "[^"]*"', "", json.dumps(self.show())),
            "hotplug": lambda: "\n" + self.journal(),
            "kubelet": lambda: "".join(f"\n{line[:300]}" for line in self.journal("kubelet", 6).splitlines()),
        }
        # All that is left of a guest that has died, and the next boot discards it.
        for log in ("qemu", "console", "tunnel"):
            parts[log] = lambda log=log: (RUN / f"{log}.log").read_text(errors="replace")[-3000:]
        lines = [f"at {time.strftime('%X')}"]
        for name, read in parts.items():
            try:
                lines.append(f"{name}: {read()}")
            except Exception as error:
                lines.append(f"{name}: unreadable ({error!r})")
        return "\n".join(lines)


def fence(node):
    """The kind of fence that hotplug has recorded on a Node, or None."""
    record = node["metadata"].get("annotations", {}).get("hotplug.internal/fence")
    return record and json.loads(record)["kind"]


def closed_by(node):
    """What keeps the scheduler off a Node, whoever set it: a set of "taint" (hotplug's) and "cordon"."""
    spec = node["spec"]
    tainted = any(taint["key"] == TAINT for taint in spec.get("taints", []))
    return {kind for kind, found in (("taint", tainted), ("cordon", spec.get("unschedulable"))) if found}


def markers(node):
    return [key for key in node["status"].get("allocatable", {}) if key.startswith(MARKER)]


def to_bytes(quantity):
    """A whole quantity as the API server spells it."""
    for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti"), start=1):
        if quantity.endswith(suffix):
            return int(quantity.removesuffix(suffix)) * 1024**power
    return int(quantity.replace("k", "000").replace("M", "000000").replace("G", "000000000"))
