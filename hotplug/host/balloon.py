"""How much of MemTotal a balloon driver has taken."""

import re

from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.quantity import KIB

_VIRTIO = "/sys/bus/virtio/drivers/virtio_balloon"
_DEFLATE_ON_OOM = 2


def ballooned(sysroot: Sysroot, *, page_size: int) -> int | None:
    """Bytes; None under Hyper-V and Xen, which keep no usable count but never unplug memory either."""
    if any("-" in name for name in sysroot.names("/sys/bus/vmbus/drivers/hv_balloon")):  # a bound GUID
        return None
    if sysroot.exists("/sys/devices/system/xen_memory/xen_memory0"):
        return None
    if sysroot.exists("/sys/devices/system/cmm/cmm0/loaned_kb"):
        return sysroot.read_number("/sys/devices/system/cmm/cmm0/loaned_kb") * KIB
    devices = [name for name in sysroot.names(_VIRTIO) if name.startswith("virtio")]
    # VMware's balloon, and a virtio one that deflates on OOM, count pages but leave MemTotal alone.
    if all(sysroot.read(f"{_VIRTIO}/{name}/features")[_DEFLATE_ON_OOM:].startswith("1") for name in devices):
        return 0
    counts = dict(re.findall(r"^balloon_(inflate|deflate) ([0-9]+)$", sysroot.read("/proc/vmstat"), re.M))
    if len(counts) != 2:
        raise HostError(f"{sysroot.path('/proc/vmstat')}: the balloon's counters are missing.")
    return max(0, int(counts["inflate"]) - int(counts["deflate"])) * page_size
