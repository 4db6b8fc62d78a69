"""The autoscaler beside the real node: on the host, or by the chart with its image and a way to libvirtd."""

import contextlib
import shutil
import subprocess
import sys
import threading
import time

from tests.e2e.chart import NAMESPACE, REPOSITORY, build_image
from tests.e2e.machine import RUN
from tests.e2e.test_resize import access
from tests.e2e.tools import apt_install

HYPERVISORS = (
    'hypervisors: [{name: lab, driver: libvirt, uri: "qemu+tcp://127.0.0.1:16509/session", only: "k8s-*"}]'
)


def build_autoscaler_image(folders):
    if not shutil.which("mmdebstrap"):
        apt_install("mmdebstrap")
    return build_image("scripts/autoscaler_image.py", folders)


@contextlib.contextmanager
def libvirt_for_pods(lab):
    """The guest has no route to its hypervisor, so libvirtd's socket goes through the lab's tunnel."""
    forward = ("-R", f"16509:{RUN}/libvirt/libvirt/libvirt-sock")
    lab.nodelab("ssh", "-O", "forward", *forward)
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "hypervisors"},
        "stringData": {"hypervisors.yaml": HYPERVISORS},
    }
    lab.api.apply(f"/api/v1/namespaces/{NAMESPACE}/secrets/hypervisors", secret)
    try:
        yield
    finally:
        lab.nodelab("ssh", "-O", "cancel", *forward, check=False)


def autoscaler_values(chart, archive):
    values = {"enabled": True, "hypervisorsSecret": "hypervisors", "replicas": 1, "hostNetwork": True}
    return values | {"hostReserve": 0, "image": chart.load(archive, f"{REPOSITORY}-autoscaler")}


@contextlib.contextmanager
def autoscaler_on_host(lab, *flags):
    """As from a laptop. Gives its log lines, each with the time of its arrival."""
    autoscale = (sys.executable, "-m", "hotplug", "autoscale", *access(lab), "--host-reserve", "0", *flags)
    command, lines = ["ip", "netns", "exec", "nodelab", *autoscale], []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:

        def read():
            for line in process.stderr:
                lines.append((time.monotonic(), line))

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield lines
        finally:
            process.terminate()
            reader.join()
            print(*(line for _, line in lines), sep="", file=sys.stderr)
