"""The whole cluster, in as little memory as will do, kept current by watches."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import structlog

from hotplug.cluster.api import Api, decode
from hotplug.cluster.nodes import read_node
from hotplug.cluster.pools import PoolReflector
from hotplug.cluster.reflector import Reflector
from hotplug.cluster.retry import retry
from hotplug.model.errors import HotplugError
from hotplug.model.text import printable
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory, Scaling, summarize
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.policy import NodePolicy
from hotplug.planning.autoscaling.snapshot import Snapshot
from hotplug.planning.autoscaling.storage import Storage
from hotplug.planning.resizing.matching import identity_of
from hotplug.resize.autoscale.pods import read_amounts, read_pod
from hotplug.resize.autoscale.volumes import read_claim, read_namespace, read_storage_class, read_volume
from hotplug.resize.store import read_outline

T = TypeVar("T")
_RESUME_WITHIN = 30
_UNREADABLE = (HotplugError, ValueError, ArithmeticError)

log = structlog.get_logger()


class _Metadata(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Status(msgspec.Struct):
    allocatable: dict[str, str | int] = {}


class _Node(msgspec.Struct):
    status: _Status = msgspec.field(default_factory=_Status)


def read_cluster_node(raw: bytes) -> ClusterNode:
    """One that cannot be read offers nothing, and still claims its machine."""
    try:
        return summarize(read_node(raw), read_amounts(decode(raw, _Node).status.allocatable))
    except _UNREADABLE as error:
        _report("Node", raw, error)
        node = read_outline(raw)
        scaling = Scaling(error=printable(error, 300), unreadable=True, obstacle="that cannot be read")
        return ClusterNode(
            name=node.name,
            labels=node.labels,
            allocatable={},
            scaling=scaling,
            policy=NodePolicy() if node.is_autoscaled else None,
            identity=identity_of(node),
        )


def _skipping(kind: str, read: Callable[[bytes], T]) -> Callable[[bytes], T | None]:
    """One odd object must not stop all autoscaling."""

    def read_or_skip(raw: bytes) -> T | None:
        try:
            return read(raw)
        except _UNREADABLE as error:
            _report(kind, raw, error)
            return None

    return read_or_skip


def _report(kind: str, raw: bytes, error: Exception) -> None:
    meta = decode(raw, _Object).metadata
    name = f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name
    log.warning("unreadable object", kind=kind, name=name, error=str(error), once=(kind, name))


def _readable(reflector: Reflector[T | None]) -> list[T]:
    return [each for each in reflector.items() or () if each is not None]


def _watch(api: Api, path: str, *, selector: str = "", read: Callable[[bytes], T]) -> Reflector[T]:
    """To list a whole cluster again is the last thing that an overloaded API server needs."""
    return Reflector(api, path, selector=selector, read=read, resume_within=_RESUME_WITHIN)


class ClusterView:
    def __init__(self, api: Api, *, tick: float = 5) -> None:
        self.is_urgent = False
        """A pod that waits, or a node that is short of memory, has been read since this was last cleared."""
        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        self.nodes = _watch(api, "/api/v1/nodes", read=self._read_node)
        self._pods = _watch(api, "/api/v1/pods", selector=unfinished, read=_skipping("Pod", self._read_pod))
        self._namespaces = _watch(api, "/api/v1/namespaces", read=_skipping("Namespace", read_namespace))
        self._claims = _watch(api, "/api/v1/persistentvolumeclaims", read=_skipping("Claim", read_claim))
        self._volumes = _watch(api, "/api/v1/persistentvolumes", read=_skipping("Volume", read_volume))
        self._classes = _watch(
            api, "/apis/storage.k8s.io/v1/storageclasses", read=_skipping("StorageClass", read_storage_class)
        )
        self.pools = PoolReflector(api, resume_within=_RESUME_WITHIN, look_again=tick)
        self.reflectors: dict[str, Reflector[Any]] = {
            "pools": self.pools,
            "nodes": self.nodes,
            "pods": self._pods,
            "namespaces": self._namespaces,
            "claims": self._claims,
            "volumes": self._volumes,
            "storage-classes": self._classes,
        }

    def _read_node(self, raw: bytes) -> ClusterNode:
        node = read_cluster_node(raw)
        usage, watch = node.scaling.usage, node.scaling.history.watch
        if usage and watch and usage.line(watch.target_percent) > usage.allocatable:
            self.is_urgent = True
        return node

    def _read_pod(self, raw: bytes) -> Pod:
        pod = read_pod(raw)
        if pod.waits:
            self.is_urgent = True
        return pod

    def refresh(self) -> None:
        for reflector in self.reflectors.values():
            retry(reflector.refresh)

    def snapshot(self, now: float, nodes: list[ClusterNode], inventory: Inventory) -> Snapshot:
        pods = _readable(self._pods)
        return Snapshot(
            now=now,
            nodes=nodes,
            pods=pods,
            inventory=inventory,
            namespaces=dict(_readable(self._namespaces)),
            storage=Storage(
                claims=dict(_readable(self._claims)),
                volumes=dict(_readable(self._volumes)),
                classes=dict(_readable(self._classes)),
                pods=pods,
            ),
        )
