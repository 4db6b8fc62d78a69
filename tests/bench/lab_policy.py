"""What the hold policy costs a real API server, with 200 Nodes whose status is written as kubelets do."""

import contextlib
import json
import statistics
import time
from collections import defaultdict

from tests.bench.product import cpu_seconds
from tests.bench.results import Row, Series, number
from tests.e2e.api import STRATEGIC
from tests.e2e.machine import RUN

NODES, ROUNDS, LARGE_CLUSTER = 200, 4, 5000
IMAGES = 25
LABEL = "hotplug-bench"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
# A kubelet writes every five minutes; or every ten seconds, while the Node differs from what it measured.
PERIODS = {"no policy": 300, "unheld": 300, "held": 10}


def stamp(seconds, fraction=""):
    return time.strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z", time.gmtime(seconds))


class Fleet:
    """Copies of the real Node, each written under its own kubelet's name, on one open connection."""

    def __init__(self, lab, connection):
        self._connection = connection
        self._names = [f"bench-{n}" for n in range(NODES)]
        self._versions = {}
        self._beat = time.time()
        self._status = lab.node()["status"]
        self._status["conditions"] = [
            c for c in self._status["conditions"] if not c["type"].startswith("Hot")
        ]
        self._status["images"] = [
            {
                "names": [f"example.com/app-{n}@sha256:{n:064x}", f"example.com/app-{n}:1.0"],
                "sizeBytes": 10**8,
            }
            for n in range(IMAGES)
        ]
        for name in self._names:
            metadata = {"name": name, "labels": {LABEL: "true"}}
            self._send("POST", LEASES, {"metadata": metadata})
            self._send("POST", "/api/v1/nodes", {"metadata": metadata, "status": self._status})

    def _send(self, method, path, body, *, kubelet=None):
        self._connection.putrequest(method, path)
        data = json.dumps(body).encode()
        headers = [("Content-Type", STRATEGIC if method == "PATCH" else "application/json")]
        if kubelet:
            headers += [("Impersonate-User", f"system:node:{kubelet}"), ("Impersonate-Group", "system:nodes")]
        for header in [*headers, ("Content-Length", len(data))]:
            self._connection.putheader(*header)
        self._connection.endheaders(data)
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status < 300, answer[:500]
        return answer

    def prepare(self, *, held):
        """Sets or clears every hold. Renews the leases too, or the Nodes would be marked as lost."""
        status = self._status
        stale = ",".join(
            f"{s}/{r}={status[s][r]}" for s in ("capacity", "allocatable") for r in ("cpu", "memory")
        )
        hold = {
            "boot-id": status["nodeInfo"]["bootID"],
            "stale": stale,
            "target": "capacity/cpu=8,allocatable/cpu=7800m,capacity/memory=16Gi,allocatable/memory=15Gi",
        }
        annotations = {f"hotplug.internal/{key}": text if held else None for key, text in hold.items()}
        for name in self._names:
            self._send("PATCH", f"{LEASES}/{name}", {"spec": {"renewTime": stamp(time.time(), ".000000")}})
            body = {"metadata": {"annotations": annotations}, "status": self._figures()}
            node = json.loads(self._send("PATCH", f"/api/v1/nodes/{name}/status", body))
            self._versions[name] = node["metadata"]["resourceVersion"]

    def _figures(self):
        return {s: {r: self._status[s][r] for r in ("cpu", "memory")} for s in ("capacity", "allocatable")}

    def report(self, *, held):
        """One write for each Node. Gives the median seconds, and how many of the writes were stored."""
        self._beat += 1
        kinds = [{"type": each["type"]} for each in self._status["conditions"]]
        status = {
            "$setElementOrder/conditions": kinds,
            "conditions": [kind | {"lastHeartbeatTime": stamp(self._beat)} for kind in kinds],
        }
        body = {"status": status | self._figures() if held else status}
        seconds, stored = [], 0
        for name in self._names:
            began = time.monotonic()
            answer = self._send("PATCH", f"/api/v1/nodes/{name}/status", body, kubelet=name)
            seconds.append(time.monotonic() - began)
            node = json.loads(answer)
            assert (node["status"]["capacity"]["cpu"] == "8") == held, "the policy did not do its job"
            stored += node["metadata"]["resourceVersion"] != self._versions[name]
        return statistics.median(seconds), stored


def measure(lab, rounds=ROUNDS):
    server = int((RUN / "apiserver.pid").read_text())
    cpu, latency, stored = defaultdict(list), defaultdict(list), defaultdict(list)
    lab.sh("systemctl stop hotplug")
    with contextlib.ExitStack() as stack:
        for path in ("/api/v1/nodes", LEASES):
            stack.callback(lab.api.delete, f"{path}?labelSelector={LABEL}")
        fleet = Fleet(lab, stack.enter_context(contextlib.closing(lab.api.connect())))
        # A kubelet's first write under a hold is stored, as it takes over the fields in managedFields.
        fleet.prepare(held=True)
        fleet.report(held=True)
        for _ in range(rounds):
            for case in PERIODS:
                (lab.remove_policy if case == "no policy" else lab.apply_policy)()
                fleet.prepare(held=case == "held")
                before = cpu_seconds(server)
                seconds, count = fleet.report(held=case == "held")
                cpu[case].append((cpu_seconds(server) - before) / NODES)
                latency[case].append(seconds)
                stored[case].append(count)
    return [row for case in ("unheld", "held") for row in rows_for(case, cpu, latency, stored)]


def rows_for(case, cpu, latency, stored):
    def pair(label, values, unit, scale=lambda _: 1):
        return (
            Series(name, [value * scale(each) for value in values[each]], unit)
            for name, each in ((f"{label}, {case}", case), ("no policy", "no policy"))
        )

    ours, bare = pair("API server CPU for a status write", cpu, "ms", lambda _: 1000)
    return [
        Row(ours, bare, found=f"{number(ours.median - bare.median)} ms more"),
        Row(*pair("Its latency", latency, "ms", lambda _: 1000)),
        Row(*pair(f"Stored, of {NODES} such writes", stored, "")),
        Row(*pair(f"On paper, {LARGE_CLUSTER:,} Nodes", cpu, "cores", lambda c: LARGE_CLUSTER / PERIODS[c])),
    ]
