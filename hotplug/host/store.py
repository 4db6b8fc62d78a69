"""Locks and small records under /run, which lasts exactly as long as the boot that they describe."""

import fcntl
import threading
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

import msgspec

from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.stored import decode, encode

RUN_DIR = "/run/hotplug"
DAEMON_LOCK = "daemon"
"""The daemon holds it, so that commands leave the passes to it and no second daemon starts."""
POD_LOCK = "pod"
"""A DaemonSet's pod holds it also while it stands by, so that `uninstall` knows that it has an heir."""
_VERSION = 1
T = TypeVar("T")


def lock_name(name: str) -> str:
    return f"{RUN_DIR}/{name}.lock"


def pass_lock(sysroot: Sysroot, name: str, *, wait: float) -> AbstractContextManager[None]:
    """Keeps two processes from making the same kind of pass at once."""
    return sysroot.lock(lock_name(name), wait=wait)


def is_locked(sysroot: Sysroot, name: str) -> bool:
    try:
        with open(sysroot.path(lock_name(name)), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class _Envelope(msgspec.Struct):
    version: int
    boot: str
    value: msgspec.Raw


class Record(Generic[T]):
    """One value in a file. A missing or garbled file, or one of another boot, reads as `empty`.

    A full, read-only or emptied /run stops nothing: the value then lasts as long as this process.
    """

    def __init__(self, sysroot: Sysroot, name: str, *, empty: T) -> None:
        self._sysroot = sysroot
        self._name = f"{RUN_DIR}/{name}.json"
        self._empty = empty
        self._lock = threading.RLock()
        self._last: tuple[str | None, str, T] = (None, "", empty)
        """The text that is in the file, the boot, and the value."""
        self._lost = False
        self.failure = ""
        """Why the file lacks the value that was last saved."""

    def load(self, boot: str) -> T:
        with self._lock:
            try:
                text = self._sysroot.read_optional(self._name)
            except HostError:
                text = None
            if (text, boot) != self._last[:2] and not (self.failure and boot == self._last[1]):
                envelope, value = decode(text or "", _Envelope), None
                if envelope and (envelope.version, envelope.boot) == (_VERSION, boot):
                    value = decode(bytes(envelope.value), type(self._empty))
                kept = self._last[2] if boot == self._last[1] else self._empty
                self._last, self._lost = (text, boot, value or kept), not value and kept != self._empty
            return self._last[2]

    def save(self, boot: str, value: T) -> None:
        with self._lock:
            if value != self.load(boot) or self.failure or self._lost:
                text = encode({"version": _VERSION, "boot": boot, "value": value}, sort=False)
                self._last, self._lost = (text, boot, value), False
                try:
                    self._sysroot.store(self._name, text)
                    self.failure = ""
                except HostError as error:
                    self.failure = str(error)

    def flush(self) -> None:
        """Try again to store a value that could not be."""
        with self._lock:
            if self.failure or self._lost:
                self.save(*self._last[1:])
