"""Locks and small records under /run, which lasts exactly as long as the boot that they describe."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import msgspec

from hotplug.host.sysroot import HostError, Sysroot, replace_file
from hotplug.model.errors import HotplugError
from hotplug.model.stored import decode, encode

RUN_DIR = "/run/hotplug"
DAEMON_LOCK = "daemon"
"""Every daemon holds it, so that commands leave the passes to it."""
_VERSION = 1
T = TypeVar("T")


class BusyError(HotplugError):
    pass


@contextmanager
def pass_lock(sysroot: Sysroot, name: str, *, wait: float, shared: bool = False) -> Iterator[None]:
    """Keeps two processes from making the same kind of pass at once. The kernel frees it at any death."""
    path = sysroot.path(f"{RUN_DIR}/{name}.lock")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise HostError(f"{path}: {error.strerror}. Run as root.") from None
    try:
        deadline = time.monotonic() + wait
        while True:
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise BusyError(f"{path}: another hotplug is at work. Try again shortly.") from None
                time.sleep(0.01)
        yield
    finally:
        os.close(descriptor)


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
            replace_file(self._sysroot.path(self._name), text.encode(), durable=False)
            self._last = (text, boot, value)
