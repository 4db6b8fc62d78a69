"""How much of MemTotal a balloon driver has taken."""

import re
from collections.abc import Callable

from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.quantity import KIB

_VIRTIO = "/sys/bus/virtio/drivers/virtio_balloon"
_DEFLATE_ON_OOM = 2


def balloon_gauge(sysroot: Sysroot, *, page_size: int) -> Callable[[], int | None]:
    """In bytes; None under Hyper-V and Xen, which keep no usable count but never unplug memory either."""
    if any("-" in name for name in sysroot.names("/sys/bus/vmbus/drivers/hv_balloon")):  # a bound GUID
        return lambda: None
    if sysroot.exists("/sys/devices/system/xen_memory/xen_memory0"):
        return lambda: None
    if sysroot.exists("/sys/devices/system/cmm/cmm0/loaned_kb"):
        return lambda: sysroot.read_number("/sys/devices/system/cmm/cmm0/loaned_kb") * KIB
    devices = [name for name in sysroot.names(_VIRTIO) if name.startswith("virtio")]
    # VMware's balloon, and a virtio one that deflates on OOM, count pages but leave MemTotal alone.
    if all(sysroot.read(f"{_VIRTIO}/{name}/features")[_DEFLATE_ON_OOM:].startswith("1") for name in devices):
        return lambda: 0
    return lambda: _inflated_pages(sysroot) * page_size


def _inflated_pages(sysroot: Sysroot) -> int:
    text = "\n" + sysroot.read("/proc/vmstat")
    counts = dict(re.findall(r"\nballoon_(inflate|deflate) ([0-9]+)$", text, re.M))
    if len(counts) != 2:
        raise HostError(f"{sysroot.path('/proc/vmstat')}: the balloon's counters are missing.")
    return max(0, int(counts["inflate"]) - int(counts["deflate"]))
