"""Word of a file made or deleted in one folder. Polling would miss the moment after a kubelet starts."""

import ctypes
import os
import struct

from hotplug.host.sysroot import HostError

_CREATE, _DELETE, _IGNORED = 0x100, 0x200, 0x8000
_EVENT = struct.Struct("iIII")


class FolderEvents:
    """Used like Uevents: select on it, and after any error close it and open another."""

    def __init__(self, path: str) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._path = path
        if (
            self._descriptor < 0
            or libc.inotify_add_watch(self._descriptor, os.fsencode(path), _CREATE | _DELETE) < 0
        ):
            reason = os.strerror(ctypes.get_errno())
            self.close()
            raise HostError(f"{path}: cannot watch it: {reason}. A new kubelet is found by polling.")

    def fileno(self) -> int:
        return self._descriptor

    def drain(self) -> None:
        data = os.read(self._descriptor, 1 << 16)
        while data:
            _, mask, _, length = _EVENT.unpack_from(data)
            if mask & _IGNORED:
                raise HostError(f"{self._path} was deleted.")
            data = data[_EVENT.size + length :]

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
