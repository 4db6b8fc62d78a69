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
from dataclasses import dataclass

from hotplug.sim import Description, Device, KubeletSettings, SimNode

RESOURCE = "example.com/serial"
RULES = f"devices: [{{resource: {RESOURCE}, udev: {{SUBSYSTEM: tty, ID_VENDOR_ID: '0403'}}}}]"
COUNTS = (10, 100, 1000, 4000)
TARGET_COUNT, TARGET_SECONDS = 1000, 1.0
NOISE = 1.25


@dataclass(frozen=True)
class Result:
    devices: int
    seconds: list[float]
    baseline: list[float]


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


def measure(count, rounds=10):
    description = Description(kubelet=KubeletSettings(status_period=0), devices=(adapters("tty", count),))
    with SimNode(description) as node:

        def until_listed(expected, began):
            while len(node.plugins.healthy(RESOURCE)) != expected:
                if time.perf_counter() - began > 60:
                    raise TimeoutError(f"the kubelet never had {expected} devices")
                time.sleep(0.001)
            return time.perf_counter() - began

        node.tree.write("etc/hotplug/devices.yaml", RULES)
        command = [sys.executable, "-m", "hotplug", "devices", "run"]
        environment = os.environ | {"HOTPLUG_LOG_LEVEL": "error"}
        with subprocess.Popen([*command, "--sysroot", node.sysroot], env=environment) as plugin:
            try:
                until_listed(count, time.perf_counter())
                seconds, baseline = [], []
                for _ in range(rounds):
                    baseline.append(bare_read(node))
                    began = time.perf_counter()
                    names = node.devices.plug(adapters("extra", 1))
                    seconds.append(until_listed(count + 1, began))
                    began = time.perf_counter()
                    node.devices.unplug(*names)
                    seconds.append(until_listed(count, began))
            finally:
                plugin.terminate()
    return Result(count, seconds, baseline)


def benchmark(counts=COUNTS):
    return [measure(count) for count in counts]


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
    print(f"{'devices':>7}  {'to the kubelet, ms':28}  baseline: a bare read, ms")
    for result in results:
        print(f"{result.devices:7}  {spread(result.seconds):28}  {spread(result.baseline)}")
    missed = missed_targets(results)
    print("\n".join(f"missed: {line}" for line in missed) or "Both targets are met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
