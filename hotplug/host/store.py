"""Locks and small records under /run, which lasts exactly as long as the boot that they describe."""

import fcntl
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

import msgspec

from hotplug.host.sysroot import Sysroot
from hotplug.model.stored import decode, encode

RUN_DIR = "/run/hotplug"
DAEMON_LOCK = "daemon"
"""Every daemon holds it, so that commands leave the passes to it."""
_VERSION = 1
T = TypeVar("T")


def pass_lock(
    sysroot: Sysroot, name: str, *, wait: float, shared: bool = False
) -> AbstractContextManager[None]:
    """Keeps two processes from making the same kind of pass at once."""
    return sysroot.lock(f"{RUN_DIR}/{name}.lock", wait=wait, shared=shared)


def is_locked(sysroot: Sysroot, name: str) -> bool:
    try:
        with open(sysroot.path(f"{RUN_DIR}/{name}.lock"), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class _Envelope(msgspec.Struct):
    version: int
    boot: str
    value: msgspec.Raw


class Record(Generic[T]):
    """One value in a file. A missing or garbled file, or one of another boot, reads as `empty`."""

    def __init__(self, sysroot: Sysroot, name: str, *, empty: T) -> None:
        self._sysroot = sysroot
        self._name = f"{RUN_DIR}/{name}.json"
        self._empty = empty
        self._last: tuple[str | None, str, T] = (None, "", empty)

    def load(self, boot: str) -> T:
        text, last = self._sysroot.read_optional(self._name), self._last
        if (text, boot) != last[:2]:
            envelope = decode(text or "", _Envelope)
            value = None
            if envelope and (envelope.version, envelope.boot) == (_VERSION, boot):
                value = decode(bytes(envelope.value), type(self._empty))
            last = self._last = (text, boot, value or self._empty)
        return last[2]

    def save(self, boot: str, value: T) -> None:
        if value != self.load(boot):
            text = encode({"version": _VERSION, "boot": boot, "value": value}, sort=False)
            self._sysroot.store(self._name, text)
            self._last = (text, boot, value)
