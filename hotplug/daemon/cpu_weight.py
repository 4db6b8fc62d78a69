"""CPU for the chart's pods on a busy node, which is the node that needs them.

They request none, so that they fit a full node and preempt nobody. The kubelet then gives their cgroups the
least weight, and beside busy pods they all but stop. So the daemon's pod raises that weight, for itself and
for an autoscaler on its node. Beside Guaranteed pods that is not enough, since those compete with the cgroup
that holds all Burstable pods, so that one gets a floor. The kubelet rewrites it every minute and for each new
pod, and systemd may restore either, so the weights are checked again each second.

That check runs in the very cgroup that has just lost its weight. A thread would wait for the interpreter's
lock behind the starved daemon, so it is a process of its own, at the lowest real-time priority, to which
weights do not apply.

This module starts before the daemon's imports, which would starve too, and so must itself import little.
"""

import os
import re
import select
from contextlib import suppress

from hotplug.host.podlogs import pod_names
from hotplug.host.sysroot import HostError, Sysroot

NO_REQUEST = 1
POD_WEIGHT = 40
"""That of a request for one CPU. The pods take only what they need of it."""
BURSTABLE_FLOOR = 8
"""That of 200m. It is kept low, as every Burstable pod can use it, at the Guaranteed pods' cost."""
_PERIOD = 1.0
_OWN_CGROUP = re.compile(
    r"0::(?P<burstable>/.*burstable(?:\.slice)?)/(?P<pod>[^/]*pod(?P<uid>[0-9a-f_-]{36})(?:\.slice)?)/"
)


def keep_raised(sysroot: Sysroot, pod: str) -> None:
    """Raise the weights now, and then for as long as this process lives. `pod` is its NAMESPACE/NAME.

    It forks, so call it before any thread is started.
    """
    raise_weights(sysroot, pod)
    parent_ended, parents_end = os.pipe()
    if os.fork():
        os.close(parent_ended)
        return
    try:
        os.close(parents_end)
        with suppress(OSError):  # a kernel with real-time group scheduling refuses
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        while not select.select([parent_ended], [], [], _PERIOD)[0]:
            raise_weights(sysroot, pod)
    finally:
        os._exit(0)


def raise_weights(sysroot: Sysroot, pod: str) -> None:
    """A pod that has a CPU request keeps the weight of that request."""
    with suppress(HostError):  # a pod has just ended, or the host is not mounted, which the daemon reports
        own = _OWN_CGROUP.search(sysroot.read("/proc/self/cgroup"))
        if own is None:
            return
        burstable = f"/sys/fs/cgroup{own['burstable']}"
        _raise_pod(sysroot, burstable, own["pod"])
        autoscaler = f"{pod.rpartition('-')[0]}-autoscaler-"
        for uid, name in pod_names(sysroot).items():
            if name.startswith(autoscaler):
                spelled = uid.replace("-", "_") if own["pod"].endswith(".slice") else uid
                _raise_pod(sysroot, burstable, own["pod"].replace(own["uid"], spelled))


def _raise_pod(sysroot: Sysroot, burstable: str, pod: str) -> None:
    file, above = f"{burstable}/{pod}/cpu.weight", f"{burstable}/cpu.weight"
    weight = int(sysroot.read_optional(file, word=True) or 0)
    if weight == NO_REQUEST:
        sysroot.write(file, str(POD_WEIGHT))
    if weight in (NO_REQUEST, POD_WEIGHT) and sysroot.read_number(above) < BURSTABLE_FLOOR:
        sysroot.write(above, str(BURSTABLE_FLOOR))
