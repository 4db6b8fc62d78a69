"""The units that `hotplug install` writes, run as real processes against the simulated node."""

import os
import socket
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass

from jeepney import HeaderFields, Message, new_error, new_method_return

from hotplug.host.sysroot import Sysroot
from hotplug.host.unitfiles import Service, read_service
from hotplug.sim.systemd import Systemd
from hotplug.sim.world import World

_JOB = ("/org/freedesktop/systemd1/job/1",)
_UNITS = ("hotplug.service", "hotplug-devices.service")


@dataclass(slots=True)
class _Run:
    process: subprocess.Popen[bytes]
    inbox: socket.socket
    started: float
    ready: bool = False

    def state(self) -> str:
        with suppress(BlockingIOError):
            while not self.ready:
                self.ready = b"READY=1" in self.inbox.recv(4096)
        return "failed" if self.process.poll() is not None else "active" if self.ready else "activating"


class Services:
    def __init__(self, world: World, systemd: Systemd) -> None:
        self._sysroot = Sysroot(world.tree.root)
        self._loaded: dict[str, Service | None] = {}
        self._runs: dict[str, _Run] = {}
        self._stop_other = systemd.methods["StopUnit"]
        systemd.methods |= {
            "Reload": self._reload,
            "RestartUnit": self._restart,
            "StopUnit": self._stop,
            "ListUnitsByNames": self._list,
            "Get": self._started,
        }

    def pid(self, unit: str = _UNITS[0]) -> int | None:
        run = self._runs.get(unit)
        return run.process.pid if run and run.process.poll() is None else None

    def close(self) -> None:
        for unit in list(self._runs):
            self._end(unit)

    def _end(self, unit: str) -> None:
        if run := self._runs.pop(unit, None):
            run.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                run.process.wait(5)
            run.process.kill()
            run.process.wait()
            run.inbox.close()

    def _reload(self, call: Message) -> Message:
        self._loaded = {unit: read_service(self._sysroot, unit) for unit in _UNITS}
        return new_method_return(call)

    def _restart(self, call: Message) -> Message:
        unit = call.body[0]
        if (service := self._loaded.get(unit)) is None:
            return new_error(call, "org.freedesktop.systemd1.NoSuchUnit", "s", (f"Unit {unit} not found.",))
        self._end(unit)
        inbox, name = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), uuid.uuid4().hex
        inbox.bind(f"\0{name}")
        inbox.setblocking(False)
        environment = {
            **{key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ},
            "HOTPLUG_METRICS_ADDRESS": "",  # the port is the host's
            **service.environment,
            "NOTIFY_SOCKET": f"@{name}",
            "HOTPLUG_SYSROOT": self._sysroot.root,
        }
        words = [self._located(word) for word in service.command]
        started = time.time()
        with open(self._sysroot.path(f"/.sysroot/{unit}.log"), "ab") as log:
            process = subprocess.Popen(
                words, env=environment, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._runs[unit] = _Run(process, inbox, started)
        return new_method_return(call, "o", _JOB)

    def _located(self, word: str) -> str:
        flag, _, value = word.partition("=")
        inside = value.startswith("/") and self._sysroot.exists(value)
        return f"{flag}={self._sysroot.path(value)}" if inside else word

    def _stop(self, call: Message) -> Message:
        if call.body[0] not in _UNITS:
            return self._stop_other(call)
        self._end(call.body[0])
        return new_method_return(call, "o", _JOB)

    def _list(self, call: Message) -> Message:
        rows = []
        for unit in (name for name in call.body[0] if name in _UNITS):
            state = self._runs[unit].state() if unit in self._runs else "inactive"
            path = f"/org/freedesktop/systemd1/unit/{_UNITS.index(unit)}"
            rows.append((unit, "", "loaded", state, "", "", path, int(state == "activating"), "", "/"))
        return new_method_return(call, "a(ssssssouso)", (rows,))

    def _started(self, call: Message) -> Message:
        run = self._runs.get(_UNITS[int(call.header.fields[HeaderFields.path].rpartition("/")[2])])
        return new_method_return(call, "v", (("t", int(run.started * 1e6) if run else 0),))
