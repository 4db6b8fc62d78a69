"""The autoscaler beside the real node: on the host, or by the chart with its image and a way to libvirtd."""

import contextlib
import subprocess
import sys
import threading
import time
from xml.etree import ElementTree

from tests.e2e.chart import NAMESPACE, REPOSITORY, build_image
from tests.e2e.machine import LIBVIRT_SOCKET, RUN
from tests.e2e.test_resize import access

HYPERVISORS = (
    'hypervisors: [{name: lab, driver: libvirt, uri: "qemu+tcp://127.0.0.1:16509/session", only: "k8s-*"}]'
)
_VIRTIO_MEM = """<memory model='virtio-mem'><target>
<size unit='GiB'>{}</size><node>0</node><block unit='MiB'>2</block><requested unit='MiB'>0</requested>
</target></memory>"""


def build_autoscaler_image(folders):
    return build_image("autoscaler", folders)


@contextlib.contextmanager
def forwarded(lab, port, target):
    """The guest has no route to its hypervisor, so a port of its own leads there through the lab's tunnel."""
    lab.nodelab("ssh", "-O", "forward", "-R", f"{port}:{target}")
    try:
        yield
    finally:
        lab.nodelab("ssh", "-O", "cancel", "-R", f"{port}:{target}", check=False)


@contextlib.contextmanager
def libvirt_for_pods(lab):
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "hypervisors"},
        "stringData": {"hypervisors.yaml": HYPERVISORS},
    }
    lab.api.apply(f"/api/v1/namespaces/{NAMESPACE}/secrets/hypervisors", secret)
    with forwarded(lab, 16509, LIBVIRT_SOCKET):
        yield


def give_virtio_mem(lab, gib):
    """From its next start the guest has that much virtio-mem to give. With none, it grows by DIMMs alone."""
    root = ElementTree.fromstring(lab.virsh("dumpxml", "--inactive", "k8s-lab"))
    devices = root.find("devices")
    for each in devices.findall("memory"):
        devices.remove(each)
    if gib:
        devices.append(ElementTree.fromstring(_VIRTIO_MEM.format(gib)))
    ElementTree.register_namespace("qemu", "http://libvirt.org/schemas/domain/qemu/1.0")
    (file := RUN / "libvirt/edited.xml").write_bytes(ElementTree.tostring(root))
    lab.virsh("define", file)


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
