"""Notices what others write to the sysroot, through inotify."""

import ctypes
import os
import select
import struct
import time
from collections.abc import Callable, Iterator

from hotplug.model.errors import HotplugError
from hotplug.sim.world import World, Write

_IN_CLOSE_WRITE = 0x8
_IN_IGNORED = 0x8000
_HEADER = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)

React = Callable[[str, str], object]
"""Takes a file's name and its new text, which is empty if the writer died half-way."""


class Watcher:
    def __init__(self, world: World) -> None:
        self._world = world
        self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise _no_inotify("max_user_instances")
        self._wake = os.eventfd(0)
        self._watches: dict[int, tuple[str, React]] = {}
        self._closed = False
        world.spawn(self._run)

    def watch(self, directory: str, react: React) -> None:
        path = os.fsencode(self._world.tree.locate(directory))
        number = _libc.inotify_add_watch(self._descriptor, path, _IN_CLOSE_WRITE)
        if number < 0:
            raise _no_inotify("max_user_watches")
        self._watches[number] = (directory, react)

    def sync(self) -> None:
        """React now to every write that has been made."""
        writes = []
        with self._world.lock:
            for directory, name, react in self._events():
                try:
                    text = read_settled(self._world, f"{directory}/{name}")
                except FileNotFoundError:
                    continue
                react(name, text)
                if text:
                    writes.append(Write("file", f"{directory}/{name}", text))
        for write in writes:
            self._world.announce(write)

    def close(self) -> None:
        with self._world.lock:
            self._closed = True
            os.eventfd_write(self._wake, 1)

    def _events(self) -> Iterator[tuple[str, str, React]]:
        while not self._closed:
            try:
                data = os.read(self._descriptor, 1 << 16)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                number, mask, _, length = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + length
                if mask & _IN_IGNORED:
                    self._watches.pop(number, None)
                elif number in self._watches:
                    directory, react = self._watches[number]
                    yield directory, os.fsdecode(data[offset - length : offset].rstrip(b"\0")), react

    def _run(self) -> None:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        poll.register(self._wake, select.POLLIN)
        while all(ready != self._wake for ready, _ in poll.poll()):
            self.sync()
        # Closing inotify waits on the kernel for some milliseconds, so it is left to this thread.
        os.close(self._descriptor)
        os.close(self._wake)


def read_settled(world: World, path: str) -> str:
    """A plain file, unlike the kernel's, is empty between a writer's open and its write."""
    for _ in range(100):
        if text := world.tree.read(path):
            break
        time.sleep(0.002)
    return text


def _no_inotify(limit: str) -> HotplugError:
    cause = os.strerror(ctypes.get_errno())
    return HotplugError(f"cannot watch the simulated node's files: {cause}. Raise fs.inotify.{limit}.")
