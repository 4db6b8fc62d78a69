"""How long a plug or an unplug takes to reach the kubelet, by the number of devices.

    python -m tests.bench.devices

The plugin is a real process; the devices and the kubelet are simulated. The baseline is the least
that any plugin must do after an event: read each device's two files once.
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import psutil

from hotplug.sim import Description, Device, KubeletSettings, SimNode

RESOURCE = "example.com/serial"
RULES = f"devices: [{{resource: {RESOURCE}, udev: {{SUBSYSTEM: tty, ID_VENDOR_ID: '0403'}}}}]"
COUNTS = (10, 100, 1000, 4000)
TARGET_COUNT, TARGET_SECONDS = 1000, 1.0
NOISE = 1.25


@dataclass(frozen=True)
class Result:
    devices: int
    seconds: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)
    baseline: list[float] = field(default_factory=list)


def adapters(name, count):
    links = (f"serial/by-id/usb-{name}{{n}}",)
    return Device(name, count, "tty", {"ID_VENDOR_ID": "0403"}, links, numa_node=0)


def bare_read(node):
    began = time.perf_counter()
    for number in os.listdir(f"{node.sysroot}/sys/dev/char"):
        for path in (f"sys/dev/char/{number}/uevent", f"run/udev/data/c{number}"):
            with open(f"{node.sysroot}/{path}", "rb") as file:
                file.read()
    return time.perf_counter() - began


def until_listed(node, expected):
    deadline = time.monotonic() + 60
    while len(node.plugins.healthy(RESOURCE)) != expected:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the kubelet never had {expected} devices")
        time.sleep(0.001)


@contextmanager
def serving(count):
    description = Description(kubelet=KubeletSettings(status_period=0), devices=(adapters("tty", count),))
    with SimNode(description) as node:
        node.tree.write("etc/hotplug/devices.yaml", RULES)
        command = [sys.executable, "-m", "hotplug", "devices", "run", "--sysroot", node.sysroot]
        with subprocess.Popen(command, env=os.environ | {"HOTPLUG_LOG_LEVEL": "error"}) as plugin:
            try:
                until_listed(node, count)
                yield node, psutil.Process(plugin.pid)
            finally:
                plugin.terminate()


def one_round(node, plugin, result):
    result.baseline.append(bare_read(node))
    plug, unplug = (lambda: node.devices.plug(adapters("extra", 1))), (lambda: node.devices.unplug("extra0"))
    for change, expected in ((plug, result.devices + 1), (unplug, result.devices)):
        used, began = sum(plugin.cpu_times()[:2]), time.perf_counter()
        change()
        until_listed(node, expected)
        result.seconds.append(time.perf_counter() - began)
        result.cpu.append(sum(plugin.cpu_times()[:2]) - used)


def benchmark(counts=COUNTS, rounds=10):
    """The counts take turns, so that a busy spell on the machine does not pass for growth."""
    results = [Result(count) for count in counts]
    with ExitStack() as stack:
        rigs = [stack.enter_context(serving(count)) for count in counts]
        for _ in range(rounds):
            for rig, result in zip(rigs, results, strict=True):
                one_round(*rig, result)
    return results


def missed_targets(results):
    """Growth is judged between the two largest counts, where the fixed wait hides least."""
    smaller, larger = results[-2:]
    growth = statistics.median(larger.seconds) / statistics.median(smaller.seconds)
    missed = [
        f"{result.devices} devices took up to {max(result.seconds):.2f} s, over {TARGET_SECONDS:g} s"
        for result in results
        if result.devices <= TARGET_COUNT and max(result.seconds) > TARGET_SECONDS
    ]
    if growth > NOISE * larger.devices / smaller.devices:
        missed.append(
            f"{larger.devices / smaller.devices:g} times the devices took {growth:.1f} times as long"
        )
    return missed


def spread(seconds):
    return f"{statistics.median(seconds) * 1000:.1f} ({min(seconds) * 1000:.1f} to {max(seconds) * 1000:.1f})"


def main():
    results = benchmark()
    print(f"{'devices':>7}  {'to the kubelet, ms':28}  {'plugin CPU, ms':24}  baseline: a bare read, ms")
    for result in results:
        seconds, cpu, baseline = map(spread, (result.seconds, result.cpu, result.baseline))
        print(f"{result.devices:7}  {seconds:28}  {cpu:24}  {baseline}")
    missed = missed_targets(results)
    print("\n".join(f"missed: {line}" for line in missed) or "Both targets are met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
