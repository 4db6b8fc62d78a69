"""The cgroups are named as a kubelet names them under each driver."""

import os
import subprocess
import sys
import time

import pytest

from hotplug.daemon.cpu_weight import raise_weights
from hotplug.host.sysroot import Sysroot

DAEMON = "kube-system/hotplug-x7k2p"
AUTOSCALER = "kube-system/hotplug-autoscaler-5d9c7b-q4m8z"


class Node:
    def __init__(self, root, driver):
        self.root, self.systemd, self.cgroups = root, driver == "systemd", {}
        self.top = "kubepods.slice/kubepods-burstable.slice" if self.systemd else "kubepods/burstable"

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(f"{text}\n")

    def set(self, burstable, pods):
        self.cgroups = {"burstable": self.top}
        for number, name in enumerate(pods):
            uid = f"{number:08}-1c2d-4e5f-8a9b-0c1d2e3f4a5b"
            leaf = f"kubepods-burstable-pod{uid.replace('-', '_')}.slice" if self.systemd else f"pod{uid}"
            self.cgroups[name] = f"{self.top}/{leaf}"
            self.write(f"var/log/pods/{name.replace('/', '_')}_{uid}/main/0.log", "")
        for name, weight in ({"burstable": burstable} | pods).items():
            self.write(f"sys/fs/cgroup/{self.cgroups[name]}/cpu.weight", weight)
        self.write("proc/self/cgroup", f"0::/{self.cgroups[DAEMON]}/cri-containerd-{'a' * 64}.scope")

    def weights(self):
        files = (self.root / f"sys/fs/cgroup/{cgroup}/cpu.weight" for cgroup in self.cgroups.values())
        return [int(file.read_text()) for file in files]


@pytest.fixture(params=["systemd", "cgroupfs"])
def node(request, tmp_path):
    return Node(tmp_path, request.param)


@pytest.mark.parametrize(
    ("burstable", "pods", "expected"),
    [
        pytest.param(1, {DAEMON: 1, AUTOSCALER: 1}, [8, 40, 40], id="beside Guaranteed pods"),
        pytest.param(55, {DAEMON: 1, "shop/web": 55}, [55, 40, 55], id="beside Burstable pods"),
        pytest.param(1, {DAEMON: 40}, [8, 40], id="after the kubelet's rewrite"),
        pytest.param(4, {DAEMON: 2, AUTOSCALER: 2}, [4, 2, 2], id="requests stand"),
        pytest.param(4, {DAEMON: 4, AUTOSCALER: 1}, [8, 4, 40], id="only the daemon has a request"),
        pytest.param(
            9,
            {DAEMON: 1, "shop/hotplug-autoscaler-1": 1, "kube-system/dns": 1},
            [9, 40, 1, 1],
            id="other pods",
        ),
    ],
)
def test_only_our_pods_with_no_request_are_raised(node, burstable, pods, expected):
    node.set(burstable, pods)
    raise_weights(Sysroot(node.root), DAEMON)
    assert node.weights() == expected


@pytest.mark.parametrize("cgroup", ["/", "/system.slice/hotplug.service", f"/kubepods/pod{'a' * 36}/main"])
def test_nothing_is_raised_outside_a_burstable_pod(node, cgroup):
    node.set(1, {DAEMON: 1})
    node.write("proc/self/cgroup", f"0::{cgroup}")
    raise_weights(Sysroot(node.root), DAEMON)
    assert node.weights() == [1, 1]


@pytest.mark.parametrize(("arguments", "expected"), [(["run"], [8, 40]), (["run", "--dry-run"], [1, 1])])
def test_the_daemons_pod_raises_them_as_it_starts_but_not_in_a_dry_run(node, arguments, expected):
    node.set(1, {DAEMON: 1})
    environment = os.environ | {"HOTPLUG_POD": DAEMON, "HOTPLUG_SYSROOT": str(node.root)}
    environment["HOTPLUG_CONFIG"] = str(node.root / "missing.yaml")  # so that it ends right after its imports
    done = subprocess.run([sys.executable, "-m", "hotplug", *arguments], env=environment, capture_output=True)
    assert (done.returncode, node.weights()) == (2, expected), done.stderr


def test_the_floor_comes_back_while_the_daemon_gets_no_cpu_and_its_keeper_ends_with_it(node):
    node.set(1, {DAEMON: 1})
    script = (
        "import os, signal, sys; from hotplug.daemon.cpu_weight import Sysroot, keep_raised;"
        "keep_raised(Sysroot(sys.argv[1]), sys.argv[2]); os.kill(os.getpid(), signal.SIGSTOP)"
    )
    floor = node.root / f"sys/fs/cgroup/{node.top}/cpu.weight"
    with subprocess.Popen(
        [sys.executable, "-c", script, node.root, DAEMON], stdout=subprocess.PIPE
    ) as daemon:
        try:
            os.waitpid(daemon.pid, os.WUNTRACED)
            floor.write_text("1\n")
            deadline = time.monotonic() + 10
            while floor.read_text() != "8\n":
                assert time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            daemon.kill()
        assert daemon.stdout.read() == b""  # it ends only once no process holds the pipe
