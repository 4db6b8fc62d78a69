"""Start and stop hotplug's own units, and wait until systemd has done it."""

import time
from dataclasses import dataclass

from hotplug.host.sysroot import HostError, Sysroot
from hotplug.host.systemd import Systemd

_PATIENCE = 200  # longer than any of the units may take to start


@dataclass(frozen=True, slots=True)
class UnitState:
    active: str
    """systemd's ActiveState."""
    busy: bool
    path: str

    @property
    def running(self) -> bool:
        return self.active == "active"


def systemd_runs(sysroot: Sysroot) -> bool:
    """False in a chroot, a container or a machine image."""
    return sysroot.exists("/run/systemd/system")


def reload(sysroot: Sysroot) -> None:
    Systemd(sysroot).call("Reload", "", (), timeout=90)


def unit_state(sysroot: Sysroot, unit: str) -> UnitState:
    for row in Systemd(sysroot).call("ListUnitsByNames", "as", ([unit],))[0]:
        return UnitState(active=row[3], busy=bool(row[7]), path=row[6])
    return UnitState(active="inactive", busy=False, path="")


def started_at(sysroot: Sysroot, state: UnitState) -> float:
    wanted = ("org.freedesktop.systemd1.Service", "ExecMainStartTimestamp")
    reply = Systemd(sysroot).call(
        "Get", "ss", wanted, path=state.path, interface="org.freedesktop.DBus.Properties"
    )
    return float(reply[0][1]) / 1e6


def restart(sysroot: Sysroot, unit: str) -> None:
    """Starts it if it is not running."""
    if not _order(sysroot, "RestartUnit", unit).running:
        raise HostError(f"{unit} did not start. `journalctl -u {unit} -n 20` says why.")


def stop(sysroot: Sysroot, unit: str) -> None:
    if _order(sysroot, "StopUnit", unit).active == "failed":
        Systemd(sysroot).call("ResetFailedUnit", "s", (unit,))


def _order(sysroot: Sysroot, method: str, unit: str) -> UnitState:
    Systemd(sysroot).call(method, "ss", (unit, "replace"))
    deadline = time.monotonic() + _PATIENCE
    while (state := unit_state(sysroot, unit)).busy:
        if time.monotonic() > deadline:
            raise HostError(f"{unit} is still {state.active}. See `systemctl list-jobs`.")
        time.sleep(0.2)
    return state
