"""What the API server holds, and the rules for changing a Node."""

import copy
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from hotplug.sim.api.errors import ApiError, Json
from hotplug.sim.api.fence_rights import FenceRights
from hotplug.sim.api.patch import apply_operations, canonical, merge
from hotplug.sim.api.policy import HoldPolicy
from hotplug.sim.api.pools import Pools
from hotplug.sim.api.store import Revision, Store
from hotplug.sim.description import Description, Policy
from hotplug.sim.world import World

_REMEMBERED = 10_000
_ANNOTATION_BYTES = 256 << 10
_TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


@dataclass(frozen=True, slots=True)
class NodeVersion:
    """The Node as one write left it."""

    node: Json
    agent: str
    time: float
    """By time.monotonic."""


class Etcd:
    """What the nodes of one cluster share. Each has an API server of its own, with its own faults."""

    def __init__(self, description: Description) -> None:
        revision = Revision()
        self.nodes, self.pods = Store("Node", revision), Store("Pod", revision)
        self.leases, self.config_maps = Store("Lease", revision), Store("ConfigMap", revision)
        self.pools, self.events = Pools(revision), Store("Event", revision)
        self.unused = Store("", revision)
        """It stands for the kinds of which there are none, such as volumes."""
        self.watched = (self.nodes, self.pods, self.pools, self.events, self.unused)
        self.policy = HoldPolicy(description.kubelet.minor, description.policy)
        self.fence_rights = FenceRights(description.fence_rights)
        self.posted: list[Json] = []
        """The events, in their order."""
        self.servers: dict[str, Cluster] = {}
        """By the name of their node."""
        for name, spec in description.pools.items():
            self.pools.apply(name, spec)


class Cluster:
    def __init__(self, world: World, description: Description, etcd: Etcd | None = None) -> None:
        self.world = world
        self.node_name = description.name
        self.version = description.kubelet.version.lstrip("v")
        self.etcd = etcd = etcd or Etcd(description)
        etcd.servers[self.node_name] = self
        self.nodes, self.pods, self.pools, self.unused = etcd.nodes, etcd.pods, etcd.pools, etcd.unused
        self.leases, self.config_maps, self.events = etcd.leases, etcd.config_maps, etcd.posted
        self.policy, self.fence_rights = etcd.policy, etcd.fence_rights
        self.history: list[NodeVersion] = []
        self.requests: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED)
        """The method and URL of the latest requests."""
        self.stored_writes: Counter[str] = Counter()
        """By User-Agent, up to its slash: `hotplug`, `kubelet`. No-ops and dry runs are not stored."""
        self.node_handlers: list[Callable[[Json | None], object]] = []
        """Called in order with each stored version of the Node, and with None when it is deleted."""
        self.evict: Callable[[str, bool], object] = lambda key, dry_run: None
        self.delete_pod: Callable[[str], object] = lambda key: None
        self.annotate_pod: Callable[[str, Json], object] = lambda key, annotations: None
        self.budgets: Callable[[str], list[Json]] = lambda namespace: []

    @property
    def registered(self) -> bool:
        return self.node_name in self.nodes

    @property
    def node(self) -> Json:
        """The Node as it is now. Do not change it."""
        with self.world.lock:
            return self.nodes.get(self.node_name).value

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.node["metadata"].get("annotations", {}))

    def condition(self, kind: str) -> Json | None:
        return next(
            (each for each in self.node["status"].get("conditions", ()) if each["type"] == kind), None
        )

    def annotate(self, name: str, value: str | None) -> None:
        """As `kubectl annotate` does. None removes."""
        self.patch_node(self.node_name, {"metadata": {"annotations": {name: value}}}, agent="kubectl")

    def apply_pool(self, name: str, spec: Json | None) -> None:
        """As `kubectl apply` does. None deletes."""
        with self.world.lock:
            if spec is None:
                self.pools.delete(name)
            else:
                self.pools.apply(name, spec)

    def set_policy(self, state: Policy) -> None:
        with self.world.lock:
            self.policy.set(state)

    def delete_node(self) -> None:
        """It stays away until the kubelet restarts or is told to register."""
        with self.world.lock:
            self.nodes.delete(self.node_name)
            self._notify(None)

    def expire_watches(self) -> None:
        with self.world.lock:
            self.nodes.compact()
            self.pods.compact()

    def silence_watches(self) -> None:
        """The open watches send nothing more, not even their end. New ones work."""
        with self.world.lock:
            for watch in self.nodes.watches | self.pods.watches:
                watch.silent = True

    def create_node(self, node: Json, *, agent: str) -> None:
        with self.world.lock:
            self._store(_validated(copy.deepcopy(node)), agent)

    def patch_node(
        self,
        name: str,
        patch: Json | list[Json],
        *,
        agent: str,
        status: bool = False,
        strategic: bool = True,
        dry_run: bool = False,
        as_fence: bool = False,
    ) -> Json:
        with self.world.lock:
            old = self.nodes.get(name).value
            if isinstance(patch, list):
                new = apply_operations(old, patch)
            else:
                new = copy.deepcopy(merge(old, patch, strategic=strategic))
            for guard in ("resourceVersion", "uid"):
                if new["metadata"].setdefault(guard, old["metadata"][guard]) != old["metadata"][guard]:
                    raise ApiError(
                        409,
                        f'Operation cannot be fulfilled on nodes "{name}": the object has been modified; '
                        "please apply your changes to the latest version and try again",
                    )
            if status:
                self.policy.mutate(old, _validated(new))
            ignored = "spec" if status else "status"
            new = _validated(new) | {ignored: old[ignored]}
            if as_fence:
                self.fence_rights.admit_update(old, new)
            _record_cordon_manager(old, new, agent)
            return new if dry_run or new == old else self._store(new, agent)

    def count(self, agent: str) -> None:
        self.stored_writes[agent.partition("/")[0]] += 1

    def _store(self, node: Json, agent: str) -> Json:
        node = self.nodes.put(node["metadata"]["name"], node).value
        self.count(agent)
        if own := self.etcd.servers.get(node["metadata"]["name"]):
            own.history.append(NodeVersion(node, agent, time.monotonic()))
            del own.history[:-_REMEMBERED]
            own._notify(node)
        return node

    def _notify(self, node: Json | None) -> None:
        for handler in tuple(self.node_handlers):
            handler(node)


