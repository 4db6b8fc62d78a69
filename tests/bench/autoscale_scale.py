"""The autoscaler's view of a large cluster, and a decision in it. A stand-in API server only lists."""

import json
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.bench.results import ROOT, Row, Series, at_most, times_at_most
from tests.unit.cluster_objects import GIB, HOSTNAME, REQUIRED, ZONE, container, node, pod
from tests.unit.pool_cases import pool

PODS_PER_NODE, DAEMONS, REPLICAS, ROUNDS = 30, 3, 20, 5
ZONES, POOLS, RESIZE_POOLS = 3, 5, 50
# What a real pod carries and the autoscaler must skip, mostly managedFields.
BALLAST = [{"manager": "kubelet", "fieldsV1": {f"f:field{n}": {} for n in range(150)}}]


class Cluster:
    """Full nodes, and some waiting pods. `alike` of those are replicas of each other.

    With `room`, the nodes are in ResizePools whose limits leave so many CPUs for each, and have no range.
    """

    def __init__(self, nodes, waiting, alike, room=None):
        self.room = room
        self.nodes, self.alike, self.waiting = nodes, alike, waiting
        self.bound = nodes * PODS_PER_NODE - self.waiting
        self.kinds = {
            "nodes": (nodes, self.node),
            "pods": (self.bound + self.waiting, self.pod),
            "namespaces": (nodes // 10, lambda n: {"metadata": {"name": f"team-{n}"}}),
            "persistentvolumeclaims": (nodes * 3, self.claim),
            "persistentvolumes": (nodes * 3, self.volume),
            "storageclasses": (0, None),
            "resizepools": (0 if room is None else RESIZE_POOLS, self.resize_pool),
        }

    def resize_pool(self, n):
        day = {"cron": "0 7 * * 1-5", "duration": "11h", "timeZone": "Europe/Berlin", "spare": {"cpus": 2}}
        return pool(
            f"group-{n}",
            selector={"matchLabels": {"group": f"group-{n}"}},
            cpus={"min": 8, "max": 32},
            memory={"min": "32Gi", "max": "128Gi"},
            limits={"cpus": self.nodes // RESIZE_POOLS * (8 + self.room)},
            spare={"cpus": 1, "memory": "2Gi"},
            schedules=[day],
        )

    def node(self, n):
        labels = {ZONE: f"zone-{n % ZONES}", "pool": f"pool-{n % POOLS}"}
        labels |= {f"example.com/label-{k}": "value" for k in range(8)}
        labels["group"] = f"group-{n % RESIZE_POOLS}"
        most = ("32", "128Gi") if self.room is None else (None, None)
        return node(f"node-{n}", 8, "32Gi", most=most, labels=labels, eviction_percent=5)

    def claim(self, n):
        return {"metadata": {"name": f"data-{n}", "namespace": "team-0"}, "spec": {"volumeName": f"pv-{n}"}}

    def volume(self, n):
        return {"metadata": {"name": f"pv-{n}", "labels": {ZONE: f"zone-{n % ZONES}"}}}

    def pod(self, n):
        waits, on = n >= self.bound, f"node-{n % self.nodes}"
        workload = self.bound + (n - self.bound) // self.alike if waits else n // REPLICAS
        chance, spec = random.Random(workload), {}
        cpu, memory = chance.randrange(200, 300), chance.randrange(800, 1300)
        if waits:
            cpu, memory = cpu * chance.choice((4, 8, 16)), memory * chance.choice((4, 8))
        elif n < DAEMONS * self.nodes:
            workload, cpu, memory = n // self.nodes, 100, 200
            pinned = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
            spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [pinned]}}}
        labels = {"app": f"app-{workload}", "pod-template-hash": f"{workload:010x}"}
        own, namespace = (
            {"labelSelector": {"matchLabels": {"app": labels["app"]}}},
            workload % (self.nodes // 10),
        )
        match None if spec else chance.randrange(10):
            case 0:
                spec["affinity"] = {"podAntiAffinity": {REQUIRED: [own | {"topologyKey": HOSTNAME}]}}
            case 1:
                spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
                spec["topologySpreadConstraints"] = [own | spread]
            case 2:
                labels["statefulset.kubernetes.io/pod-name"], namespace = f"pod-{n}", 0
                spec["volumes"] = [
                    {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{n % self.nodes}"}}
                ]
            case 3 | 4 | 5:
                spec["nodeSelector"] = {"pool": f"pool-{workload % POOLS}"}
            case 6 if waits:
                cpu = 64_000  # no node can grow so far
        spec["containers"] = [container("main", f"{cpu}m", f"{memory}Mi"), container("proxy", "10m", "32Mi")]
        name = f"{labels['app']}-{labels['pod-template-hash']}-{n:05x}"
        made = pod(name, on=None if waits else on, labels=labels, namespace=f"team-{namespace}", **spec)
        made["metadata"] |= {"uid": f"{n:036x}", "managedFields": BALLAST}
        return made


def serve(cluster):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query, (count, make) = dict(parse_qsl(url.query)), cluster.kinds[url.path.rpartition("/")[2]]
            start = int(query.get("continue", 0))
            end = min(count, start + int(query["limit"]))
            metadata = {"resourceVersion": "1", "continue": str(end) if end < count else ""}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"metadata": metadata, "items": list(map(make, range(start, end)))}).encode()
            )

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def run(nodes, waiting, alike=10, room=None):
    """In a process of its own, which holds only what the autoscaler does."""
    with serve(Cluster(nodes, waiting, alike, room)) as server, tempfile.TemporaryDirectory() as folder:
        document = {
            "current-context": "only",
            "clusters": [{"name": "only", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "only", "context": {"cluster": "only"}}],
        }
        (kubeconfig := Path(folder, "kubeconfig")).write_text(json.dumps(document))
        command = [sys.executable, "-m", __spec__.name, kubeconfig]
        found = json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
        server.shutdown()
    assert (found["pods"], found["waiting"]) == (nodes * PODS_PER_NODE, waiting), found
    assert found["pooled"] == (0 if room is None else nodes), found
    if room == 0:
        assert (found["at_limit"], found["helped"] < waiting / 2) == (RESIZE_POOLS, True), found
        return found
    assert found["helped"] > found["waiting"] / 2, found
    assert found["resizes"] > found["waiting"] / 10, found
    return found


