"""What several checks need, read once. The check that reads it first reports a failure; the rest skip."""

from hotplug.host.daemons import systemd_runs
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.errors import HotplugError
from hotplug.model.kubelet import Kubelet
from hotplug.model.node import Node
from hotplug.model.pod import Pod, Runtime
from hotplug.model.settings import Settings
from hotplug.reconcile.connections import ClusterConnection, RuntimeConnection


class UnknownError(HotplugError):
    """An earlier check has already failed over this."""


class DoctorContext:
    def __init__(
        self,
        sysroot: Sysroot,
        settings: Settings,
        kubelets: KubeletFinder,
        cluster: ClusterConnection,
        containers: RuntimeConnection,
    ) -> None:
        self.sysroot, self.settings, self.kubelets = sysroot, settings, kubelets
        self.cluster, self.containers = cluster, containers
        self.found_kubelet: Kubelet | None = None
        self.found_node: Node | None = None
        self.found_runtime: Runtime | None = None
        self.pods: list[Pod] = []
        self.policy = ""
        self.api_failed = False
        self.watching = False
        """In the daemon, whose watches make a list of the Node and its pods needless."""

    @property
    def kubelet(self) -> Kubelet:
        if self.found_kubelet is None:
            raise UnknownError("needs the kubelet.")
        return self.found_kubelet

    @property
    def node(self) -> Node:
        if self.found_node is None:
            raise UnknownError("needs the Node.")
        return self.found_node

    @property
    def runtime(self) -> Runtime:
        if self.found_runtime is None:
            raise UnknownError("needs the runtime.")
        return self.found_runtime

    @property
    def may_restart(self) -> bool:
        kubelet, settings = self.kubelet, self.settings
        consent = settings.restart_control_plane or not kubelet.hosts_control_plane
        return settings.restart_kubelet and consent and self.can_restart

    @property
    def can_restart(self) -> bool:
        return self.kubelet.unit is not None and (not self.settings.pod or systemd_runs(self.sysroot))

    @property
    def restart_settings(self) -> str:
        if self.kubelet.hosts_control_plane:
            return "restart_kubelet and restart_control_plane"
        return "restart_kubelet"
