"""Wait until pods can use a size."""

import time
from collections.abc import Callable

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.model.errors import HotplugError
from hotplug.model.machine import ResourceList
from hotplug.model.node import Node
from hotplug.planning.node.waiting import Progress, judge

_POLL = 0.2
_DAEMON_START = 5


def wait_for_size(
    cluster: Cluster,
    *,
    cpus: int | None,
    memory: int | None,
    timeout: float,
    machine: Callable[[Node], ResourceList],
    show: Callable[[Node, Progress], None],
) -> tuple[Node, Progress]:
    """Returns when the size is reached or the time is up. Raises as soon as it is blocked."""
    started, node = time.monotonic(), cluster.fetch_node()
    while True:
        progress = judge(node, cpus=cpus, memory=memory, now=time.time(), machine=machine(node))
        waited = time.monotonic() - started
        if progress.blocked and not (progress.silent and waited < min(_DAEMON_START, timeout)):
            raise HotplugError(f"the resize is blocked: {progress.blocked}")
        if progress.reached or waited >= timeout:
            return node, progress
        show(node, progress)
        time.sleep(min(_POLL + waited / 50, 2, timeout - waited))
        try:
            node = cluster.fetch_node()
        except ApiError as error:  # a control plane may itself be what was resized
            if error.status in (401, 403):
                raise
