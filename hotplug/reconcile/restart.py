"""See what a kubelet restart would meet, and hand one to systemd."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import structs

from hotplug.host.bundle import COPY, copy_bundle
from hotplug.host.daemons import systemd_runs
from hotplug.host.files import HOST_PATHS
from hotplug.host.probes import boot_id
from hotplug.host.store import Record
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.host.systemd import Property, Systemd
from hotplug.kubelet.checkpoints import assess
from hotplug.kubelet.unit import next_config, repairs_at_start
from hotplug.model.checkpoints import Repair
from hotplug.model.errors import HotplugError
from hotplug.model.restart import RESTART_UNIT, RestartPreflight, RestartRecord
from hotplug.model.settings import Duration, Settings
from hotplug.model.state import Extent, Restart
from hotplug.planning.restarts.plan import size_name
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.reconcile.damper import Damper

LONGEST_RESTART = 600


def under_way(sysroot: Sysroot) -> bool:
    """systemd keeps this file from the call that starts the unit until its last command has ended."""
    return sysroot.exists(f"/run/systemd/transient/{RESTART_UNIT}")


def read_preflight(
    sysroot: Sysroot, settings: Settings, snapshot: NodeSnapshot, extent: Extent, damper: Damper
) -> RestartPreflight | None:
    """None on the usual node, which has no static manager and allows no restart."""
    config, trigger = snapshot.kubelet.config, snapshot.intent.restart
    if config.resizes_itself:
        return None
    last = snapshot.state.restart if snapshot.state else None
    static, unfinished = config.static_cpus or config.static_memory, last and last.outcome != "done"
    if not (static or unfinished or settings.restart_kubelet or trigger == "asked"):
        return None
    settled = trigger != "later"
    if not settled and settings.restart_kubelet:
        # A policy that is away for a moment must not restart every kubelet that it was holding.
        held = bool(snapshot.node and snapshot.node.standing_hold)
        size = size_name(snapshot.machine, extent), snapshot.kubelet.process, last, held
        settled = damper.steady("restart", size, settings.restart_settle) and snapshot.steady.size
    try:
        config = next_config(sysroot, snapshot.kubelet, main_file=settings.kubelet_config)
        repair, repaired = assess(sysroot, config), repairs_at_start(sysroot, snapshot.kubelet.unit)
    except HotplugError as error:  # what we cannot read, the kubelet is unlikely to
        repair, repaired = Repair(misfits=(str(error),)), False
    return RestartPreflight(
        config=config,
        repair=repair,
        repairs_at_start=repaired,
        asked=trigger == "asked",
        settled=settled,
        under_way=under_way(sysroot),
        reaches_systemd=not settings.pod or systemd_runs(sysroot),
    )


@dataclass(frozen=True, slots=True)
class RestartUnit:
    sysroot: Sysroot
    settings: Settings
    systemd: Systemd
    record: Record[RestartRecord]

    def note(self, restart: Restart | None) -> None:
        """For the next pass, as only passes write the Node's state. None withdraws the restart."""
        self.record.save(boot_id(self.sysroot), RestartRecord(last=restart, withdrawn=restart is None))

    def last(self) -> Restart | None:
        return self.record.load(boot_id(self.sysroot)).last

    def launch(self, unit: str, restart: Restart, *, asked: bool = False) -> None:
        self.note(restart)
        try:
            self._start(unit, restart, asked=asked)
        except HostError as error:
            self.note(structs.replace(restart, outcome="failed", message=str(error)))
            raise

    def _start(self, unit: str, restart: Restart, *, asked: bool) -> None:
        """In a unit of its own, whose last act is to start the kubelet, whoever is killed and whenever."""
        # systemd runs it on the host, which has none of a pod's files.
        python = copy_bundle(self.sysroot) if self.settings.pod else sys.executable
        hotplug = [python, "-I" if sys.flags.isolated else "-P", "-m", "hotplug"]
        work = [*hotplug, "restart-kubelet", *([] if asked else [f"--size={restart.size}"])]
        repair = [*hotplug, "repair-state", "--if-stopped", f"--unit={unit}", "--timeout=45s"]
        start = [self._program("systemctl"), "start", "--no-block", "--", unit]
        last = [(repair[0], repair, True), (start[0], start, False)]
        if self.settings.pod:
            last.append((self._program("rm"), ["rm", "-rf", COPY], True))
        properties: list[Property] = [
            ("Description", ("s", "Restart the kubelet at the machine's new size")),
            ("ExecStart", ("a(sasb)", [(work[0], work, False)])),
            ("ExecStopPost", ("a(sasb)", last)),
            ("Environment", ("as", list(self._environment()))),
            ("RuntimeMaxUSec", ("t", LONGEST_RESTART * 1_000_000)),
            ("OOMScoreAdjust", ("i", -999)),
            ("CollectMode", ("s", "inactive-or-failed")),
        ]
        self.systemd.call("StartTransientUnit", "ssa(sv)a(sa(sv))", (RESTART_UNIT, "fail", properties, []))

    def _program(self, name: str) -> str:
        folders = ("/usr/bin", "/bin", *os.get_exec_path())
        found = (f"{each}/{name}" for each in folders if self.sysroot.exists(f"{each}/{name}"))
        return next(found, f"/usr/bin/{name}")

    def _environment(self) -> Iterator[str]:
        """This process's settings, wherever they came from. A pod's are given as the host knows them."""
        defaults, pod = Settings(), self.settings.pod
        yield f"HOTPLUG_CONFIG={os.devnull}"
        if not pod:
            yield from (f"{name}={os.environ[name]}" for name in ("PATH", "PYTHONPATH") if name in os.environ)
            yield f"HOTPLUG_SYSROOT={self.sysroot.root or '/'}"
        for name in Settings.__struct_fields__:
            if name != "pod" and (value := getattr(self.settings, name)) != getattr(defaults, name):
                if pod and name in HOST_PATHS:
                    value = value.removeprefix(self.sysroot.root)
                elif name in ("kubelet_config", "kubeconfig"):
                    value = os.path.abspath(value)
                elif isinstance(value, Duration):
                    value = f"{value:.6f}"
                yield f"HOTPLUG_{name.upper()}={','.join(value) if isinstance(value, tuple) else value}"
