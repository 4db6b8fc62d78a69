"""Takes the snapshot for a pass over the containers. Nothing here writes, or decides.

The runtime lists the containers, the kernel shows their values, and the API server has their pods. A
container that cannot be read, and even a runtime that is away, is a fact in the snapshot and no error, so
that the plan can go on with the rest.
"""

from collections.abc import Callable
from dataclasses import replace

from hotplug.host.cgroups import require_v2
from hotplug.model.kubelet import Kubelet
from hotplug.model.machine import Machine, ResourceList
from hotplug.model.node import Node
from hotplug.model.state import SizeHistory
from hotplug.planning.containers.corrections import sized_files
from hotplug.planning.containers.retries import RetryQueue
from hotplug.planning.containers.snapshot import ContainerSnapshot
from hotplug.planning.sizes.history import joined, next_history, remember
from hotplug.planning.snapshot import load_state
from hotplug.reconcile.connections import RuntimeConnection
from hotplug.reconcile.observe import Observer
from hotplug.runtime.containers import RuntimeFailure

WhatIf = Callable[[Machine], Machine]


class ContainerObserver:
    def __init__(self, observer: Observer, runtime: RuntimeConnection, *, read_wait: float) -> None:
        self._observer, self._runtime, self._read_wait = observer, runtime, read_wait

    def snapshot(self, retries: RetryQueue, followed: SizeHistory, what_if: WhatIf) -> ContainerSnapshot:
        """`followed` are the sizes that earlier passes went by, which the node's loop may have missed."""
        kubelet = self._observer.kubelets.current()
        require_v2(self._observer.sysroot)
        return self._with_containers(self._without_containers(kubelet, retries, followed, what_if), kubelet)

    def _without_containers(
        self, kubelet: Kubelet, retries: RetryQueue, followed: SizeHistory, what_if: WhatIf
    ) -> ContainerSnapshot:
        observer, records = self._observer, self._observer.records
        node, pods = observer.reader.node(kubelet), observer.reader.pods(kubelet)
        machine = what_if(observer.machines.read(kubelet.config))
        checkpoint = records.checkpoint.load(machine.boot)
        state = load_state(node, checkpoint, machine.boot)
        size, kubelet_size = observer.size_for_containers(machine, state), node.kubelet_resources.size
        stored = (each.history for each in (state, checkpoint.state) if each)
        return ContainerSnapshot(
            now=observer.clock.uptime(),
            boot=machine.boot,
            size=size,
            kubelet_size=kubelet_size,
            history=joined(next_history(state, node, kubelet_size, size), followed, *stored),
            size_is_stored=_is_in_history(size, node),
            kubelet_started_at=kubelet.started_at,
            kubelet_start_ticks=kubelet.process.start if kubelet.process else None,
            paused=node.paused,
            page_size=machine.page_size,
            config=kubelet.config,
            version=node.version,
            pods={pod.uid: pod for pod in pods},
            given=records.given.load(machine.boot),
            retries=retries,
            had_problems=bool(records.container_report.load(machine.boot).problems),
        )

    def _with_containers(self, snapshot: ContainerSnapshot, kubelet: Kubelet) -> ContainerSnapshot:
        edge, retries = self._runtime(kubelet), snapshot.retries
        try:
            runtime = edge.runtime()
            containers, unread = edge.read_all(
                sized_files(snapshot.config, snapshot.version),
                failed=retries.failures,
                in_backoff={name for name in retries.failures if not retries.is_due(name, snapshot.now)},
                wait=self._read_wait,
            )
        except RuntimeFailure as error:
            return replace(snapshot, runtime_error=str(error))
        return replace(snapshot, runtime=runtime, containers=containers, unread=unread)


def _is_in_history(size: ResourceList, node: Node) -> bool:
    state = node.current_state
    return state is not None and remember(state.history, size) == state.history
