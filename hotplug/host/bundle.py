"""A copy of this hotplug on the host, for work that has to outlive its pod."""

import os
import shutil
import sys
from pathlib import Path

from hotplug.host.sysroot import HostError, Sysroot

COPY = "/var/lib/hotplug-restart"
"""Not under /run, which is often mounted noexec, and would count against the pod's memory."""


def copy_bundle(sysroot: Sysroot) -> str:
    """Gives the copy's interpreter, as the host knows it."""
    home, target = Path(sys.prefix), sysroot.link_path(COPY)
    if not (home / "bin/hotplug").is_symlink():
        raise HostError(f"{home}: not hotplug's own interpreter, so it cannot be copied. Use the image.")
    try:
        shutil.rmtree(target, ignore_errors=True)
        os.mkdir(target, 0o700)
        shutil.copytree(home, f"{target}/python", symlinks=True, copy_function=shutil.copy)
    except OSError as error:
        shutil.rmtree(target, ignore_errors=True)
        cause = error.strerror or "a file could not be written"
        raise HostError(f"{COPY}: cannot copy hotplug there: {cause}. It needs 150 MiB.") from None
    return f"{COPY}/python/bin/python3"
