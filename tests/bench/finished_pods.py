"""The daemon's memory on a node where finished Jobs have piled up."""

from hotplug.sim import SimNode
from tests.bench.product import Daemon, describe
from tests.bench.results import Series, at_most

PODS = 5000
ROUNDS = 3
_ENVIRONMENT = [{"name": f"SETTING_{index}", "value": "x" * 300} for index in range(100)]  # 33 KB a pod


def leave_finished(node, count):
    with node.lock:
        for index in range(count):
            name = f"job-{index}"
            pod = {
                "metadata": {"name": name, "namespace": "jobs", "uid": name},
                "spec": {
                    "nodeName": node.api.node_name,
                    "containers": [{"name": "main", "env": _ENVIRONMENT}],
                },
                "status": {"phase": "Succeeded" if index % 10 else "Failed"},
            }
            node.api.pods.put(f"jobs/{name}", pod)


def peak(programs, count):
    with SimNode(describe()) as node:
        leave_finished(node, count)
        with Daemon(programs, node) as daemon:
            return daemon.memory("VmHWM")


def measure(programs):
    none, many = zip(*((peak(programs, 0), peak(programs, PODS)) for _ in range(ROUNDS)), strict=True)
    series = Series(f"Peak resident memory, 110 pods and {PODS:,} finished ones", list(many), "MiB")
    return [at_most(100, series, Series("no finished pods", list(none), "MiB"))]
