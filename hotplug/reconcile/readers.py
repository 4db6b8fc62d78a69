"""Where a pass gets its Node and its pods.

The daemon makes many passes, so it keeps watches and reads their copies, which costs no request. A command
makes a few and has no watch, so it asks the API server each time.
"""

from dataclasses import dataclass
from typing import Protocol

from hotplug.cluster.reflector import is_older
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.kubelet import Kubelet
from hotplug.model.node import Node
from hotplug.model.pod import Pod
from hotplug.reconcile.connections import ClusterConnection


class Reader(Protocol):
    def node(self, kubelet: Kubelet, *, not_before: str = "", fresh: bool = False) -> Node:
        """The Node, no older than the resourceVersion `not_before`. An InputError must end the pass."""

    def pods(self, kubelet: Kubelet) -> list[Pod]:
        """The node's unfinished pods."""

    def pods_if_known(self, kubelet: Kubelet) -> list[Pod] | None:
        """The same, or None in place of waiting for a watch's first list."""


@dataclass(frozen=True, slots=True)
class LiveReader:
    cluster: ClusterConnection

    def node(self, kubelet: Kubelet, *, not_before: str = "", fresh: bool = False) -> Node:
        return self.cluster(kubelet).fetch_node()

    def pods(self, kubelet: Kubelet) -> list[Pod]:
        return self.cluster(kubelet).pods.refresh()

    def pods_if_known(self, kubelet: Kubelet) -> list[Pod] | None:
        return self.pods(kubelet)


@dataclass(frozen=True, slots=True)
class WatchReader:
    cluster: ClusterConnection

    def node(self, kubelet: Kubelet, *, not_before: str = "", fresh: bool = False) -> Node:
        try:
            cluster = self.cluster(kubelet)
            cached = cluster.cached_node()
            # A command's pass can be ahead of the watch.
            if fresh or cached is None or is_older(cached.resource_version, not_before):
                return cluster.fetch_node()
        except InputError as error:
            # The daemon outlasts broken credentials as it does an API server that is away.
            raise HotplugError(str(error)) from None
        return cached

    def pods(self, kubelet: Kubelet) -> list[Pod]:
        pods = self.pods_if_known(kubelet)
        return self.cluster(kubelet).pods.refresh() if pods is None else pods

    def pods_if_known(self, kubelet: Kubelet) -> list[Pod] | None:
        return self.cluster(kubelet).pods.items()
