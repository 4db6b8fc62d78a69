"""The few cheap figures compared every second, which catch whatever sends no event."""

import os

from hotplug.host.parts import blocks_stamp, present_cpus
from hotplug.host.probes import read_size
from hotplug.model.errors import HotplugError
from hotplug.reconcile.edges import Edges


def fingerprint(edges: Edges) -> object:
    """A value that differs whenever the machine, the kubelet process or the cap file does."""
    sysroot = edges.sysroot
    try:
        kubelet = edges.kubelet()
        size = read_size(sysroot, root_dir=edges.storage_dir(kubelet))
        parts = present_cpus(sysroot), blocks_stamp(sysroot)
    except HotplugError as error:
        return str(error)
    try:
        facts = os.stat(sysroot.path(edges.settings.cap_file))
        cap: object = facts.st_ino, facts.st_size, facts.st_mtime_ns
    except OSError:
        cap = None
    return kubelet.process, size, parts, cap
