"""etcd, an API server and a scheduler on loopback ports, from the lab's programs. It has no node."""

import contextlib
import json
import secrets
import socket
import subprocess
import time

from hotplug.cluster.api import Api
from hotplug.model.errors import HotplugError
from tests.e2e.machine import RUN, Machine, Variant

# Each of these waits for a controller, and none runs here.
_NO_ADMISSION = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"


def wait_for(what, check, timeout=240):
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := check():
                return last
        except (AssertionError, HotplugError) as error:
            last = error
        time.sleep(0.25)
    raise AssertionError(f"waited {timeout} s for {what}; last saw: {last}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_kubeconfig(path, server, token):
    cluster = {"server": server, "certificate-authority": str(path.parent / "apiserver.crt")}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "only",
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": {"token": token}}],
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
    }
    path.write_text(json.dumps(document))
    return path


@contextlib.contextmanager
def control_plane(folder):
    """Gives an admin's client."""
    programs = RUN.parent / f"k8s-{Variant().k8s}/bin"
    if not programs.exists():
        Machine(Variant()).nodelab("build")
    etcd, peer, port, token = f"http://127.0.0.1:{free_port()}", free_port(), free_port(), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "sa.key", "2048"], check=True, capture_output=True)
    kubeconfig = write_kubeconfig(folder / "admin.conf", f"https://127.0.0.1:{port}", token)
    scheduler = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 500, "burst": 500},
        "leaderElection": {"leaderElect": False},
    }
    (folder / "scheduler.json").write_text(json.dumps(scheduler))
    with contextlib.ExitStack() as stack:

        def start(program, flags):
            with (folder / f"{str(program).rpartition('/')[2]}.log").open("w") as log:
                process = subprocess.Popen([program, *flags.split()], stdout=log, stderr=log, cwd=folder)
            stack.enter_context(process)
            stack.callback(process.kill)

        start(
            "etcd",
            f"--data-dir etcd --unsafe-no-fsync --listen-client-urls {etcd} --advertise-client-urls {etcd} "
            f"--listen-peer-urls http://127.0.0.1:{peer}",
        )
        start(
            programs / "kube-apiserver",
            f"--etcd-servers {etcd} --secure-port {port} --bind-address 127.0.0.1 --cert-dir . "
            "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --feature-gates WatchList=false "
            "--token-auth-file tokens --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 "
            "--service-account-key-file sa.key --service-account-signing-key-file sa.key "
            f"--service-account-issuer https://kubernetes.default.svc "
            "--feature-gates MutatingAdmissionPolicy=true --allow-privileged "
            "--runtime-config admissionregistration.k8s.io/v1beta1=true "
            f"--disable-admission-plugins {_NO_ADMISSION}",
        )
        api = stack.enter_context(contextlib.closing(Api(str(kubeconfig), timeout=60)))
        wait_for("the API server", lambda: api.request("GET", "/readyz"))
        start(programs / "kube-scheduler", "--config scheduler.json --secure-port 0")
        yield api