def _record_cordon_manager(old: Json, new: Json, agent: str) -> None:
    """Of managedFields, only spec.unschedulable. A write of the same value does not take it over."""
    cordoned = new["spec"].get("unschedulable")
    if cordoned != old["spec"].get("unschedulable"):
        new["metadata"].pop("managedFields", None)
        if cordoned:
            entry = {"manager": agent.partition("/")[0], "operation": "Update", "apiVersion": "v1"}
            fields = {"fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}
            new["metadata"]["managedFields"] = [entry | fields]


def _check_taints(taints: list[Json]) -> None:
    names = [(taint.get("key"), taint.get("effect")) for taint in taints]
    if not all(key and effect in _TAINT_EFFECTS for key, effect in names):
        raise ApiError(422, "spec.taints: Invalid value: each needs a key and a supported effect")
    if len(set(names)) < len(names):
        raise ApiError(422, "spec.taints: Duplicate value: taints must be unique by key and effect pair")


def _validated(node: Json) -> Json:
    """Check `node`, and respell it in place as a round trip through Go's types would."""
    metadata, status = node["metadata"], node["status"]
    annotations = metadata.get("annotations", {})
    if not all(isinstance(value, str) for value in annotations.values()):
        raise ApiError(422, "metadata.annotations: Invalid value: must be strings")
    if sum(len(key) + len(value) for key, value in annotations.items()) > _ANNOTATION_BYTES:
        raise ApiError(422, f"metadata.annotations: Too long: may not be more than {_ANNOTATION_BYTES} bytes")
    _check_taints(node["spec"].get("taints", []))
    for owner, name in ((metadata, "annotations"), (node["spec"], "unschedulable"), (node["spec"], "taints")):
        if not owner.get(name):
            owner.pop(name, None)
    for section in ("capacity", "allocatable"):
        status[section] = {name: canonical(value) for name, value in status.get(section, {}).items()}
    for condition in status.get("conditions", ()):
        for name in ("reason", "message"):
            if not condition.get(name):
                condition.pop(name, None)
        for name in condition.keys() & {"lastHeartbeatTime", "lastTransitionTime"}:
            try:
                moment = datetime.fromisoformat(condition[name])
            except (TypeError, ValueError):
                moment = None
            if moment is None or moment.tzinfo is None:
                raise ApiError(422, f"status.conditions: {name}: Invalid value: must be an RFC 3339 time")
            condition[name] = moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return node
