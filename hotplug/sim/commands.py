"""The real `hotplug` commands, run against a simulated node as child processes."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import hotplug
from hotplug.model.errors import HotplugError
from hotplug.sim.node import SimNode

_STOP_SECONDS = 5


class Command:
    def __init__(self, name: str, process: subprocess.Popen[bytes], log: Path) -> None:
        self._name, self.log = name, log
        self.process = process

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check(self) -> None:
        """Raise if it has failed."""
        if code := self.process.poll():
            last = self.output.strip().rpartition("\n")[2]
            raise HotplugError(f"`hotplug {self._name}` ended with status {code}: {last}")


@contextlib.contextmanager
def running(node: SimNode, name: str, *words: str) -> Iterator[Command]:
    """`hotplug NAME WORDS`, by default on the sysroot, deaf to this machine's settings and systemd."""
    foreign = ("HOTPLUG_", "NOTIFY_SOCKET", "WATCHDOG_", "KUBECONFIG")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    # This very package, and never a folder called hotplug in the working directory.
    paths = [os.environ.get("PYTHONPATH"), str(Path(hotplug.__file__).parent.parent)]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    log = node.sysroot / f".sysroot/{name}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hotplug", name, *(words or ("--sysroot", str(node.sysroot)))],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            env=environment,
        )
    try:
        yield Command(name, process, log)
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        process.kill()
        process.wait()
