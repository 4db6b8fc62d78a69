"""The kubelet's status loop, which puts its start-time figures back on the Node."""

import uuid

from hotplug.sim.api.errors import Json
from hotplug.sim.api.server import ApiServer
from hotplug.sim.description import Description
from hotplug.sim.kernel.machine import Machine
from hotplug.sim.kubelet.rules import Rules, spell
from hotplug.sim.kubelet.workload import amounts

_REPORT_TICKS = 300 * 100  # by the monotonic clock, so a jump of the other changes nothing
_CONDITIONS = {
    "MemoryPressure": ("False", "KubeletHasSufficientMemory"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID"),
    "Ready": ("True", "KubeletReady"),
}


class Reporter:
    """One kubelet process's."""

    def __init__(self, api: ApiServer, description: Description, rules: Rules, machine: Machine) -> None:
        self._api, self._clock, self._rules = api, api.world.clock, rules
        self._agent = f"kubelet/v{api.version}"
        self._reported: float | None = None
        self._labels = {"kubernetes.io/os": "linux", **description.labels}
        runtime = description.runtime
        self._info: Json = {
            "bootID": machine.boot_id,
            "systemUUID": machine.uuid,
            "kubeletVersion": f"v{api.version}",
            "containerRuntimeVersion": f"{runtime.name}://{runtime.version}",
            "operatingSystem": "linux",
            "osImage": "Simulated",
        }
        if rules.machine.swap and description.kubelet.minor >= 33:
            self._info["swap"] = {"capacity": rules.machine.swap}

    def register(self) -> None:
        name = self._api.node_name
        metadata = {"name": name, "uid": str(uuid.uuid4()), "creationTimestamp": self._clock.stamp()}
        node = {
            "kind": "Node",
            "apiVersion": "v1",
            "metadata": metadata | {"labels": {"kubernetes.io/hostname": name, **self._labels}},
            "spec": {},
            "status": self._status({}, runtime_up=True),
        }
        self._api.create_node(node, agent=self._agent)
        self._reported = self._clock.ticks()

    def report(self, node: Json, *, runtime_up: bool) -> None:
        """`node` is the kubelet's copy. What agrees with that is not sent, whatever the Node now says."""
        found = node["status"]
        wanted = self._status(found, runtime_up=runtime_up)
        due = self._reported is None or self._clock.ticks() - self._reported >= _REPORT_TICKS
        patch = _changes(found, wanted)
        if due or _is_news(patch):
            self._api.patch_node(self._api.node_name, {"status": patch}, agent=self._agent, status=True)
            self._reported = self._clock.ticks()

    def _status(self, found: Json, *, runtime_up: bool) -> Json:
        now = self._clock.stamp()
        states = _CONDITIONS | ({} if runtime_up else {"Ready": ("False", "KubeletNotReady")})
        since = {
            (old["type"], old["status"]): old.get("lastTransitionTime") for old in found.get("conditions", ())
        }
        conditions = [
            {"type": kind, "status": state, "reason": reason, "lastHeartbeatTime": now}
            | {"lastTransitionTime": since.get((kind, state)) or now}
            for kind, (state, reason) in states.items()
        ]
        extended = {name: size for name, size in found.get("capacity", {}).items() if "/" in name}
        return {
            "capacity": spell(self._rules.capacity),
            "allocatable": spell(self._rules.allocatable) | extended,
            "conditions": conditions,
            "nodeInfo": self._info,
        }


def without_capacity(status: Json) -> list[str]:
    """The extended resources that the kubelet deletes from allocatable."""
    return [name for name in status["allocatable"] if "/" in name and name not in status["capacity"]]


def _changes(found: Json, wanted: Json) -> Json:
    """A strategic merge patch. Quantities count by value."""
    patch: Json = {"nodeInfo": _changed_fields(found["nodeInfo"], wanted["nodeInfo"])}
    for section in ("capacity", "allocatable"):
        changed = _changed_fields(amounts(found[section]), amounts(wanted[section]))
        patch[section] = {name: wanted[section][name] for name in changed}
    patch["allocatable"] |= dict.fromkeys(without_capacity(found))
    old = {each["type"]: each for each in found.get("conditions", ())}
    patch["conditions"] = [
        {"type": each["type"]} | changed
        for each in wanted["conditions"]
        if (changed := _changed_fields(old.get(each["type"], {}), each))
    ]
    return {name: value for name, value in patch.items() if value}


def _changed_fields(old: Json, new: Json) -> Json:
    return {name: value for name, value in new.items() if old.get(name) != value}


def _is_news(patch: Json) -> bool:
    """Whether it has more than heartbeats."""
    return bool(patch.keys() - {"conditions"}) or any(
        each.keys() - {"type", "lastHeartbeatTime"} for each in patch.get("conditions", ())
    )
