"""A cluster for the autoscaler's planner. Its objects are as the API server sends them, and are read so."""

import json
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime

from hotplug.cluster.pools import read_pool
from hotplug.model.quantity import parse_whole
from hotplug.model.resize import AUTOSCALER, ResizeReason, ResizeRecord, ResizeSpec, ResizeStatus
from hotplug.model.stored import encode
from hotplug.model.vm import Range, VirtualMachine, VmSize
from hotplug.planning.autoscaling.nodes import Inventory, Machine
from hotplug.planning.autoscaling.plan import plan
from hotplug.planning.autoscaling.snapshot import Explain, Policy, Resize, Snapshot, Store
from hotplug.planning.autoscaling.storage import Storage
from hotplug.planning.pools.membership import assign
from hotplug.planning.pools.status import report_pools
from hotplug.planning.resizing.limits import limits_of
from hotplug.planning.resizing.options import Result
from hotplug.resize.autoscale.pods import read_pod
from hotplug.resize.autoscale.view import read_cluster_node
from hotplug.resize.autoscale.volumes import read_claim, read_namespace, read_storage_class, read_volume

MIB, GIB = 1 << 20, 1 << 30
BLOCK, KERNEL = 128 * MIB, 80 * MIB
RESERVED_CPU, RESERVED_MEMORY = 200, 300 * MIB
NOW = 1_800_000_000
OURS = "hotplug.internal/"
ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_status(cpus, memory, *, eviction_percent=0, pods=110, extra=None):
    """The kubelet's figures for a machine of that nominal size, with the lab's reservations."""
    total = memory - KERNEL
    free = total - RESERVED_MEMORY - total * eviction_percent // 100
    both = {"pods": str(pods), **(extra or {})}
    return {
        "capacity": {"cpu": str(cpus), "memory": str(total), **both},
        "allocatable": {"cpu": f"{cpus * 1000 - RESERVED_CPU}m", "memory": str(free), **both},
    }


def usage(status, used=0, **more):
    """A daemon's report, for a Node with that status. Unless it is given, the peak is the present use."""
    figures = {"total": status["capacity"]["memory"], "allocatable": status["allocatable"]["memory"]}
    report = {"version": 1, "boot": "b", "used": used} | {name: int(text) for name, text in figures.items()}
    peak = more.pop("peak", used)
    return json.dumps(report | {"peak": peak, "peak_without_cache": peak - more.get("cache", 0)} | more)


def node(name, cpus=2, memory="4Gi", *, most=("8", "16Gi"), labels=None, spec=None, annotations=None, **more):
    """`most` is its max-cpus and max-memory. `state`, `readiness` and `use` change what its daemon says."""
    size, ready = parse_whole(memory), more.pop("ready", True)
    # By default the daemon's heartbeat never grows old, however much time a test lets pass.
    pending = {"type": "HotPlugPending", "status": "False"}
    pending["lastHeartbeatTime"] = stamp(more.pop("heartbeat", NOW + 10**8))
    extent = {"cpus": f"0-{cpus - 1}", "memory": size - KERNEL}
    readiness = {
        "verdict": {"reaches_scheduler": True, "message": "A hot-add would reach the scheduler."},
        "eviction_percent": more.get("eviction_percent", 0),
        "movable_memory": True,
        "resizable": ["cpu", "memory"],
    } | more.pop("readiness", {})
    state = {"version": 1, "boot": "b", "actual": extent, "accepted": extent, "seen": {}, "daemon": "1"}
    state |= {"overhead": KERNEL, "block_size": BLOCK, "readiness": readiness} | more.pop("state", {})
    ours = {"state": json.dumps(state), "max-cpus": most[0], "max-memory": most[1], **(annotations or {})}
    status, use = (
        node_status(cpus, size, **{k: v for k, v in more.items() if k != "use"}),
        more.get("use", {}),
    )
    if use is not None:
        ours["usage"] = usage(status, **use)
    return {
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, **(labels or {})},
            "annotations": {OURS + key: text for key, text in ours.items() if text is not None},
        },
        "spec": spec or {},
        "status": status
        | {
            "conditions": [{"type": "Ready", "status": str(ready)}, pending],
            "nodeInfo": {"bootID": "b", "systemUUID": f"uuid-{name}", "kubeletVersion": "v1.34.3"},
        },
    }


def container(name="main", cpu=None, memory=None, **more):
    requests = {key: value for key, value in {"cpu": cpu, "memory": memory}.items() if value}
    return {"name": name, "image": "none", "resources": {"requests": requests}, **more}


def pod(name, cpu=None, memory=None, *, on=None, labels=None, namespace="default", since=NOW, **spec):
    """Unschedulable, unless it is `on` a node."""
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"conditions": [] if on else [refused | {"lastTransitionTime": stamp(since)}]}
    status |= spec.pop("status", {})
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}", "labels": labels or {}}
    if owner := spec.pop("owner", None):
        reference = {"apiVersion": "apps/v1", "kind": owner, "name": name, "uid": name, "controller": True}
        metadata["ownerReferences"] = [reference]
    return {
        "metadata": metadata,
        "spec": {"containers": [container("main", cpu, memory)], **({"nodeName": on} if on else {}), **spec},
        "status": status,
    }


