"""The thread that watches memory in use for the autoscaler. It starts only on a node that is autoscaled.

It has a thread of its own because a pod can fill a node in the time that one pass waits for the API server.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from hotplug.cluster.worker import Worker
from hotplug.daemon.readiness import Work
from hotplug.host.cgroups import KubepodsGroup, machine_use
from hotplug.host.usage import read_memory_total, read_stall
from hotplug.model.kubelet import Kubelet
from hotplug.model.machine import MemoryUse
from hotplug.model.stored import encode
from hotplug.model.usage import USAGE, UsageWatch, usage_of, watch_of
from hotplug.planning.sizes import usage as planning
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.reconcile.observe import Observer

_LONGEST_RETRY = 2


class UsageLoop:
    def __init__(
        self,
        observer: Observer,
        guarded: Callable[[str, Work], float | None],
        show: Callable[[float], object],
        *,
        dry_run: bool,
    ) -> None:
        """`show` is given the share of memory that is in use, or NaN once that is no longer watched."""
        self._show = show
        self._observer, self._guarded, self._dry_run = observer, guarded, dry_run
        self._worker = Worker("usage", self._run)
        self._inputs: tuple[UsageWatch, Kubelet, str] | None = None
        """What to look out for, under which kubelet, and in which boot. The node's passes keep it current."""
        self._group: KubepodsGroup | None = None
        self._trend: planning.Trend | None = None
        self._reported: tuple[UsageWatch | None, float] = None, -math.inf

    def notice(self, snapshot: NodeSnapshot) -> None:
        node = snapshot.own_node
        if node is None or self._dry_run:
            return
        watch, before = watch_of(node), self._inputs
        self._inputs = (watch, snapshot.kubelet, node.boot) if watch else None
        if self._inputs != before or (not watch and USAGE in node.annotations):
            self._group = None
            if self._worker.thread.ident is None:
                self._worker.thread.start()
            self._worker.wake()

    def stop(self) -> None:
        """An uninstall comes next, and no report may land after that has cleared the Node."""
        self._worker.stop()
        self._worker.join(1)

    def _run(self) -> float | None:
        if (inputs := self._inputs) is None:
            self._trend = None
            self._show(math.nan)
            return self._guarded("usage", self._withdraw)
        delay = self._guarded("usage", lambda: self._look(*inputs))
        return delay if self._trend is None else min(delay or 0, self._longest_wait(inputs[0]))

    def _withdraw(self) -> None:
        """Should the node be autoscaled again, an old report must not be taken for its present use."""
        cluster = self._observer.cluster.last
        if cluster and (node := cluster.cached_node()) and USAGE in node.annotations:
            cluster.annotate({USAGE: None})

    def _longest_wait(self, watch: UsageWatch) -> float:
        """No backoff after a failed report may outlast the room that is left."""
        assert self._trend
        return max(planning.next_sample(self._trend, watch) * self._observer.settings.tick, _LONGEST_RETRY)

    def _look(self, watch: UsageWatch, kubelet: Kubelet, boot: str) -> float:
        cluster, tick = self._observer.cluster(kubelet), self._observer.settings.tick
        node = cluster.cached_node()
        last = usage_of(node) if node else None
        sample = self._sample(kubelet)
        trend = self._trend or planning.resumed_from(last, sample.at)
        if self._group and planning.is_steep(trend, sample):
            sample = replace(sample, limited=self._group.limited_pods())
        self._trend = trend = planning.follow(trend, sample, watch)
        usage, (last_watch, last_at) = planning.report(trend, watch, boot), self._reported
        self._show(usage.used / usage.allocatable)
        is_due = watch != last_watch or planning.is_due(usage, last, watch, age=(sample.at - last_at) / tick)
        if node and is_due:
            cluster.annotate({USAGE: encode(usage)})
            self._reported = watch, sample.at
        return planning.next_sample(trend, watch) * tick

    def _sample(self, kubelet: Kubelet) -> planning.Sample:
        sysroot, config = self._observer.sysroot, kubelet.config
        self._group = group = self._group or KubepodsGroup.find(sysroot, config)
        total, huge_pages = read_memory_total(sysroot)
        pods = group.use() if group else MemoryUse(0)
        return planning.Sample(
            at=self._observer.clock.uptime(),
            total=total,
            allocatable=planning.offered(total, huge_pages, config),
            use=planning.nearest_signal(pods, machine_use(sysroot), total, config),
            stall_percent=read_stall(sysroot),
        )
