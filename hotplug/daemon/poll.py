"""The few cheap figures compared every second, which catch whatever sends no event."""

import os

from hotplug.host.parts import blocks_stamp, present_cpus
from hotplug.model.errors import HotplugError
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.restart import under_way


def fingerprint(observer: Observer) -> object:
    """A value that differs whenever the machine, the kubelet or the cap file does, or a restart ends."""
    sysroot = observer.sysroot
    try:
        kubelet = observer.kubelets.current()
        size = observer.machines.size(kubelet.config)
        parts = present_cpus(sysroot), blocks_stamp(sysroot)
    except HotplugError as error:
        return str(error)
    try:
        facts = os.stat(sysroot.path(observer.settings.cap_file))
        cap: object = facts.st_ino, facts.st_size, facts.st_mtime_ns
    except OSError:
        cap = None
    return kubelet.process, size, parts, cap, under_way(sysroot)
