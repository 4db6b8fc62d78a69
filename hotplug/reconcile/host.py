"""The steps that change the machine itself."""

from typing import assert_never

from hotplug.host.cgroups import KubepodsGroup
from hotplug.host.parts import bring_online
from hotplug.host.sysroot import HostError
from hotplug.planning.steps import BringOnline, RestartKubelet, SetKubepods
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.execute import HostAction
from hotplug.reconcile.restart import launch


class LocalHost:
    def __init__(self, edges: Edges) -> None:
        self._edges = edges

    def apply(self, action: HostAction) -> None:
        sysroot = self._edges.sysroot
        match action:
            case BringOnline(parts, zone, movable):
                for failure in bring_online(sysroot, parts, zone=zone, movable=movable):
                    raise HostError(failure)
            case SetKubepods(_, limits):
                group = KubepodsGroup.find(sysroot, self._edges.kubelet().config)
                if group is None:
                    raise HostError("the cgroup has gone.")
                group.write(
                    {file: str(value) for file, value in limits.items()}, page_size=sysroot.page_size()
                )
            case RestartKubelet(unit, record):
                launch(self._edges, unit, record)
            case _:
                assert_never(action)
