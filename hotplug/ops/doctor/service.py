"""hotplug itself."""

import time

from hotplug import __version__
from hotplug.host import daemons
from hotplug.host.store import DAEMON_LOCK, is_locked
from hotplug.host.unitfiles import is_enabled, read_service
from hotplug.model.node import HEARTBEAT, PENDING
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, fail, ok, warn
from hotplug.ops.install.files import last_change
from hotplug.ops.install.units import DAEMON, running_choices

_CURE = "Run `hotplug install`."


def daemon(context: DoctorContext) -> Finding:
    sysroot = context.sysroot
    if read_service(sysroot, DAEMON) is None or not daemons.systemd_runs(sysroot):
        return _without_unit(context)
    state = daemons.unit_state(sysroot, DAEMON)
    if not state.running:
        return fail(
            f"{DAEMON} is {state.active}.", f"See `journalctl -u {DAEMON}`, then run `hotplug install`."
        )
    if not is_enabled(sysroot, DAEMON):
        return warn(f"{DAEMON} runs, but will not start at boot.", _CURE)
    started = daemons.started_at(sysroot, state)
    if last_change(sysroot, (running_choices(sysroot).settings_file(),)) > started:
        detail = "the settings, or hotplug itself, have changed since the daemon started."
        return warn(detail, _CURE, proviso="going by settings that the daemon has yet to read")
    stored = context.found_node.state if context.found_node else None
    # A daemon that has just started may not have announced itself yet.
    settled = time.time() - started > 60
    if settled and stored and stored.daemon not in ("", __version__):
        return warn(f"the daemon is version {stored.daemon}, and this command {__version__}.", _CURE)
    return ok(f"{DAEMON} is running.")


def _without_unit(context: DoctorContext) -> Finding:
    node = context.found_node
    beat = node.conditions.get(PENDING) if node else None
    if node and node.pod and is_locked(context.sysroot, DAEMON_LOCK):
        return ok(f"the pod {node.pod} is the daemon.")
    if node and node.state and node.state.daemon and beat and time.time() - beat.heartbeat < HEARTBEAT + 60:
        return warn(f"a daemon has reported lately, but not from {DAEMON}.", _CURE)
    if not daemons.systemd_runs(context.sysroot):
        return fail(
            "systemd is not running here.", "Boot with systemd, or keep `hotplug run` running some other way."
        )
    return fail(f"{DAEMON} is not installed.", _CURE)
