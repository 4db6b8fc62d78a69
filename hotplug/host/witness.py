"""The files of the witness's volume. It is mounted in the daemon's container, outside the sysroot."""

import os
from pathlib import Path

from hotplug.host.sysroot import HostError
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.witness import Volume

_TRIES = 3


def read_volume(folder: str) -> Volume:
    tries = _TRIES
    while True:
        try:
            # The kubelet writes a new folder, points this link at it, and deletes the old one.
            return _read(Path(folder, os.readlink(f"{folder}/..data")))
        except OSError as error:
            tries -= 1
            if not tries:
                raise HostError(
                    f"{folder}: {error.strerror}. Mount the chart's witness volume there."
                ) from None
        except ValueError:
            raise HostError(f"{folder}: cpu or memory is not a number. Use the chart's volume.") from None


def _read(files: Path) -> Volume:
    def text(name: str) -> str:
        return (files / name).read_text(errors="replace").strip()

    allocatable = {name: int(text(name)) for name in (CPU, MEMORY)}
    return Volume(namespace=text("namespace"), name=text("name"), poke=text("poke"), allocatable=allocatable)
