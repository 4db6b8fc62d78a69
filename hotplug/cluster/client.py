"""One node's view of the cluster: its Node, its pods, and the few writes that hotplug makes."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal
from urllib.parse import quote

from hotplug.cluster.api import JSON_PATCH, STRATEGIC_MERGE, Api, ApiError
from hotplug.cluster.guarded import guarded_patch
from hotplug.cluster.nodes import patch_body, read_node, timestamp
from hotplug.cluster.pods import read_pod
from hotplug.cluster.reflector import Reflector, list_objects
from hotplug.model.fence import FENCE_USER
from hotplug.model.hold import Hold, hold_patch
from hotplug.model.node import FENCE_TAINT, Event, Node, NodePatch
from hotplug.model.pod import Pod

_NODES = "/api/v1/nodes"
_PODS = "/api/v1/pods"
_DRY_RUN = {"dryRun": "All"}
CONFLICT_TRIES = 5


def unfinished_pods(node_name: str) -> str:
    """A field selector, as a node may have thousands of finished pods. A watch sees finishing as deletion."""
    return f"spec.nodeName={node_name},status.phase!=Succeeded,status.phase!=Failed"


def all_nodes(api: Api, selector: str = "") -> list[Node]:
    """`selector` is a label selector, as for `kubectl get -l`."""
    _, nodes = list_objects(api, _NODES, {"labelSelector": selector} if selector else {}, read_node)
    return list(nodes.values())


def post_event(api: Api, about: Mapping[str, str], event: Event, *, source: Mapping[str, str]) -> None:
    now = timestamp(time.time())
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{about['name'][:230].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": about,
        "reason": event.reason,
        "message": event.message,
        "type": "Warning" if event.warning else "Normal",
        "source": source,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.request("POST", f"/api/v1/namespaces/{about.get('namespace', 'default')}/events", body=body)


class Cluster:
    def __init__(self, api: Api, node_name: str) -> None:
        self.api = api
        self.node_name = node_name
        self.nodes = Reflector(api, _NODES, selector=f"metadata.name={node_name}", read=read_node)
        self.pods = Reflector(api, _PODS, selector=unfinished_pods(node_name), read=read_pod)
        self._path = f"{_NODES}/{quote(node_name, safe='')}"

    def close(self) -> None:
        self.nodes.interrupt()
        self.pods.interrupt()
        self.api.close()

    def cached_node(self) -> Node | None:
        return next(iter(self.nodes.items() or []), None)

    def fetch_node(self) -> Node:
        try:
            found = self.nodes.refresh()
        except ApiError as error:
            if error.status != 403:
                raise
            cure = (
                f'A kubelet may read only its own Node: if that is not "{self.node_name}", give --node-name.'
            )
            raise ApiError(error.fact, status=403, cure=f"{error.cure} {cure}") from None
        if not found:
            raise ApiError(
                f'the cluster has no Node "{self.node_name}".', status=404, cure="Check --node-name."
            )
        return found[0]

    def patch(self, node: Node, patch: NodePatch) -> Node:
        """Fails with status 409 if a field of `node` that hotplug relies on has changed since it was read."""
        try:
            return self._write(node, patch)
        except ApiError as error:
            if error.status != 403 or patch.taints is None:
                raise
        # A kubelet's credentials may not change taints. The fence's user may, but only to make the taint
        # agree with the fence's annotation. So that is written first, whether the fence goes up or down.
        node = self._write(node, replace(patch, taints=None, avoids_status=True))
        return self._write(node, NodePatch(taints=patch.taints), as_user=FENCE_USER)

    def _write(self, node: Node, patch: NodePatch, *, as_user: str = "") -> Node:
        if not patch:
            return node
        if patch.taints is not None:
            patch = replace(patch, taints=node.after(patch).taints)
        try:
            # On a quiet Node the resourceVersion guards everything, in a far smaller request.
            answer = self._send(patch, resource_version=node.resource_version, as_user=as_user)
        except ApiError as error:
            if error.status != 409:
                raise
            path, body = self._path_for(patch), guarded_patch(node, patch)
            answer = self.api.request("PATCH", path, body=body, content_type=JSON_PATCH, as_user=as_user)
        return self.nodes.note(answer)

    def annotate(self, annotations: Mapping[str, str | None]) -> None:
        """For one that has a single writer and rests on nothing else. No conflict can delay it."""
        self.nodes.note(self._send(NodePatch(annotations=annotations), resource_version=None))

    def dry_run(self, patch: NodePatch) -> Node:
        """The Node as the API server's admission would leave it."""
        return read_node(self._send(patch, resource_version=None, query=_DRY_RUN))

    def _send(
        self,
        patch: NodePatch,
        *,
        resource_version: str | None,
        query: Mapping[str, str] | None = None,
        as_user: str = "",
    ) -> bytes:
        path, body = self._path_for(patch), patch_body(patch, resource_version=resource_version)
        return self.api.request(
            "PATCH", path, query=query, body=body, content_type=STRATEGIC_MERGE, as_user=as_user
        )

    def _path_for(self, patch: NodePatch) -> str:
        return self._path if patch.is_of_spec else f"{self._path}/status"

    def update(self, change: Callable[[Node], NodePatch]) -> Node:
        """Read, change and write the Node, again if another writer came between."""
        tries = CONFLICT_TRIES
        while True:
            node = self.fetch_node()
            try:
                return self.patch(node, change(node))
            except ApiError as error:
                tries -= 1
                if error.status != 409 or not tries:
                    raise

    def holdable(self, hold: Hold) -> bool:
        """Whether the installed policy keeps this hold: play the kubelet's write as a dry run."""
        return hold.shows_in(
            self.dry_run(NodePatch(resources=hold.kubelet_reported, annotations=hold_patch(hold))).resources
        )

    def taint_right(self, node: Node) -> Literal["own", "delegated", "unconfined", "none"]:
        """How these credentials can set the fence's taint: themselves, as the fence's user, or not at all."""
        toggled = node.taints_without_fence if node.has_fence_taint else (*node.taints, FENCE_TAINT)
        try:
            self._send(NodePatch(taints=toggled), resource_version=node.resource_version, query=_DRY_RUN)
            return "own"
        except ApiError as error:
            if error.status == 409:  # a kubelet is refused before the version is compared
                return "own"
            if not error.is_refusal:
                raise
        try:
            self.api.request(
                "PATCH",
                self._path,
                query=_DRY_RUN,
                body={"metadata": {}},
                content_type=STRATEGIC_MERGE,
                as_user=FENCE_USER,
            )
            return "unconfined"
        except ApiError as error:
            if not error.is_refusal:
                raise
            # The fence's policy denies an empty patch with 422, and only one that RBAC has let through.
            return "delegated" if error.status == 422 else "none"

    def annotate_pod(self, namespace: str, name: str, annotations: Mapping[str, str]) -> None:
        """By its status, as the right to patch that gives no power over its spec."""
        path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}/status"
        body = {"metadata": {"annotations": annotations}}
        self.api.request("PATCH", path, body=body, content_type=STRATEGIC_MERGE)

    def post_event(self, event: Event) -> None:
        # `kubectl describe node` finds events by a UID that is the Node's name, as the kubelet's are.
        about = {"kind": "Node", "name": self.node_name, "uid": self.node_name}
        post_event(self.api, about, event, source={"component": "hotplug", "host": self.node_name})

    def evict(
        self, pod: Pod, *, dry_run: bool = False
    ) -> Literal["evicted", "already gone", "kept by a budget"]:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            # Never a namesake that has replaced it, perhaps on another node.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path, tries = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", CONFLICT_TRIES
        while True:
            try:
                self.api.request("POST", path, body=body, query=_DRY_RUN if dry_run else None)
                return "evicted"
            except ApiError as error:
                tries -= 1
                if error.status == 429:
                    return "kept by a budget"
                # A conflict is either a namesake, or only a write to the pod or to its budget.
                if error.status == 404 or (error.status == 409 and not self._has(pod)):
                    return "already gone"
                if error.status != 409 or not tries:
                    raise

    def _has(self, pod: Pod) -> bool:
        """By a list, as a kubelet is forbidden to get a pod that has left its node."""
        query = {"fieldSelector": f"{unfinished_pods(self.node_name)},metadata.name={pod.name}"}
        _, namesakes = list_objects(self.api, _PODS, query, read_pod)
        return any(each.uid == pod.uid for each in namesakes.values())
