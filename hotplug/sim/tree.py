"""The generated sysroot. Files and directories come and go atomically, as the kernel's do."""

import ctypes
import fcntl
import itertools
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from hotplug.model.errors import HotplugError

PREFIX = "hotplug-sim-"
_LONGEST_PARENT = 50  # The sockets' paths must fit in 108 bytes.
# By number: a Python built against an old C library, as the bundle's is, has neither the names nor the call.
_ADD_SEALS, _SEALS, _CLOEXEC_AND_SEALABLE = 1033, 2 | 4 | 8, 3  # the seals are shrink, grow and write


class Tree:
    """Paths are relative to the root. Text gets its final newline here."""

    def __init__(self, *, room: int = 0) -> None:
        self.root = _make_root(room)
        self._root = str(self.root)
        self._staging = f"{self._root}/.sysroot/staging"
        self._names = itertools.count()
        self._hidden: dict[str, str] = {}
        self._frozen: dict[str, int] = {}
        os.makedirs(self._staging)

    def close(self) -> None:
        for descriptor in self._frozen.values():
            os.close(descriptor)
        self._frozen.clear()
        shutil.rmtree(self._root, ignore_errors=True)

    def locate(self, path: str) -> str:
        """Where `path` is on this machine, even while it is hidden."""
        for hidden, place in tuple(self._hidden.items()):
            if f"{path}/".startswith(f"{hidden}/"):
                return place + path.removeprefix(hidden)
        return f"{self._root}/{path}"

    def read(self, path: str) -> str:
        with open(self.locate(path)) as file:
            return file.read().strip()

    def write(self, path: str, text: object) -> None:
        staged = self._stage()
        if path in self._frozen:
            descriptor = ctypes.CDLL(None).memfd_create(b"frozen", _CLOEXEC_AND_SEALABLE)
            os.write(descriptor, f"{text}\n".encode())
            fcntl.fcntl(descriptor, _ADD_SEALS, _SEALS)
            os.dup2(descriptor, self._frozen[path], inheritable=False)
            os.close(descriptor)
            os.symlink(f"/proc/{os.getpid()}/fd/{self._frozen[path]}", staged)
        else:
            _create(staged, text)
        self._place(staged, path)

    def add(self, path: str, files: Mapping[str, object]) -> None:
        """A new directory, which appears with all its files."""
        staged = self._stage()
        os.mkdir(staged)
        for name, text in files.items():
            _create(f"{staged}/{name}", text)
        self._place(staged, path)

    def link(self, path: str, target: str) -> None:
        staged = self._stage()
        os.symlink(target, staged)
        self._place(staged, path)

    def remove(self, path: str) -> None:
        staged = self._stage()
        try:
            os.rename(self.locate(path), staged)
        except FileNotFoundError:
            return
        for frozen in [each for each in self._frozen if f"{each}/".startswith(f"{path}/")]:
            os.close(self._frozen.pop(frozen))
        if os.path.isdir(staged) and not os.path.islink(staged):
            shutil.rmtree(staged, ignore_errors=True)
        else:
            os.unlink(staged)

    def hide(self, path: str) -> None:
        """Make a file or directory vanish until `reveal`. The simulator still keeps it up to date."""
        if path not in self._hidden:
            place = self._stage()
            os.rename(self.locate(path), place)
            self._hidden[path] = place

    def reveal(self) -> None:
        while self._hidden:
            path, place = self._hidden.popitem()
            if os.path.lexists(place):
                self._place(place, path)

    def freeze(self, path: str) -> None:
        """Make writes from outside fail until `thaw`. A file's mode would not stop root; a seal does."""
        if path not in self._frozen:
            text = self.read(path)
            self._frozen[path] = os.open(os.devnull, os.O_RDONLY)
            self.write(path, text)

    def thaw(self) -> None:
        for path in tuple(self._frozen):
            text, descriptor = self.read(path), self._frozen.pop(path)
            self.write(path, text)
            os.close(descriptor)

    def _stage(self) -> str:
        return f"{self._staging}/{next(self._names)}"

    def _place(self, staged: str, path: str) -> None:
        place = self.locate(path)
        try:
            os.rename(staged, place)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(place), exist_ok=True)
            os.rename(staged, place)


def _create(path: str, text: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    try:
        os.write(descriptor, (text if isinstance(text, bytes) else f"{text}\n".encode()))
    finally:
        os.close(descriptor)


def possible_parents() -> list[str]:
    """$TMPDIR if it is set and short. Else memory, which is five times faster than a disk, then /tmp."""
    if chosen := os.environ.get("TMPDIR"):
        chosen = os.path.abspath(chosen)
        if len(os.fsencode(chosen)) <= _LONGEST_PARENT and os.access(chosen, os.W_OK):
            return [chosen]
    return ["/dev/shm", "/tmp"]


def _make_root(room: int) -> Path:
    *preferred, last = possible_parents()
    roomy = (p for p in preferred if os.access(p, os.W_OK) and shutil.disk_usage(p).free > room + (1 << 30))
    parent = next(roomy, last)
    try:
        return Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    except OSError as error:
        raise HotplugError(f"{parent}: {error.strerror}. Set TMPDIR to a short, writable path.") from None
