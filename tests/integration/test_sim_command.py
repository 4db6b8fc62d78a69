"""`hotplug sim` in one process, and the commands of a second terminal."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

HOTPLUG = [sys.executable, "-m", "hotplug"]
DESCRIPTION = """\
cpus: 2
memory: 2Gi
kubelet: {statusPeriod: 1}
pods:
  - name: web
    requests: {memory: 512Mi}
"""


@pytest.fixture
def scratch(monkeypatch):
    """Where nodes are made and looked for, so that no other node can be found."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield folder


@pytest.fixture
def start(scratch):
    def start(*arguments):
        process = subprocess.Popen([*HOTPLUG, "sim", *arguments], stdout=subprocess.PIPE, text=True)
        started.append(process)
        line = next(line for line in process.stdout if "--sysroot" in line)
        return process, re.search(r"--sysroot (\S+)", line)[1]

    started = []
    yield start
    for process in started:
        process.terminate()
        process.communicate()


def hotplug(words, *more, code=0):
    done = subprocess.run([*HOTPLUG, *words.split(), *more], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if code else done.stdout


def show():
    return json.loads(hotplug("sim show -o json"))


def test_a_node_is_grown_and_resized_from_a_second_terminal(start, scratch, tmp_path):
    (tmp_path / "node.yaml").write_text(DESCRIPTION)
    process, sysroot = start(str(tmp_path / "node.yaml"))
    assert "Online: 3 CPUs, 3.86 GiB" in hotplug("sim plug --cpus 1 --memory 2Gi")
    hotplug("sim fault update-fails")
    hotplug("run --once --sysroot", sysroot, code=1)
    assert "default/web/main swap_max: 576315392, expected 277946368" in hotplug("sim show")

    hotplug("sim heal")
    assert "is Running" in hotplug("sim add-pod shop/big --cpu 2200m --memory 2Gi")
    hotplug("run --once --sysroot", sysroot)
    found = show()
    assert (found["allocatable"]["cpu"], found["differences"]) == ("2800m", [])

    hotplug("sim stop")
    assert (process.wait(), os.listdir(scratch)) == (0, [])


def test_a_refused_order_changes_nothing(start):
    start()
    assert "one must stay" in hotplug("sim unplug --cpus 1 --memory 2Gi", code=2)
    assert "Write 2G or 2Gi" in hotplug("sim plug --cpus 1 --memory 2GB", code=2)
    assert "Did you mean api-down?" in hotplug("sim fault apidown", code=2)
    assert show()["differences"] == []


def test_the_other_orders_reach_the_node(start):
    start()
    hotplug("sim set --swap 0 --disk 12Gi --hugepages 2Mi=64")
    hotplug("sim unplug --cpus 1")
    hotplug("sim delete-pod web")
    hotplug("sim reboot")
    found = show()
    sizes = [found["capacity"][name] for name in ("cpu", "ephemeral-storage", "hugepages-2Mi")]
    assert (sizes, found["pods"]) == (["1", "12Gi", "128Mi"], {"default/big": "Pending"})


def test_with_two_nodes_one_must_be_named_and_ctrl_c_cleans_up(start, scratch):
    (first, sysroot), (second, _) = start(), start()
    assert "Choose one with --sysroot" in hotplug("sim heal", code=2)
    hotplug("sim heal --sysroot", sysroot)
    for process in (first, second):
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert os.listdir(scratch) == []
    assert "Start one with `hotplug sim`" in hotplug("sim heal", code=1)


def test_a_node_whose_kubelet_cannot_start_leaves_nothing(scratch, tmp_path):
    (tmp_path / "node.yaml").write_text("memory: 256Mi")
    assert "reserves more memory than there is" in hotplug("sim", str(tmp_path / "node.yaml"), code=1)
    assert os.listdir(scratch) == []


def test_a_dry_run_prints_a_description_that_reads_back(tmp_path):
    (tmp_path / "node.yaml").write_text(hotplug("sim --dry-run"))
    assert hotplug("sim --dry-run", str(tmp_path / "node.yaml")) == (tmp_path / "node.yaml").read_text()


CLUSTER = """\
nodes: 2
hostMemory: 12Gi
labels: {pool: workers}
pods: [{name: web, replicas: 2, requests: {memory: 512Mi}}]
"""
POOL = """\
apiVersion: hotplug.internal/v1alpha1
kind: ResizePool
metadata: {name: workers}
spec: {nodeSelector: {matchLabels: {pool: workers}}, cpus: {max: 8}, memory: {max: 8Gi}}
"""


@pytest.mark.skipif(not shutil.which("kubectl"), reason="kubectl is not installed")
def test_a_cluster_is_autoscaled_by_kubectl_alone(scratch, tmp_path):
    (tmp_path / "cluster.yaml").write_text(CLUSTER)
    command = [*HOTPLUG, "sim", str(tmp_path / "cluster.yaml")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def line_with(words):
            return next(line for line in process.stdout if words in line)

        def kubectl(words, given=None):
            where = ("--kubeconfig", admin, "--cache-dir", tmp_path)
            done = subprocess.run(
                ["kubectl", *where, *words.split()], input=given, capture_output=True, text=True
            )
            return done.stdout + done.stderr

        try:
            admin = line_with("KUBECONFIG=").partition("=")[2].strip()
            assert "Lower the one" in kubectl("apply -f -", POOL.replace("{max: 8}", "{min: 9, max: 8}"))
            assert "created" in kubectl("apply -f -", POOL)
            assert "annotated" in kubectl("annotate node sim-1 hotplug.internal/max-cpus=3")
            assert "Pending" in hotplug("sim add-pod big --cpu 4")
            assert "Node sim-2 is growing" in line_with("NodeGrowing")
            line_with("MachineResized")
            hotplug("sim load big --memory 1300Mi --rate 1Gi")
            assert "sim-2" in line_with("GrowingForMemoryUse")
            assert re.search(r"big +Running +sim-2", kubectl("get pods"))
            assert re.search(r"workers +2 +2 +7 .* AllNodesResizable", kubectl("get resizepools"))
            assert "Choose one with --node" in hotplug("sim reboot", code=2)
            shown = show()
            assert [each["cpus"] for each in shown["nodes"]] == [2, 5]
            assert 2 << 30 <= shown["host_free_memory_bytes"] <= 8 << 30
        finally:
            process.terminate()
    assert (process.returncode, os.listdir(scratch)) == (0, [])
