"""One pod's state, and the object that the API server shows for it."""

import secrets
import uuid
from collections import Counter
from datetime import UTC, datetime

from hotplug.model.quantity import parse_whole
from hotplug.sim.api.errors import Json
from hotplug.sim.containers import SimContainer
from hotplug.sim.kubelet.rules import spell
from hotplug.sim.kubelet.workload import Member, Workload

_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


class SimPod:
    def __init__(self, workload: Workload, name: str, created: str) -> None:
        self.workload, self.name, self.created = workload, name, created
        self.key = f"{workload.spec.namespace}/{name}"
        self.uid = str(uuid.uuid4())
        self.runtime_uid = secrets.token_hex(16) if workload.spec.static else self.uid
        """A static pod runs under a hash, which is not its mirror's UID."""
        self.sandbox_id = ""
        self.cgroup = ""
        self.node_name = ""
        self.phase = "Pending"
        self.ready = workload.spec.ready
        self.annotations = dict(workload.spec.annotations)
        self.terminating = False
        self.reason = self.message = ""
        self.containers: dict[str, SimContainer] = {}
        self.restarts: Counter[str] = Counter()
        self.memory_use = parse_whole(workload.spec.memory_use)
        self.inactive_file = self.active_file = 0

    def render(self, runtime_name: str) -> Json:
        members = self.workload.members
        groups = {
            "containers": [member for member in members if member.kind == "regular"],
            "initContainers": [member for member in members if member.kind != "regular"],
        }
        ready = "True" if self.phase == "Running" and self.ready else "False"
        status = {"phase": self.phase, "qosClass": self.workload.qos}
        status |= _present({"reason": self.reason, "message": self.message})
        details: Json = {"conditions": [{"type": "Ready", "status": ready}]}
        if not self.node_name:
            details["conditions"] = [_UNSCHEDULABLE | {"lastTransitionTime": self.created}]
        if self.containers:
            details["startTime"] = self.created
            for group, listed in groups.items():
                statuses = [self._status(member, runtime_name) for member in listed]
                details |= _present({f"{group[:-1]}Statuses": statuses})
        spec = {group: [_container(member) for member in listed] for group, listed in groups.items()}
        return {
            "kind": "Pod",
            "apiVersion": "v1",
            "metadata": self._metadata(),
            "spec": _present(spec | self._spec()) | {"priority": self.workload.priority},
            "status": status | details,
        }

    def _metadata(self) -> Json:
        spec = self.workload.spec
        annotations = dict(self.annotations)
        if spec.static:
            marks = {"mirror": self.runtime_uid, "hash": self.runtime_uid, "source": "file"}
            annotations |= {f"kubernetes.io/config.{name}": value for name, value in marks.items()}
        owner = "Node" if spec.static else spec.owner
        owners = [{"kind": owner, "name": spec.name, "controller": True}] if owner else []
        metadata: Json = {"name": self.name, "namespace": spec.namespace, "uid": self.uid}
        metadata["creationTimestamp"] = self.created
        if self.terminating:
            metadata["deletionTimestamp"] = self.created
        metadata["labels"] = {"app": spec.name}
        return metadata | _present({"annotations": annotations, "ownerReferences": owners})

    def _spec(self) -> Json:
        return {
            "nodeName": self.node_name,
            "nodeSelector": self.workload.spec.node_selector,
            "restartPolicy": "Always",
            "priorityClassName": self.workload.spec.priority_class,
            "runtimeClassName": self.workload.spec.runtime_handler,
            "volumes": [{"name": "scratch", "emptyDir": {}}] if self.workload.spec.empty_dir else [],
            "resources": _resources(self.workload.pod_requests, self.workload.pod_limits),
        }

    def _status(self, member: Member, runtime_name: str) -> Json:
        status: Json = {"name": member.name, "restartCount": self.restarts[member.name]}
        status |= _present({"allocatedResources": spell(member.requests)})
        container = self.containers.get(member.name)
        if container is None:
            return status | {"ready": False, "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}
        started = datetime.fromtimestamp(container.started_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        status |= {"containerID": f"{runtime_name}://{container.id}", "ready": self.ready, "started": True}
        return status | {"state": {"running": {"startedAt": started}}}


def _container(member: Member) -> Json:
    container = {
        "name": member.name,
        "image": "simulated",
        "resources": _resources(member.requests, member.limits),
    }
    env = [{"name": name, "value": value} for name, value in member.env.items()]
    return container | _present({"restartPolicy": "Always" if member.kind == "sidecar" else "", "env": env})


def _resources(requests: Counter[str], limits: Counter[str]) -> Json:
    return _present({"requests": spell(requests), "limits": spell(limits)})


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
