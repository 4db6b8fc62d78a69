"""Which request does what, and who may make it."""

import re
import secrets
from dataclasses import dataclass, replace

import msgspec

from hotplug.model.documents import LARGE, parse_document
from hotplug.model.errors import InputError
from hotplug.sim.api import discovery, fence_rights
from hotplug.sim.api.cluster import Cluster
from hotplug.sim.api.errors import ApiError, Json
from hotplug.sim.api.objects import Objects
from hotplug.sim.api.patch import apply_operations, merge
from hotplug.sim.api.policy import GROUP, KINDS
from hotplug.sim.api.store import Selector, Store, Watch
from hotplug.sim.api.tables import table

_STRATEGIC, _MERGE = "application/strategic-merge-patch+json", "application/merge-patch+json"
_JSON_PATCH = "application/json-patch+json"
_UNUSED = ("namespaces", "persistentvolumeclaims", "persistentvolumes", "storageclasses")
_SUCCESS = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"}


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    content_type: str
    body: bytes
    agent: str
    admin: bool
    """Otherwise it is the kubelet, which may touch only its own Node and pods."""
    impersonates: str = ""
    wants_table: bool = False

    @property
    def dry_run(self) -> bool:
        return self.query.get("dryRun") == "All"

    def number(self, name: str) -> int:
        text = self.query.get(name) or "0"
        if not text.isdecimal():
            raise ApiError(400, f"{name}: not a number")
        return int(text)

    def document(self) -> Json:
        try:
            return parse_document(self.body, source="body", strict=False, limits=LARGE)
        except InputError as error:
            raise ApiError(400, str(error)) from None

    def content(self) -> Json | list[Json]:
        """The document, or the operations of a JSON patch."""
        if self.content_type != _JSON_PATCH:
            return self.document()
        try:
            return msgspec.json.decode(self.body, type=list[Json])
        except msgspec.DecodeError as error:
            raise ApiError(400, f"error decoding patch: {error}") from None


Reply = tuple[int, Json | bytes] | tuple[Store, Watch]


