"""`hotplug demo`, as a new user runs it."""

import os
import signal
import subprocess
import sys
import tempfile

import msgspec
import psutil
import pytest

from hotplug.model.errors import HotplugError
from hotplug.sim import SimNode
from hotplug.sim.demo import NODE, Demo


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is too long for a socket
        yield folder


@pytest.fixture
def demo(scratch):
    # The demo must not heed the settings meant for a real node.
    environment = os.environ | {"TMPDIR": scratch, "HOTPLUG_UPDATE_OOM_SCORES": "no"}
    command = [sys.executable, "-m", "hotplug", "demo"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, process_group=0, **pipes) as process:
        yield process
        process.terminate()


def test_the_demo_tells_the_whole_story_and_leaves_nothing(demo, scratch):
    output, errors = demo.communicate()
    assert (demo.returncode, errors, os.listdir(scratch)) == (0, "", [])
    story = [
        "simulated",
        "Pending",
        "3 CPUs, 3.86 GiB",
        "changes pending",
        "cpu 2800m",
        "until the kubelet saw the new size",
        "Running",
        "FailedNodeResize",
        "OOM score 732 → 871, swap limit 550 MiB → 265 MiB",
        "OOM score 3 → 483",
        "cpu 1800m",
        "HotUnplugDetected=True",
        "cpu 2800m",
        "HotUnplugDetected=False",
        "demo now has 4 CPUs and 5 GiB",
        "The running pods fit",
        "demo now has 3 CPUs and 4 GiB",
        "hotplug autoscale",
        "Pending",
        "NodeGrowing: Node demo is growing from",
        "pod batch Running",
        "would be evicted",
        "GrowingForMemoryUse",
        "pod hungry Running",
        "nothing restarted",
    ]
    output = " ".join(output.split())  # long lines are wrapped
    for part in story:
        _, found, output = output.partition(part)
        assert found == part


@pytest.mark.parametrize(("send", "ending"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interrupted_demo_cleans_up(demo, scratch, send, ending):
    next(line for line in demo.stdout if "pod big" in line and "Running" in line)
    [daemon] = psutil.Process(demo.pid).children()
    send(demo.pid, ending)
    _, errors = demo.communicate()
    assert (demo.returncode, errors, os.listdir(scratch)) == (128 + ending, "", [])
    assert not daemon.is_running()


def test_a_wrong_end_state_fails_the_demo():
    def play(node):
        for line in Demo(node).play():
            if "comes back" in line.text:
                node.kubelet.restart_container("default/web/main")

    with SimNode(NODE) as node, pytest.raises(HotplugError, match="pod default/web restarted") as caught:
        play(node)
    assert caught.value.exit_code == 1


def test_a_step_that_never_ends_fails_the_demo():
    unheld = msgspec.structs.replace(NODE, policy="absent")
    with SimNode(unheld) as node, pytest.raises(HotplugError, match=r"it waited 2 s for .*expected 3"):
        list(Demo(node, patience=2).play())
