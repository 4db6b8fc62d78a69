"""The hold policy: what its CEL does, in Python, and its two objects."""

import json
import re
from datetime import datetime, timedelta

from hotplug.sim.api.errors import Json
from hotplug.sim.api.objects import Objects
from hotplug.sim.description import Policy

GROUP = "admissionregistration.k8s.io"
NAME = "hotplug-hold"
POLICIES, BINDINGS = "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"
KINDS = {POLICIES: "MutatingAdmissionPolicy", BINDINGS: "MutatingAdmissionPolicyBinding"}
_PREFIX = "hotplug.internal/"
MARKER = f"{_PREFIX}marker-"
_SOUND = re.compile(
    r"(capacity|allocatable)/(cpu=[0-9]{1,9}m|[^/=]+=[0-9]{1,9}[kM]?|"
    r"(memory|ephemeral-storage|hugepages-[0-9A-Za-z]+)=[0-9]+([kMGTP]|[KMGTP]i)?)"
)


class HoldPolicy(Objects):
    def __init__(self, minor: int, state: Policy) -> None:
        super().__init__()
        self._minor = minor
        self.set(state)

    def set(self, state: Policy) -> None:
        """`older` takes no notice of markers. `unserved` is a cluster with the feature gate off."""
        self.version = ""
        if state != "unserved" and self._minor >= 32:
            self.version = "v1alpha1" if self._minor < 34 else "v1beta1" if self._minor < 36 else "v1"
        self.clear()
        if self.version and state != "absent":
            held = ["stale", "target", "swap", *(["marker-"] if state == "current" else [])]
            specs = {
                POLICIES: {"simulated": [_PREFIX + name for name in held]},
                BINDINGS: {"policyName": NAME},
            }
            for plural, spec in specs.items():
                head = {"apiVersion": f"{GROUP}/{self.version}", "kind": KINDS[plural]}
                self.apply(plural, NAME, head | {"metadata": {"name": NAME}, "spec": spec})

    @property
    def state(self) -> Policy:
        if not self.version:
            return "unserved"
        if not (self.exists(POLICIES, NAME) and self.exists(BINDINGS, NAME)):
            return "absent"
        return "current" if MARKER in json.dumps(self.get(POLICIES, NAME)) else "older"

    def mutate(self, old: Json, new: Json) -> None:
        """Admit an update of nodes/status, changing `new` in place."""
        state = self.state
        if state not in ("current", "older") or not _matches(new, heed_markers=state == "current"):
            return
        annotations, status = new["metadata"]["annotations"], new["status"]
        for entry in annotations[f"{_PREFIX}target"].split(","):
            section, _, rest = entry.partition("/")
            resource, _, quantity = rest.partition("=")
            status.setdefault(section, {})[resource] = quantity
        swap = re.fullmatch(r"([0-9]{1,15}),([0-9]{1,15})", annotations.get(f"{_PREFIX}swap", ""))
        info = status["nodeInfo"]
        if swap and info.get("swap", {}).get("capacity", 0) == int(swap[1]):
            info.pop("swap", None)
            if int(swap[2]):
                info["swap"] = {"capacity": int(swap[2])}
        _keep_heartbeats(old["status"].get("conditions", ()), status.get("conditions", ()))


def _matches(node: Json, *, heed_markers: bool) -> bool:
    try:
        annotations, status = node["metadata"]["annotations"], node["status"]
        targets = annotations[f"{_PREFIX}target"].split(",")
        # While a marker stands, the kubelet may be patching from an old copy, and send only some figures.
        marked = heed_markers and any(name.startswith(MARKER) for name in status["allocatable"])

        def holds(entry: str) -> bool:
            section, name = entry.split("/")[0], entry.split("/")[1].split("=")[0]
            found = status[section][name]
            return bool(found == entry.split("=")[1] or (marked and f"{section}/{name}={found}" in targets))

        return (
            annotations[f"{_PREFIX}boot-id"] == status["nodeInfo"]["bootID"]
            and all(holds(entry) for entry in annotations[f"{_PREFIX}stale"].split(","))
            and all(_SOUND.fullmatch(entry) for entry in targets)
        )
    except (LookupError, TypeError):  # failurePolicy: Ignore
        return False


def _keep_heartbeats(before: list[Json], after: list[Json]) -> None:
    beats = {(old["type"], old.get("status")): old.get("lastHeartbeatTime") for old in before}
    for new in after:
        was, now = beats.get((new["type"], new.get("status"))), new.get("lastHeartbeatTime")
        if was and now and datetime.fromisoformat(now) - datetime.fromisoformat(was) < timedelta(minutes=5):
            new["lastHeartbeatTime"] = was
