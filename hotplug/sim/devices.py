"""Generated devices: sysfs, udev's database and /dev, as the kernel and udevd leave them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from hotplug.model.errors import InputError
from hotplug.sim.description import Device
from hotplug.sim.kernel.uevents import Uevents
from hotplug.sim.world import World


@dataclass(frozen=True, slots=True)
class _Plugged:
    subsystem: str
    devpath: str
    paths: tuple[str, ...]


class Devices:
    """A file in /dev holds its device number, such as `char/240:0`, since mknod would need root."""

    def __init__(self, world: World, uevents: Uevents) -> None:
        self._world, self._tree, self._uevents = world, world.tree, uevents
        self._plugged: dict[str, _Plugged] = {}
        self._minors = count()

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._plugged))

    def plug(self, spec: Device) -> list[str]:
        """Gives the names under /dev."""
        with self._world.lock:
            names = list(spec.names)
            if taken := next((name for name in names if name in self._plugged), None):
                raise InputError(f"there is a device {taken} already. Choose another name.")
            links = [link.replace("{n}", str(n)) for link in spec.links for n in range(len(names))]
            self._check_room({*names, *links})
            self._tree.write("run/udev/control", "")
            for index, name in enumerate(names):
                self._plugged[name] = self._create(spec, name, str(index))
            self._announce("add", [self._plugged[name] for name in names])
            return names

    def unplug(self, *names: str) -> None:
        with self._world.lock:
            if missing := next((name for name in names if name not in self._plugged), None):
                raise InputError(f"there is no device {missing}.")
            gone = [self._plugged.pop(name) for name in dict.fromkeys(names)]
            for device in gone:
                for path in device.paths:
                    self._tree.remove(path)
            self._announce("remove", gone)

    def _check_room(self, paths: set[str]) -> None:
        for path in paths:
            folders = [path[:end] for end, letter in enumerate(path) if letter == "/"]
            is_folder = os.path.isdir(self._tree.locate(f"dev/{path}"))
            if is_folder or any(
                each in paths or os.path.isfile(self._tree.locate(f"dev/{each}")) for each in folders
            ):
                raise InputError(f"/dev/{path}: a device and a folder cannot share a name. Choose another.")

    def _create(self, spec: Device, name: str, index: str) -> _Plugged:
        kind, minor = "block" if spec.subsystem == "block" else "char", next(self._minors)
        bridge = f"/devices/pci0000:{0 if spec.numa_node is None else spec.numa_node + 1:02x}"
        devpath = f"{bridge}/{spec.subsystem}/{name.replace('/', '!')}"
        entry, record = f"sys/dev/{kind}/240:{minor}", f"run/udev/data/{kind[0]}240:{minor}"
        links = [link.replace("{n}", index) for link in spec.links]
        lines = [f"S:{link}" for link in links]
        lines += [f"E:{key}={value.replace('{n}', index)}" for key, value in spec.properties.items()]

        self._tree.write(f"sys{bridge}/numa_node", -1 if spec.numa_node is None else spec.numa_node)
        self._tree.add(f"sys{devpath}", {"uevent": f"MAJOR=240\nMINOR={minor}\nDEVNAME={name}"})
        self._tree.link(f"sys{devpath}/subsystem", f"../../../../class/{spec.subsystem}")
        self._tree.link(entry, f"../..{devpath}")
        self._tree.write(f"dev/{name}", f"{kind}/240:{minor}")
        for link in links:
            self._tree.link(f"dev/{link}", os.path.relpath(f"/{name}", os.path.dirname(f"/{link}")))
        self._tree.write(record, "\n".join([*lines, "V:1"]))
        paths = (f"dev/{name}", entry, f"sys{devpath}", record, *(f"dev/{link}" for link in links))
        return _Plugged(spec.subsystem, devpath, paths)

    def _announce(self, action: str, devices: list[_Plugged]) -> None:
        self._uevents.send_all(f"{action} {each.subsystem} {each.devpath}" for each in devices)