def route(cluster: Cluster, request: Request) -> Reply:
    """Callers hold the world's lock."""
    if request.impersonates:
        return 200, _impersonated(cluster, request)
    match request.method, request.path.strip("/").split("/"):
        case "GET", ["version"]:
            major, minor = cluster.version.split(".")[:2]
            return 200, {"major": major, "minor": minor, "gitVersion": f"v{cluster.version}"}
        case "GET", ["apis"]:
            groups = [_group(cluster), *([discovery.pool_group()] if cluster.pools.defined else [])]
            return 200, {"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}
        case _, ["apis", "hotplug.internal", *_] if not cluster.pools.defined:
            pass
        case _, ["apis", "hotplug.internal", "v1alpha1", "resizepools", *rest]:
            return _pools(cluster, request, rest)
        case _, ["apis", _, "v1", plural, name] if plural in fence_rights.KINDS:
            _allow(cluster, request, False)
            return _cluster_object(cluster, request, cluster.fence_rights, fence_rights.KINDS[plural])
        case "POST", ["apis", "authorization.k8s.io", "v1", "subjectaccessreviews"]:
            _allow(cluster, request, False)
            is_fence = request.document()["spec"].get("user") == fence_rights.USER
            return 201, {"status": {"allowed": is_fence and cluster.fence_rights.user_may_patch}}
        case "POST", ["api", "v1", "nodes"] if request.dry_run:
            _allow(cluster, request, False)
            cluster.fence_rights.admit_creation(request.document())
            return 201, request.document()
        case _, ["apis", group, *rest] if group == GROUP:
            return _admission(cluster, request, rest)
        case "GET", ["api", "v1", "nodes"]:
            return _collection(cluster, request, cluster.nodes, "metadata.name")
        case "GET", ["api", "v1", "pods"]:
            return _collection(cluster, request, cluster.pods, "spec.nodeName")
        case "GET", ["api", "v1", "namespaces", namespace, "pods"]:
            return _collection(cluster, request, cluster.pods, "", namespace)
        case "DELETE", ["api", "v1", "namespaces", namespace, "pods", name]:
            _allow(cluster, request, False)
            pod = cluster.pods.get(f"{namespace}/{name}")
            if not request.dry_run:
                cluster.delete_pod(f"{namespace}/{name}")
            return 200, pod.encoded
        case "POST", ["api", "v1", "namespaces", _, "pods"]:
            raise ApiError(405, "the simulator makes its pods with `hotplug sim add-pod`")
        case "GET", ["api", "v1", "namespaces", name]:
            return 200, {"kind": "Namespace", "apiVersion": "v1", "metadata": {"name": name}}
        case "GET", ["api", "v1", "configmaps"]:
            return _collection(cluster, request, cluster.config_maps, "")
        case "GET", ["api", "v1", kind] | ["apis", "storage.k8s.io", "v1", kind] if kind in _UNUSED:
            return _collection(cluster, request, cluster.unused, "")
        case "GET" | "PUT", ["apis", "coordination.k8s.io", "v1", "namespaces", namespace, "leases", name]:
            return 200, _lease(cluster, request, f"{namespace}/{name}")
        case "GET", ["api", "v1", "nodes", name] | ["api", "v1", "nodes", name, "status"]:
            _allow(cluster, request, name == cluster.node_name)
            return _one(request, cluster.nodes, name)
        case "PATCH", ["api", "v1", "nodes", name, *rest] if rest in ([], ["status"]):
            return 200, _patch_node(cluster, request, name, status=bool(rest))
        case "GET", ["api", "v1", "namespaces", namespace, "pods", name]:
            return _one(request, cluster.pods, f"{namespace}/{name}")
        case "PATCH", ["api", "v1", "namespaces", namespace, "pods", name, "status"]:
            key = f"{namespace}/{name}"
            _allow(cluster, request, cluster.pods.get(key).value["spec"].get("nodeName") == cluster.node_name)
            if not request.dry_run:
                cluster.annotate_pod(key, request.document()["metadata"]["annotations"])
            return 200, cluster.pods.get(key).encoded
        case "POST", ["api", "v1", "namespaces", namespace, "pods", name, "eviction"]:
            _evict(cluster, request, f"{namespace}/{name}")
            return 201, _SUCCESS | {"code": 201}
        case "GET", ["apis", "policy", "v1", "namespaces", namespace, "poddisruptionbudgets"]:
            _allow(cluster, request, False)
            return 200, {
                "kind": "PodDisruptionBudgetList",
                "metadata": {},
                "items": cluster.budgets(namespace),
            }
        case "POST", ["api", "v1", "namespaces", namespace, "events"]:
            return 201, _create_event(cluster, request, namespace)
        case "GET", ["api", "v1", "events"]:
            return _collection(cluster, request, cluster.etcd.events, "")
        case "GET", ["api", "v1", "namespaces", namespace, "events"]:
            return _collection(cluster, request, cluster.etcd.events, "", namespace)
        case "GET", _ if found := discovery.discover(request.path):
            return 200, found
    raise _no_such_resource()


def _no_such_resource() -> ApiError:
    return ApiError(404, "the server could not find the requested resource")


def _allow(cluster: Cluster, request: Request, kubelet_may: bool) -> None:
    if not request.admin and not kubelet_may:
        user = f"system:node:{cluster.node_name}"
        raise ApiError(403, f'forbidden: User "{user}" cannot {request.method.lower()} {request.path}')


def _impersonated(cluster: Cluster, request: Request) -> Json:
    """Only the fence's user is simulated. Its one right is to patch Nodes."""
    rights, user = cluster.fence_rights, request.impersonates
    if not request.admin and not (user == fence_rights.USER and rights.kubelets_may_impersonate):
        kubelet = f"system:node:{cluster.node_name}"
        raise ApiError(
            403, f'users "{user}" is forbidden: User "{kubelet}" cannot impersonate resource "users"'
        )
    match request.method, request.path.strip("/").split("/"):
        case "PATCH", ["api", "v1", "nodes", name] if user == fence_rights.USER and rights.user_may_patch:
            return _patch_node(cluster, replace(request, admin=True), name, status=False)
    raise ApiError(403, f'forbidden: User "{user}" cannot {request.method.lower()} {request.path}')


def _collection(
    cluster: Cluster, request: Request, store: Store, own_field: str, namespace: str = ""
) -> Reply:
    fields = request.query.get("fieldSelector", "") + (
        f",metadata.namespace={namespace}" if namespace else ""
    )
    selector = Selector.parse(fields, request.query.get("labelSelector", ""))
    _allow(cluster, request, (own_field, cluster.node_name, True) in selector.terms)
    if request.query.get("watch", "").lower() in ("1", "true"):
        return store, store.watch(selector, request.number("resourceVersion"))
    found = store.listing(selector, limit=request.number("limit"), resume=request.query.get("continue", ""))
    return 200, table(store, msgspec.json.decode(found)) if request.wants_table else found


def _one(request: Request, store: Store, key: str) -> Reply:
    found = store.get(key)
    return 200, table(store, found.value) if request.wants_table else found.encoded


def _pools(cluster: Cluster, request: Request, parts: list[str]) -> Reply:
    _allow(cluster, request, False)
    pools, dry_run = cluster.pools, request.dry_run
    match request.method, parts:
        case "GET", []:
            return _collection(cluster, request, pools, "")
        case "POST", []:
            return 201, pools.create(request.document(), dry_run=dry_run)
        case "GET", [name]:
            return _one(request, pools, name)
        case "PATCH", [name, *rest] if rest in ([], ["status"]):
            if request.content_type != _MERGE:
                raise ApiError(415, "only a merge patch is simulated for a pool")
            return 200, pools.patch(name, request.document(), status=bool(rest), dry_run=dry_run)
        case "DELETE", [name]:
            pool = pools.get(name)
            if not dry_run:
                pools.delete(name)
            return 200, pool.encoded
    raise ApiError(405, f"{request.method} is not simulated")


def _patch_node(cluster: Cluster, request: Request, name: str, *, status: bool) -> Json:
    if request.content_type not in (_STRATEGIC, _MERGE, _JSON_PATCH):
        raise ApiError(415, f"the body of the request was in an unknown format: {request.content_type}")
    patch = request.content()
    _allow(cluster, request, name == cluster.node_name)
    if not request.admin and _changes_taints(cluster.nodes.get(name).value, patch):
        raise ApiError(403, f'nodes "{name}" is forbidden: node "{name}" is not allowed to modify taints')
    strategic = request.content_type == _STRATEGIC
    agent = request.query.get("fieldManager", request.agent)
    return cluster.patch_node(
        name,
        patch,
        agent=agent,
        status=status,
        strategic=strategic,
        dry_run=request.dry_run,
        as_fence=bool(request.impersonates),
    )


def _changes_taints(old: Json, patch: Json | list[Json]) -> bool:
    new = apply_operations(old, patch) if isinstance(patch, list) else merge(old, patch, strategic=True)
    return bool(new["spec"].get("taints", []) != old["spec"].get("taints", []))


def _lease(cluster: Cluster, request: Request, key: str) -> bytes:
    _allow(cluster, request, False)
    if request.method == "PUT":
        new = request.document()
        version = (
            cluster.leases.get(key).value["metadata"]["resourceVersion"] if key in cluster.leases else None
        )
        if new["metadata"].get("resourceVersion") != version:
            raise ApiError(409, "the object has been modified")
        cluster.leases.put(key, new)
    return cluster.leases.get(key).encoded


def _evict(cluster: Cluster, request: Request, key: str) -> None:
    options = request.document().get("deleteOptions") or {}
    uid = cluster.pods.get(key).value["metadata"]["uid"]
    if options.get("preconditions", {}).get("uid", uid) != uid:
        raise ApiError(409, "Precondition failed: the UID in the precondition does not match")
    dry_run = request.dry_run or bool(options.get("dryRun"))
    cluster.evict(key, dry_run)
    if not dry_run:
        cluster.count(request.agent)


def _create_event(cluster: Cluster, request: Request, namespace: str) -> Json:
    event = request.document()
    metadata = event.setdefault("metadata", {})
    if "generateName" in metadata:
        metadata.setdefault("name", metadata["generateName"] + secrets.token_hex(3))
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?", metadata.get("name", "")):
        raise ApiError(422, "metadata.name: Invalid value: name or generateName is required")
    if event.get("involvedObject", {}).get("namespace", "") not in (namespace, ""):
        raise ApiError(422, "involvedObject.namespace: Invalid value: does not match event.namespace")
    if not request.dry_run:
        metadata |= {"namespace": namespace, "creationTimestamp": event.get("firstTimestamp")}
        cluster.events.append(event)
        cluster.etcd.events.put(f"{len(cluster.events):09}", event)
        cluster.count(request.agent)
    return event


def _group(cluster: Cluster) -> Json:
    served = dict.fromkeys(filter(None, ("v1", cluster.policy.version)))
    versions = [{"groupVersion": f"{GROUP}/{version}", "version": version} for version in served]
    return {"name": GROUP, "versions": versions, "preferredVersion": versions[0]}


def _admission(cluster: Cluster, request: Request, parts: list[str]) -> Reply:
    policy = cluster.policy
    match request.method, parts:
        case "GET", []:
            return 200, {"kind": "APIGroup", "apiVersion": "v1"} | _group(cluster)
        case "GET", [version] if version in ("v1", policy.version):
            kinds = (
                {"mutatingwebhookconfigurations": "MutatingWebhookConfiguration"} if version == "v1" else {}
            )
            kinds |= KINDS if version == policy.version else {}
            resources = [{"name": name, "kind": kind, "namespaced": False} for name, kind in kinds.items()]
            return 200, {
                "kind": "APIResourceList",
                "groupVersion": f"{GROUP}/{version}",
                "resources": resources,
            }
        case "GET", [version, plural] if version == policy.version and plural in KINDS:
            _allow(cluster, request, False)
            return 200, {"kind": f"{KINDS[plural]}List", "items": policy.listing(plural)}
        case _, [version, plural, _]:
            _allow(cluster, request, False)
            if version == policy.version and plural in KINDS:
                return _cluster_object(cluster, request, policy, (f"{GROUP}/{version}", KINDS[plural]))
    raise _no_such_resource()


def _cluster_object(cluster: Cluster, request: Request, objects: Objects, kind: tuple[str, str]) -> Reply:
    """`kind` is the apiVersion and the kind that the path serves."""
    method, (plural, name) = request.method, request.path.strip("/").split("/")[-2:]
    if method == "PATCH":
        if request.content_type != "application/apply-patch+yaml":
            raise ApiError(415, "only server-side apply is simulated")
        if not request.query.get("fieldManager"):
            raise ApiError(422, "fieldManager: Required value: is required for apply patch")
        document = request.document()
        if (document.get("apiVersion"), document.get("kind")) != kind:
            raise ApiError(400, f"expected {kind[1]} in {kind[0]}")
        old = objects.get(plural, name) if objects.exists(plural, name) else None
        new = objects.apply(plural, name, document, dry_run=request.dry_run)
        if new != old and not request.dry_run:
            cluster.count(request.agent)
        return 200 if old else 201, new
    found = objects.get(plural, name)
    if method == "GET":
        return 200, found
    if method != "DELETE":
        raise ApiError(405, f"{method} is not simulated")
    if not request.dry_run:
        objects.delete(plural, name)
        cluster.count(request.agent)
    return 200, dict(_SUCCESS)