def decide(kubeconfig):
    import hotplug.cli.autoscale  # noqa: F401 - for the memory that it takes
    from hotplug.cluster.api import Api
    from hotplug.cluster.clock import ClusterClock
    from hotplug.model.vm import Listing, MachineRef, Range, VirtualMachine, VmSize
    from hotplug.planning.autoscaling.plan import plan
    from hotplug.planning.autoscaling.snapshot import Policy, Resize
    from hotplug.planning.pools.membership import assign
    from hotplug.planning.pools.status import report_pools
    from hotplug.resize.autoscale.inventory import InventoryReader
    from hotplug.resize.autoscale.view import ClusterView
    from hotplug.resize.hypervisors import Hypervisor

    class Driver:
        def list_machines(self):
            known = (each.identity for each in nodes)
            return Listing(
                machines=tuple(MachineRef(id=n.node, name=n.node, uuid=n.system_uuid) for n in known)
            )

        def close(self):
            pass

        def read(self, machine):
            size, host = VmSize(cpus=8, memory_bytes=32 * GIB), machine.name[:-1]
            ranges = {"cpus": Range(least=8, most=64), "memory": Range(least=32 * GIB, most=256 * GIB)}
            facts = {"size": size, "next_start": size, "host": host, "host_free_memory": 200 * GIB}
            return VirtualMachine(id=machine.id, name=machine.name, **ranges, **facts)

    view, began = ClusterView(Api(kubeconfig, timeout=60)), time.process_time()
    view.refresh()
    listing = time.process_time() - began
    view.refresh()  # after a broken watch, both copies are held at once
    hypervisors, clock = [Hypervisor(name="all", connect=Driver)], ClusterClock(lambda: None)
    reader = InventoryReader(hypervisors, clock, duplicate_uuid_wait=0, changed=lambda: None)
    nodes = assign(view.nodes.items(), view.pools.items(), time.time())
    while len(reader.read(nodes).machines) < len(nodes):
        time.sleep(0.2)
    timings = {}
    for name, limit in {
        "usual": {},
        "lifted": {"max_concurrent": len(nodes), "max_per_hour": len(nodes)},
    }.items():
        timers, clock, cpu = {}, [], []
        for _ in range(ROUNDS):
            began = time.monotonic(), time.process_time()
            nodes = assign(view.nodes.items(), view.pools.items(), time.time())
            snapshot = view.snapshot(time.time(), nodes, reader.read(nodes))
            decided = plan(snapshot, Policy(**limit), timers)
            timers, reports = decided.timers, report_pools(view.pools.items(), snapshot, decided)
            clock.append(time.monotonic() - began[0])
            cpu.append(time.process_time() - began[1])
        timings[name] = {"clock": clock, "cpu": cpu}
    return {
        "pods": len(snapshot.pods),
        "waiting": decided.helped + decided.unhelped,
        "helped": decided.helped,
        "pooled": sum(each.status.resizable_nodes for each in reports),
        "at_limit": sum(c.reason == "CPULimit" for each in reports for c in each.status.conditions),
        "resizes": sum(isinstance(step, Resize) for step in decided.steps),
        **timings,
        "listing": listing,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def measure():
    small, wide, large, unlike = run(500, 100), run(5000, 100), run(5000, 1000), run(5000, 1000, alike=1)

    def cpu(label, found, limits):
        return Series(label, found[limits]["cpu"], "s")

    label = "A decision for 5,000 Nodes and 150,000 pods, 1,000 of them Pending"
    lifted = cpu("The same with no limit on resizes, in CPU time", large, "lifted")
    pooled, full = run(5000, 1000, room=8), run(5000, 1000, room=0)
    return [
        at_most(2, Series(label, large["usual"]["clock"], "s")),
        times_at_most(
            15,
            cpu("The same with 100 Pending", wide, "usual"),
            cpu("500 Nodes, as many Pending", small, "usual"),
        ),
        at_most(2, lifted, cpu("a tenth of each", small, "lifted")),
        at_most(2, cpu("With the usual limits and no two Pending pods alike, in CPU time", unlike, "usual")),
        at_most(2, Series("In 50 pools with spare room and a schedule", pooled["usual"]["clock"], "s")),
        at_most(2, Series("In 50 pools that are all at their limits", full["usual"]["clock"], "s")),
        at_most(
            500,
            Series("Its peak resident memory", [large["peak"]], "MiB"),
            Series("a tenth of each", [small["peak"]], "MiB"),
        ),
        Row(
            Series("CPU time to list that cluster", [large["listing"]], "s"),
            Series("a tenth of each", [small["listing"]], "s"),
        ),
    ]


if __name__ == "__main__":
    print(json.dumps(decide(sys.argv[1])))
