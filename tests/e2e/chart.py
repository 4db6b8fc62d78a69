"""The chart on the real node. The `chart` fixture imports the image, and clears up after a test."""

import contextlib
import functools
import hashlib
import json
import secrets
import subprocess
import sys

import pytest
import yaml

from tests import helm
from tests.e2e.api import ApiError, condition
from tests.e2e.lab import project_source
from tests.e2e.machine import ROOT, RUN

NAMESPACE = "kube-system"
REPOSITORY = "localhost/hotplug"
# The lab has no kube-proxy, so the Service's address leads nowhere.
API_SERVER = [
    {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
    {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"},
]
WITHOUT_SYSTEMD = {
    "extraVolumes": [{"name": name, "emptyDir": {}} for name in ("systemd", "dbus")],
    "extraVolumeMounts": [{"name": name, "mountPath": f"/host/run/{name}"} for name in ("systemd", "dbus")],
}


class Chart:
    def __init__(self, lab, archive, scratch):
        self._lab, self._values = lab, scratch / "values.yaml"
        self.image = self.load(archive, REPOSITORY) | {"pullPolicy": "Never"}

    def load(self, archive, repository):
        """Imports an image into the guest, and gives the values that name it."""
        data, images = archive.read_bytes(), "ctr -n k8s.io images"
        tag, version = hashlib.sha256(data).hexdigest()[:12], archive.name.split("-")[1]
        if f"{repository}:{tag}" not in self._lab.sh(f"{images} ls -q").split():
            self._lab.run(f"{images} import --base-name {repository} -", stdin=data, timeout=600)
            self._lab.sh(f"{images} tag {repository}:{version} {repository}:{tag}")
        return {"repository": repository, "tag": tag}

    def helm(self, *arguments, check=True):
        where = ("--kubeconfig", RUN / "admin.conf", "--namespace", NAMESPACE)
        return self._lab.nodelab("inside", helm.program(), *where, *arguments, check=check)

    def install(self, verb="install", **values):
        """Gives Helm's notes, once the daemon's pod of this revision is Ready."""
        self._values.write_text(yaml.safe_dump({"image": self.image, "env": API_SERVER} | values))
        notes = self.helm(verb, "hotplug", helm.CHART, "--values", self._values).stdout
        status = ("rollout", "status", "-n", NAMESPACE, "daemonset/hotplug", "--timeout=150s")
        self._lab.nodelab("kubectl", *status)
        return notes

    upgrade = functools.partialmethod(install, "upgrade")

    def uninstall(self, *, check=True):
        return self.helm("uninstall", "hotplug", check=check)

    def pods(self, component="daemon"):
        selector = f"labelSelector=app.kubernetes.io/component%3D{component}"
        return self._lab.api.get(f"/api/v1/namespaces/{NAMESPACE}/pods?{selector}")["items"]

    def pod(self, component="daemon"):
        """Waits until there is one such pod, and it is Ready."""

        def check():
            found = self.pods(component)
            assert [condition(each, "Ready").get("status") for each in found] == ["True"], found
            return "deletionTimestamp" not in found[0]["metadata"] and found[0]

        return self._lab.wait_for(f"the {component}'s pod", check, timeout=300)

    def state(self):
        return json.loads(self._lab.annotations().get("state", "{}"))

    def wait_serving(self):
        """Waits until the Node names the present pod as its daemon, and gives that pod."""
        pod = self.pod()
        name = f"{NAMESPACE}/{pod['metadata']['name']}"
        self._lab.wait_equal("the Node's daemon", lambda: self.state().get("pod"), name)
        self._lab.wait_for("its verdict", lambda: "readiness" in self.state())
        return pod

    def exec(self, command, *, check=True):
        """As `kubectl exec`, for which the lab's API server cannot reach the kubelet."""
        container = self.pod()["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        task = f"ctr -n k8s.io tasks exec --exec-id {secrets.token_hex(4)} {container}"
        return self._lab.run(f"{task} {command}", check=check)

    def logs(self, lines=60):
        return self._lab.sh(f"tail -n {lines} /var/log/pods/{NAMESPACE}_hotplug*/*/*.log", check=False)

    def clear(self):
        self.helm("uninstall", "hotplug", "--no-hooks", "--ignore-not-found", check=False)
        with contextlib.suppress(ApiError):
            jobs = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
            self._lab.api.delete(f"{jobs}?propagationPolicy=Background")


def build_image(target, tmp_path_factory):
    output, source = tmp_path_factory.mktemp("image"), project_source(tmp_path_factory.mktemp("source"))
    options = ("--target", target, "--project", source, "--output", output)
    subprocess.run([sys.executable, ROOT / "scripts/image.py", *options], check=True)
    return next(output.glob("*.tar"))


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return build_image("daemon", tmp_path_factory)


@pytest.fixture
def chart(image, lab, tmp_path):
    made = Chart(lab, image, tmp_path)
    made.clear()
    yield made
    print(made.logs())
    made.clear()
