"""What `hotplug resize` adds to the time that the hypervisor and the daemon take anyway."""

import json
import subprocess
import time

from hotplug.sim import control
from tests.bench.product import capacity, clean_environment, describe, running, seconds_until
from tests.bench.results import Row, Series, number

ROUNDS = 7
MOST_MS = 2000
REQUEST, STATE = "hotplug.internal/request", "hotplug.internal/state"
_PACE = 8  # seconds between rounds' halves, so that damping does not slow the baseline


def measure(programs):
    seconds = {name: [] for name in ("grow", "grow by hand", "shrink", "shrink by hand")}
    with running(programs, describe(status_period=0)) as (node, daemon):
        listener = control.serve(node, lambda: None)

        def resize(*sizes):
            where = ("--kubeconfig", node.admin_kubeconfig, "--hypervisors", node.hypervisors_file)
            command = [programs / "hotplug", "resize", "sim", *sizes, *where]
            subprocess.run(command, env=clean_environment(), stdout=subprocess.DEVNULL, check=True)

        steps = {
            "grow": lambda: resize("--cpus", "10", "--memory", "18Gi"),
            "shrink": lambda: resize("--cpus", "8", "--memory", "16Gi"),
            "grow by hand": lambda: grow(node),
            "shrink by hand": lambda: shrink(node),
        }
        for _ in range(ROUNDS):
            for name, step in steps.items():
                began = time.monotonic()
                step()
                seconds[name].append(time.monotonic() - began)
                assert capacity(node, "cpu") == ("10" if "grow" in name else "8")
                daemon.settle()
                time.sleep(_PACE)
        listener.stop()
    return [row(verb, seconds[verb], seconds[f"{verb} by hand"]) for verb in ("grow", "shrink")]


def row(verb, ours, bare):
    measured = Series.of_seconds(f"`hotplug resize`, to {verb} by 2 CPUs and 2 GiB", ours)
    baseline = Series.of_seconds("the hypervisor and the daemon alone", bare)
    more = max(measured.values) - baseline.median
    return Row(
        measured, baseline, f"at most {MOST_MS:,} ms more", f"worst {number(more)} ms more", more <= MOST_MS
    )


def grow(node):
    before = capacity(node, "memory")

    def offered():
        raised = capacity(node, "cpu") == "10" and capacity(node, "memory") != before
        return raised and not node.api.node["spec"].get("unschedulable")

    seconds_until(offered, lambda: (node.machine.plug_cpus(2), node.machine.plug_memory("2Gi")))


def shrink(node):
    ask(node, "prepare-shrink", cpus=8, memory=16 << 30)
    node.machine.unplug_cpus(2)
    node.machine.unplug_memory("2Gi")
    ask(node, "finish-shrink")
    node.api.annotate(REQUEST, None)


def ask(node, verb, **fields):
    header = {
        "version": 1,
        "id": str(time.time()),
        "boot": node.machine.boot_id,
        "deadline": time.time() + 60,
    }

    def answered():
        response = json.loads(node.api.annotations[STATE]).get("response", {})
        assert not response.get("error"), response
        return (response.get("id"), response.get("phase")) == (header["id"], "done")

    seconds_until(answered, lambda: node.api.annotate(REQUEST, json.dumps(header | fields | {"verb": verb})))
