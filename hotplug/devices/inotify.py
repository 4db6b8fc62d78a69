"""Word of a file made or deleted in one folder. Polling would miss the moment after a kubelet starts."""

from contextlib import ExitStack

from inotify_simple import INotify, flags

from hotplug.host.sysroot import HostError


class FolderEvents:
    """Used like Uevents: select on it, and after any error close it and open another."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            with ExitStack() as on_failure:
                self._inotify = on_failure.enter_context(INotify())
                self._inotify.add_watch(path, flags.CREATE | flags.DELETE)
                on_failure.pop_all()
        except OSError as error:
            raise HostError(
                f"{path}: cannot watch it: {error.strerror}. A new kubelet is found by polling."
            ) from None

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def drain(self) -> None:
        if any(event.mask & flags.IGNORED for event in self._inotify.read(timeout=0)):
            raise HostError(f"{self._path} was deleted.")

    def close(self) -> None:
        self._inotify.close()
