"""systemd's private D-Bus socket, as far as the limits of kubepods and of containers go."""

import socket
from collections.abc import Callable, Iterable
from typing import Any

from jeepney import HeaderFields, Message, Parser, new_error, new_method_return

from hotplug.model.idset import IdSet
from hotplug.sim.containers import SimContainer
from hotplug.sim.kernel.cgroups import Cgroups
from hotplug.sim.listener import Listener
from hotplug.sim.switches import Switches
from hotplug.sim.world import World, Write

_PROPERTIES = {
    "MemoryMax": ("t", "memory.max"),
    "MemoryHigh": ("t", "memory.high"),
    "MemorySwapMax": ("t", "memory.swap.max"),
    "CPUWeight": ("t", "cpu.weight"),
    "AllowedCPUs": ("ay", "cpuset.cpus"),
}
_INFINITY = (1 << 64) - 1


class Systemd:
    def __init__(
        self, world: World, cgroups: Cgroups, containers: Callable[[], Iterable[SimContainer]]
    ) -> None:
        self._world, self._cgroups, self._containers = world, cgroups, containers
        self._unit = cgroups.kubepods.rpartition("/")[2] if cgroups.systemd else None
        self._switches = Switches()
        self._listener = Listener(world, world.tree.locate("run/systemd/private"), self._serve)
        self.calls: list[tuple[str, tuple[Any, ...]]] = []
        self.methods: dict[str, Callable[[Message], Message]] = {"SetUnitProperties": self._set_properties}
        self._applied: dict[str, object] = {}
        world.tree.add("run/systemd/system", {})

    def start(self) -> None:
        self._listener.start()

    def stop(self) -> None:
        self._listener.stop()

    def fail(self, times: int | None = None) -> None:
        self._switches.add("fail", times)

    def hang(self, times: int | None = None) -> None:
        self._switches.add("hang", times)

    def heal(self) -> None:
        self._switches.clear()
        self.start()

    def close(self) -> None:
        self.stop()
        self._switches.clear()

    def apply(self, files: Iterable[tuple[str, object]]) -> None:
        with self._world.lock:
            for name, value in files:
                self._applied[name] = value
                self._cgroups.set(name, value)

    def daemon_reload(self) -> None:
        """Reapply the units, which loses whatever was written only to their files."""
        if self._unit:
            with self._world.lock:
                self.apply(tuple(self._applied.items()))
                for container in self._containers():
                    container.reapply_unit()

    def _serve(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            while (line := stream.readline(1000).strip(b"\0\r\n")) != b"BEGIN":
                if not line:
                    return
                accepted = line.startswith(b"AUTH EXTERNAL")
                connection.sendall(b"OK " + b"5" * 32 + b"\r\n" if accepted else b"ERROR\r\n")
            parser = Parser()
            while data := stream.read1(4096):
                for call in parser.feed(data):
                    connection.sendall(self._answer(call).serialise(serial=call.header.serial))

    def _answer(self, call: Message) -> Message:
        method = call.header.fields.get(HeaderFields.member, "")
        self.calls.append((method, call.body))
        if switch := self._switches.take(method):
            if switch.effect == "hang":
                switch.healed.wait()
            return _error(call, "DBus.Error.Failed", "Transaction failed (simulated).")
        if method not in self.methods:
            return _error(call, "DBus.Error.UnknownMethod", f"Unknown method {method}.")
        return self.methods[method](call)

    def _set_properties(self, call: Message) -> Message:
        if call.header.fields.get(HeaderFields.signature) != "sba(sv)":
            return _error(call, "DBus.Error.InvalidArgs", "Invalid arguments, expecting 'sba(sv)'.")
        unit, _, properties = call.body
        scope = next((each for each in self._containers() if each.scope.endswith(f"/{unit}")), None)
        if unit != self._unit and scope is None:
            return _error(call, "systemd1.NoSuchUnit", f"Unit {unit} not found.")
        files: dict[str, object] = {}
        for name, (signature, value) in properties:
            if name not in _PROPERTIES or signature != _PROPERTIES[name][0]:
                return _error(call, "DBus.Error.PropertyReadOnly", f"Cannot set property {name}.")
            if (value == 0 and name != "MemorySwapMax") or (name == "CPUWeight" and value > 10_000):
                return _error(call, "DBus.Error.InvalidArgs", f"Value specified in {name} is out of range.")
            if name == "AllowedCPUs":
                value = IdSet(int.from_bytes(value, "little"))
            files[_PROPERTIES[name][1]] = "max" if value == _INFINITY else value
        if scope:
            with self._world.lock:
                scope.set_unit({name: str(value) for name, value in files.items()})
        else:
            self.apply(files.items())
        self._world.announce(Write("systemd", unit, files))
        return new_method_return(call)


def _error(call: Message, name: str, text: str) -> Message:
    return new_error(call, f"org.freedesktop.{name}", "s", (text,))