def machine(seen, *, hypervisor="rack", host="host", step=BLOCK, cpu_step=1, ceiling=(64, 256 * GIB), **more):
    """The machine behind a ClusterNode. Whatever it has beyond 1 GiB can leave."""
    actual = seen.scaling.node.current_state.actual
    size = VmSize(cpus=len(actual.cpus), memory_bytes=actual.memory + KERNEL)
    facts = {
        "cpus": Range(least=1, most=ceiling[0], steps=((0, cpu_step),)),
        "memory": Range(least=GIB, most=ceiling[1], steps=((0, step),)),
    }
    vm = VirtualMachine(id=seen.name, name=seen.name, size=size, next_start=size, host=host, **facts | more)
    return Machine(hypervisor=hypervisor, vm=vm, limits=limits_of(seen.scaling.node, vm))


def read(reader, objects):
    return [reader(json.dumps(each).encode()) for each in objects]


class World:
    """Passes of the planner. Only the histories that they store, and the timers, carry over."""

    def __init__(self, nodes, pods=(), *, machines=None, free_memory=None, pools=(), **policy):
        self.pools, self.reports = list(pools), []
        self.nodes, self.pods = {each["metadata"]["name"]: deepcopy(each) for each in nodes}, list(pods)
        self.machines, self.free_memory, self.policy = machines or {}, free_memory or {}, Policy(**policy)
        self.returning_memory = {}
        self.claims, self.volumes, self.classes, self.namespaces = [], [], [], []
        self.now, self.running, self._timers = NOW, {}, {}

    def snapshot(self):
        nodes = assign(read(read_cluster_node, self.nodes.values()), read(read_pool, self.pools), self.now)
        managed = [each for each in nodes if each.policy and each.scaling.node]
        return Snapshot(
            now=self.now,
            nodes=nodes,
            pods=read(read_pod, self.pods),
            inventory=Inventory(
                machines={each.name: machine(each, **self.machines.get(each.name, {})) for each in managed},
                free_memory=self.free_memory,
                returning_memory=self.returning_memory,
            ),
            storage=Storage(
                claims=dict(read(read_claim, self.claims)),
                volumes=dict(read(read_volume, self.volumes)),
                classes=dict(read(read_storage_class, self.classes)),
                pods=read(read_pod, self.pods),
            ),
            namespaces=dict(read(read_namespace, self.namespaces)),
        )

    def plan(self, *, after=0):
        """Gives the size in CPUs and GiB of each node that begins a resize."""
        self.now += after
        snapshot = replace(self.snapshot(), running=dict(self.running))
        self.last = plan(snapshot, self.policy, self._timers)
        self.reports = report_pools(read(read_pool, self.pools), snapshot, self.last)
        for made, report in zip(self.pools, self.reports, strict=True):
            made["status"] = json.loads(encode(report.status))
        self._timers = self.last.timers
        for step in self.steps(Store):
            self.annotations(step.node)[f"{OURS}autoscaler"] = encode(step.history)
        for step in self.steps(Resize):
            self.running[step.node] = step.attempt
        return {
            step.node: (step.attempt.to.cpus, step.attempt.to.memory / GIB) for step in self.steps(Resize)
        }

    def annotations(self, name):
        return self.nodes[name]["metadata"]["annotations"]

    def use(self, name, used, **more):
        self.annotations(name)[f"{OURS}usage"] = usage(self.nodes[name]["status"], used, **more)

    def desired(self, name):
        """For the CPUs and for the memory in GiB: the amount, and the demand that has decided it."""
        desired = self.last.sizings[name].desired
        return (desired.cpus.amount, desired.cpus.demand), (
            desired.memory.amount / GIB,
            desired.memory.demand,
        )

    def abandon(self, name, **status):
        """Leave a node's resize as a leader that dies in the middle of it would."""
        attempt = self.running.pop(name)
        before, target = (
            VmSize(cpus=each.cpus, memory_bytes=each.memory) for each in (attempt.start, attempt.to)
        )
        spec = ResizeSpec(holder="" if status else "dead", by=AUTOSCALER, target=target)
        record = ResizeRecord(
            version=2, spec=spec, status=ResizeStatus(renewed=self.now, before=before, **status)
        )
        self.annotations(name)[f"{OURS}resize"] = encode(record)

    def end(self, name, status="resized", reason=None):
        """End a node's resize as the loop would."""
        old, annotations, attempt = self.nodes[name], self.annotations(name), self.running[name]
        if unfinished := status == "unfinished":
            self.abandon(name, shrink="id")
        else:
            del self.running[name]
            annotations.pop(f"{OURS}resize", None)
        usual = {"resized": None, "refused": ResizeReason.REFUSED}.get(status, ResizeReason.HYPERVISOR_FAILED)
        result = Result(
            node=name,
            status="failed" if unfinished else status,
            reason=reason or usual,
            unplug_unfinished=unfinished,
        )
        history = read(read_cluster_node, [old])[0].scaling.history
        history = history.after(
            result, grows=attempt.grows, urgent=attempt.urgent, began=attempt.since, now=self.now
        )
        annotations[f"{OURS}autoscaler"] = encode(history)
        if status == "resized":
            state = json.loads(annotations[f"{OURS}state"])
            new = node(
                name,
                attempt.to.cpus,
                attempt.to.memory,
                readiness=state["readiness"],
                eviction_percent=state["readiness"]["eviction_percent"],
            )
            annotations[f"{OURS}state"], old["status"] = (
                new["metadata"]["annotations"][f"{OURS}state"],
                new["status"],
            )

    def steps(self, kind):
        return [step for step in self.last.steps if isinstance(step, kind)]

    def told(self, name):
        """What the last pass said of a pod or a node."""
        return " ".join(
            step.event.message
            for step in self.steps(Explain)
            if getattr(step.subject, "name", step.subject) == name
        )
