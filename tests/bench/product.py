"""hotplug as a node has it: installed from a wheel with nothing else, and run as a process of its own."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hotplug.sim import Description, KubeletSettings, Pod, SimNode
from tests.bench.results import ROOT

_SECONDS_TO_CONVERGE = 180


def install(folder):
    """Gives the `bin` directory of a new environment."""
    uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if uv is None:
        sys.exit("error: uv is not installed. It is among the development tools: pip install uv")
    environment = folder / "venv"
    subprocess.run([uv, "build", "-q", "--wheel", "-o", folder, ROOT], check=True)
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, environment], check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", environment, wheel], check=True)
    return environment / "bin"


def clean_environment():
    return {name: text for name, text in os.environ.items() if not name.startswith(("HOTPLUG_", "PYTHON"))}


def cpu_seconds(pid):
    """All threads, to the nanosecond: /proc counts in ticks of 10 ms, which is ten idle seconds."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


def mebibytes(status, field):
    return int(re.search(rf"^{field}:\s*([0-9]+) kB", status, re.MULTILINE)[1]) / 1024


def describe(*, status_period=10, **machine):
    """110 pods, all Burstable, so that a change of memory moves the swap limit of each."""
    return Description(
        kubelet=KubeletSettings(max_pods=120, status_period=status_period),
        pods=(Pod("app", {"memory": "128Mi"}, {"memory": "1Gi"}, replicas=110),),
        **{"cpus": 8, "memory": "16Gi", "swap": "16Gi"} | machine,
    )


class Daemon:
    """`hotplug run` with its default settings, and the environment that its unit gives it."""

    def __init__(self, programs, node, **settings):
        self._node, self._settings = node, settings
        self._command = [programs / "hotplug", "run", "--sysroot", node.sysroot]

    def __enter__(self):
        unit = (ROOT / "manifests/hotplug.service").read_text()
        environment = clean_environment() | dict(re.findall(r"^Environment=(\w+)=(.*)$", unit, re.MULTILINE))
        environment["HOTPLUG_METRICS_ADDRESS"] = "127.0.0.1:0"  # several run at once
        environment |= {f"HOTPLUG_{name.upper()}": value for name, value in self._settings.items()}
        # A fence lifts only on a status write, so a kubelet with no timer must answer each marker.
        self._node.kubelet.prompt = not self._node.description.kubelet.status_period
        self._log = tempfile.TemporaryFile()
        self.process = subprocess.Popen(self._command, env=environment, stderr=self._log)
        try:
            self._node.wait_for(self._has_started, _SECONDS_TO_CONVERGE)
            self.settle()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, kind, *_):
        self.process.kill()
        self.process.wait()
        with self._log:
            if kind and issubclass(kind, Exception):
                self._log.seek(0)
                print(self._log.read()[-3000:].decode(errors="replace"), file=sys.stderr)

    def _has_started(self):
        assert self.process.poll() is None, "the daemon has exited"
        return self._node.api.condition("HotPlugPending") and self._node.runtime.calls["ListContainers"]

    def cpu_seconds(self):
        return cpu_seconds(self.process.pid)

    def memory(self, field="VmRSS"):
        return mebibytes(Path(f"/proc/{self.process.pid}/status").read_text(), field)

    def settle(self):
        """Waits until the daemon has nothing left to do, and checks that what it did is right."""
        at_rest = 0.06 if "check_interval" in self._settings else 0.003  # each idle check costs CPU too
        for _ in range(_SECONDS_TO_CONVERGE * 4):
            before = self.cpu_seconds()
            time.sleep(0.25)
            if self.cpu_seconds() - before < at_rest and not self._node.differences():
                return
        raise TimeoutError(f"the daemon never came to rest: {self._node.differences()[:5]}")

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


def watch_use(node):
    """As on a node that is autoscaled, which costs the daemon the most."""
    node.api.annotate("hotplug.internal/max-memory", "1Ti")
    node.wait_for(lambda: "hotplug.internal/usage" in node.api.annotations, 30)


@contextlib.contextmanager
def running(programs, description, **settings):
    with SimNode(description) as node, Daemon(programs, node, **settings) as daemon:
        yield node, daemon


def seconds_until(done, action, timeout=30):
    began = time.monotonic()
    action()
    while not done():
        if time.monotonic() - began > timeout:
            raise TimeoutError(f"no effect in {timeout} s")
        time.sleep(0.002)
    return time.monotonic() - began


def capacity(node, resource):
    return node.api.node["status"]["capacity"][resource]
