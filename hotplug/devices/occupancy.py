"""Who holds and who awaits a resource's startup slots, as the plugin leaves it for `devices list`."""

import msgspec

from hotplug.host.probes import boot_id
from hotplug.host.store import Record, is_locked
from hotplug.host.sysroot import Sysroot

PLUGIN_LOCK = "devices"


class Occupancy(msgspec.Struct, frozen=True):
    """Pods are named namespace/name."""

    starting: tuple[str, ...] = ()
    waiting: tuple[str, ...] = ()
    """The next to start is first."""
    problem: str = ""
    """Why no slot can be given for now."""


def occupancy_record(sysroot: Sysroot, resource: str) -> Record[Occupancy]:
    return Record(sysroot, f"occupancy/{resource}", empty=Occupancy())


def read_occupancy(sysroot: Sysroot, resource: str) -> Occupancy | None:
    """None unless the plugin is running, as what a stopped one left is no longer true."""
    if not is_locked(sysroot, PLUGIN_LOCK):
        return None
    return occupancy_record(sysroot, resource).load(boot_id(sysroot))
