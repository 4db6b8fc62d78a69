"""Several simulated nodes on one host, with hotplug's real daemons and its autoscaler."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import structs

from hotplug.model.state import STATE
from hotplug.sim import commands
from hotplug.sim.description import Description
from hotplug.sim.node import SimNode

_SETTINGS = """\
metrics_address: ""
online_cpus: true
online_memory: true
memory_zone: online_movable"""
_EXAMPLE = """\
apiVersion: hotplug.internal/v1alpha1
kind: ResizePool
metadata: {name: workers}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  cpus: {min: 2, max: 8}
  memory: {min: 2Gi, max: 16Gi}
  spare: {cpus: 2, memory: 1Gi}
  shrinkAfter: 30s"""


@contextlib.contextmanager
def simulated_cluster(description: Description) -> Iterator[SimNode]:
    """Gives the first node. All are its `members`."""
    with contextlib.ExitStack() as stack:
        first = None
        for number in range(1, (description.nodes or 1) + 1):
            own = structs.replace(description, name=f"{description.name}-{number}", pods=())
            node = stack.enter_context(SimNode(own, beside=first))
            node.kubelet.prompt = True  # as short a fence as with the chart
            first = first or node
        assert first
        for pod in description.pods:
            first.pods.add(pod)
        yield first


def write_example_pool(node: SimNode) -> Path:
    node.tree.write("pool.yaml", _EXAMPLE)
    return node.sysroot / "pool.yaml"


@contextlib.contextmanager
def hotplug_running(
    first: SimNode, *, autoscaler: bool, is_stopping: Callable[[], bool]
) -> Iterator[list[commands.Command]]:
    """It waits until each daemon has reported. The autoscaler needs the first node's control socket."""
    with contextlib.ExitStack() as stack:
        running = []
        for node in first.members:
            node.tree.write("etc/hotplug/config.yaml", _SETTINGS)
            running.append(stack.enter_context(commands.running(node, "run")))
        for node, daemon in zip(first.members, running, strict=True):
            while "readiness" not in node.api.annotations.get(STATE, ""):
                daemon.check()
                if is_stopping():
                    break
                time.sleep(0.05)
        if autoscaler:
            running.append(stack.enter_context(commands.running(first, "autoscale", *first.access)))
        yield running
