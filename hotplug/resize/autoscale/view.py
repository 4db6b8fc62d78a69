"""The whole cluster, in as little memory as will do, kept current by watches."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from hotplug.cluster.api import Api, decode
from hotplug.cluster.nodes import read_node
from hotplug.cluster.reflector import Reflector
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory, summarize
from hotplug.planning.autoscaling.pods import Storage
from hotplug.planning.autoscaling.snapshot import Snapshot
from hotplug.resize.autoscale.pods import read_amounts, read_pod
from hotplug.resize.autoscale.volumes import read_claim, read_namespace, read_storage_class, read_volume

T = TypeVar("T")
_RESUME_WITHIN = 30


class _Status(msgspec.Struct):
    allocatable: dict[str, str | int] = {}


class _Node(msgspec.Struct):
    status: _Status = msgspec.field(default_factory=_Status)


def read_cluster_node(raw: bytes) -> ClusterNode:
    return summarize(read_node(raw), read_amounts(decode(raw, _Node).status.allocatable))


def _watch(api: Api, path: str, *, selector: str = "", read: Callable[[bytes], T]) -> Reflector[T]:
    """To list a whole cluster again is the last thing that an overloaded API server needs."""
    return Reflector(api, path, selector=selector, read=read, resume_within=_RESUME_WITHIN)


class ClusterView:
    def __init__(self, api: Api) -> None:
        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        self.nodes = _watch(api, "/api/v1/nodes", read=read_cluster_node)
        self._pods = _watch(api, "/api/v1/pods", selector=unfinished, read=read_pod)
        self._namespaces = _watch(api, "/api/v1/namespaces", read=read_namespace)
        self._claims = _watch(api, "/api/v1/persistentvolumeclaims", read=read_claim)
        self._volumes = _watch(api, "/api/v1/persistentvolumes", read=read_volume)
        self._classes = _watch(api, "/apis/storage.k8s.io/v1/storageclasses", read=read_storage_class)
        self.reflectors: dict[str, Reflector[Any]] = {
            "nodes": self.nodes,
            "pods": self._pods,
            "namespaces": self._namespaces,
            "claims": self._claims,
            "volumes": self._volumes,
            "storage-classes": self._classes,
        }

    def refresh(self) -> None:
        for reflector in self.reflectors.values():
            reflector.refresh()

    def snapshot(self, now: float, nodes: list[ClusterNode], inventory: Inventory) -> Snapshot:
        return Snapshot(
            now=now,
            nodes=nodes,
            pods=self._pods.items() or [],
            inventory=inventory,
            namespaces=dict(self._namespaces.items() or []),
            storage=Storage(
                claims=dict(self._claims.items() or []),
                volumes=dict(self._volumes.items() or []),
                classes=dict(self._classes.items() or []),
            ),
        )
