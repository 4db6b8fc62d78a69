"""The choice between a real machine and a simulated one."""

import os

from hotplug.host.sysroot import Sysroot


def open_sysroot(path: str | os.PathLike[str]) -> Sysroot:
    sysroot = Sysroot(path)
    if sysroot.root and os.path.isdir(sysroot.path("/.sysroot")):
        from hotplug.sim.sysroot import SimSysroot  # a real node never loads the simulator

        return SimSysroot(path)
    return sysroot
