"""The steps that change the machine itself."""

from dataclasses import dataclass
from typing import assert_never

from hotplug.host.cgroups import KubepodsGroup
from hotplug.host.offline import take_offline
from hotplug.host.parts import AUTO_ONLINE, bring_online
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.host.systemd import Systemd
from hotplug.kubelet.process import KubeletFinder
from hotplug.planning.steps import BringOnline, RestartKubelet, SetKubepods, SetZone, TakeOffline
from hotplug.reconcile.execute import HostAction, OutdatedError
from hotplug.reconcile.restart import RestartUnit


@dataclass(frozen=True, slots=True)
class LocalHost:
    sysroot: Sysroot
    systemd: Systemd
    kubelets: KubeletFinder
    restart_unit: RestartUnit

    def apply(self, action: HostAction) -> None:
        match action:
            case BringOnline(parts, zone, movable):
                for failure in bring_online(self.sysroot, parts, zone=zone, movable=movable):
                    raise HostError(failure)
            case SetZone(zone):
                self.sysroot.write(AUTO_ONLINE, zone)
            case TakeOffline(parts, timeout):
                take_offline(self.sysroot, parts, timeout=timeout)
            case SetKubepods(_, limits, _, planned_for):
                kubelet = self.kubelets.current()
                if kubelet.process not in (planned_for, None):
                    raise OutdatedError
                group = KubepodsGroup.find(self.sysroot, kubelet.config)
                if group is None:
                    raise HostError("the cgroup has gone.")
                group.write({file: str(value) for file, value in limits.items()}, self.systemd)
            case RestartKubelet(unit, record):
                self.restart_unit.launch(unit, record)
            case _:
                assert_never(action)
