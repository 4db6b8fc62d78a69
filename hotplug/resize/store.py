"""A resize's reads and writes of the API server."""

from typing import Protocol

import msgspec
from msgspec import structs

from hotplug.cluster.api import Api, ApiError, decode
from hotplug.cluster.budgets import shared_budgets
from hotplug.cluster.client import Cluster
from hotplug.cluster.nodes import read_node
from hotplug.cluster.reflector import list_objects
from hotplug.model.hold import PREFIX
from hotplug.model.node import Event, Node, NodePatch
from hotplug.model.request import REQUEST
from hotplug.model.resize import RESIZE
from hotplug.model.stored import encode
from hotplug.planning.resizing.steps import WriteNode

_NODES = "/api/v1/nodes"


class NodeStore(Protocol):
    """Each method may raise ApiError."""

    def fetch(self) -> Node | None: ...

    def write(self, node: Node, step: WriteNode) -> None:
        """It fails with status 409 unless the record, the request and the state are as in `node`."""

    def post_event(self, event: Event) -> None: ...


class ApiNodeStore:
    def __init__(self, api: Api, name: str) -> None:
        self._api, self._name, self._cluster = api, name, Cluster(api, name)

    def fetch(self) -> Node | None:
        _, found = list_objects(
            self._api, _NODES, {"fieldSelector": f"metadata.name={self._name}"}, read_node
        )
        return next(iter(found.values()), None)

    def write(self, node: Node, step: WriteNode) -> None:
        annotations: dict[str, str | None] = {RESIZE: encode(step.record)} if step.record else {}
        if request := step.request:
            if request.evict:  # the daemon's credentials may be unable to list these
                request = structs.replace(
                    request, budgets=shared_budgets(self._api, self._cluster.pods.refresh())
                )
            annotations[REQUEST] = encode(request)
        elif step.withdraw_request:
            annotations[REQUEST] = None
        try:
            self._cluster.patch(node, NodePatch(annotations=annotations))
        except ApiError as error:
            if error.status != 404:
                raise
            raise ApiError(str(error), status=409) from None  # the next pass sees that it has gone

    def post_event(self, event: Event) -> None:
        self._cluster.post_event(event)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    annotations: dict[str, str] | None = None
    labels: dict[str, str] | None = None


class _Spec(msgspec.Struct):
    provider_id: str = msgspec.field(default="", name="providerID")


class _Info(msgspec.Struct):
    system_uuid: str = msgspec.field(default="", name="systemUUID")


class _Status(msgspec.Struct, rename="camel"):
    node_info: _Info = msgspec.field(default_factory=_Info)


class _Outline(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def read_outline(raw: bytes) -> Node:
    """Only a Node's name, labels, machine's identity and our annotations, which no odd figure can spoil."""
    wire = decode(raw, _Outline)
    return Node(
        name=wire.metadata.name,
        annotations={k: v for k, v in (wire.metadata.annotations or {}).items() if k.startswith(PREFIX)},
        labels=wire.metadata.labels or {},
        provider_id=wire.spec.provider_id,
        system_uuid=wire.status.node_info.system_uuid,
    )


def list_outlines(api: Api, selector: str = "") -> list[Node]:
    """In the order of their names. `selector` is a label selector."""
    _, nodes = list_objects(api, _NODES, {"labelSelector": selector} if selector else {}, read_outline)
    return sorted(nodes.values(), key=lambda each: each.name)
