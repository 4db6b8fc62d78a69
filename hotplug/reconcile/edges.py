"""The ways out of the process, each built on first use from the settings and the running kubelet."""

import os
import threading
from typing import TYPE_CHECKING

from hotplug.host.probes import read_machine, storage_to_follow
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.errors import InputError, NoKubeletError
from hotplug.model.kubelet import Kubelet
from hotplug.model.machine import Machine
from hotplug.model.settings import Settings

# kubernetes and grpc take most of a second to import, which a command that needs neither must not pay.
if TYPE_CHECKING:
    from hotplug.cluster.api import Api
    from hotplug.cluster.client import Cluster
    from hotplug.runtime.containers import Containers


class Edges:
    def __init__(self, sysroot: Sysroot, settings: Settings) -> None:
        self.sysroot = sysroot
        self.settings = settings
        self._finder = KubeletFinder(sysroot, main_file=settings.kubelet_config)
        self._lock = threading.Lock()
        self._cluster: Cluster | None = None
        self._containers: Containers | None = None
        self._storage: tuple[Kubelet | None, str | None] = (None, None)

    def close(self) -> None:
        if self._cluster:
            self._cluster.nodes.interrupt()
            self._cluster.pods.interrupt()
            self._cluster.api.close()
        if self._containers:
            self._containers.close()

    def kubelet(self) -> Kubelet:
        return self._finder.current()

    def confirm_kubelet(self, kubelet: Kubelet, boot: str) -> None:
        self._finder.confirm(kubelet, boot)

    def storage_dir(self, kubelet: Kubelet) -> str | None:
        if self._storage[0] is not kubelet:
            self._storage = kubelet, storage_to_follow(self.sysroot, kubelet.config.root_dir)
        return self._storage[1]

    def machine(self, kubelet: Kubelet) -> Machine:
        return read_machine(self.sysroot, root_dir=self.storage_dir(kubelet))

    def node_name(self, kubelet: Kubelet) -> str:
        name = self.settings.node_name or kubelet.config.hostname_override
        return name or self.sysroot.read("/proc/sys/kernel/hostname").lower()

    def cluster(self, kubelet: Kubelet | None = None) -> "Cluster":
        """This node's view, with the kubelet's credentials unless others were given."""
        from hotplug.cluster.client import Cluster

        kubelet = kubelet or self.kubelet()
        path, root = self.settings.kubeconfig, ""
        if path is None:
            if kubelet.config.kubeconfig is None:
                raise InputError("no kubeconfig is known from a running kubelet. Give one with --kubeconfig.")
            path, root = self.sysroot.path(kubelet.config.kubeconfig), self.sysroot.root
        with self._lock:
            # The name is kept, as the kubelet keeps its own: a hostname can change under both.
            if self._cluster is None or self._cluster.api.kubeconfig != path:
                self._cluster = Cluster(self._api(path, root), self.node_name(kubelet))
            return self._cluster

    def cluster_from_anywhere(self) -> "Cluster":
        """As `cluster`, but also on a laptop, given a node's name."""
        from hotplug.cluster.client import Cluster

        name = self.settings.node_name
        if name and (self.settings.kubeconfig or _user_kubeconfig()) and not self.sysroot.root:
            return Cluster(self.admin_api(), name)
        try:
            return self.cluster()
        except NoKubeletError as error:
            raise NoKubeletError(f"{error} For another machine, give --node-name and --kubeconfig.") from None

    @property
    def last_cluster(self) -> "Cluster | None":
        """It outlasts a kubelet whose files can no longer be read."""
        return self._cluster

    def admin_api(self) -> "Api":
        """With the credentials that kubectl would use."""
        path = self.settings.kubeconfig or _user_kubeconfig()
        if path is None:
            raise InputError(
                "this needs a cluster admin's kubeconfig. Give it with --kubeconfig or KUBECONFIG."
            )
        return self._api(path, "")

    def _api(self, path: str, root: str) -> "Api":
        from hotplug.cluster.api import Api

        return Api(path, root=root, timeout=self.settings.api_timeout)

    def containers(self, kubelet: Kubelet | None = None) -> "Containers":
        from hotplug.runtime.containers import Containers

        endpoint = self.settings.cri_endpoint
        if endpoint is None:
            endpoint = self.sysroot.path(
                (kubelet or self.kubelet()).config.cri_endpoint.removeprefix("unix://")
            )
        with self._lock:
            if self._containers is None or self._containers.endpoint != endpoint:
                self._containers = Containers(self.sysroot, endpoint, timeout=self.settings.cri_timeout)
            return self._containers


def _user_kubeconfig() -> str | None:
    listed = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    existing = (path for path in listed or [os.path.expanduser("~/.kube/config")] if os.path.exists(path))
    return next(existing, listed[0] if listed else None)
