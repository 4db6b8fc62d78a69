"""The API server and the runtime, found through the kubelet. The daemon may start before there is one."""

import threading
from collections.abc import Callable

import cri
from hotplug.cluster.api import Api
from hotplug.cluster.client import Cluster
from hotplug.host.sysroot import Sysroot
from hotplug.host.systemd import Systemd
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.errors import InputError
from hotplug.model.kubelet import Kubelet
from hotplug.model.settings import Settings
from hotplug.runtime.containers import Containers


class ClusterConnection:
    """This node's view, with the kubelet's credentials or a pod's, unless others were given."""

    def __init__(
        self, sysroot: Sysroot, settings: Settings, kubelets: KubeletFinder, connect: Callable[..., Api]
    ) -> None:
        self._sysroot, self._settings, self._kubelets, self._connect = sysroot, settings, kubelets, connect
        self._lock = threading.Lock()
        self._files: tuple[str | None, str | None] | None = None
        self.last: Cluster | None = None
        """It outlasts a kubelet whose files can no longer be read."""

    def __call__(self, kubelet: Kubelet | None = None) -> Cluster:
        kubelet = kubelet or self._kubelets.current()
        path, root, rotated = self._settings.kubeconfig, "", None
        context = self._settings.context if path else None
        if path is None and not self._settings.pod:
            if kubelet.config.kubeconfig is None:
                raise InputError("no kubeconfig is known from a running kubelet. Give one with --kubeconfig.")
            path, root = self._sysroot.path(kubelet.config.kubeconfig), self._sysroot.root
            rotated = kubelet.config.rotated_certificate
        with self._lock:
            # The name is kept, as the kubelet keeps its own: a hostname can change under both.
            if self.last is None or self._files != (path, rotated):
                api = self._connect(
                    path or [],
                    context=context,
                    root=root,
                    rotated_certificate=rotated,
                    timeout=self._settings.api_timeout,
                )
                self.last, self._files = Cluster(api, self.node_name(kubelet)), (path, rotated)
            return self.last

    def anyhow(self) -> Cluster:
        """For reporting. The kubelet's command line names its credentials, whatever its files may hold."""
        try:
            return self.last or self()
        except InputError:
            return self(self._kubelets.from_flags())

    def node_name(self, kubelet: Kubelet) -> str:
        name = self._settings.node_name or kubelet.config.hostname_override
        return name or self._sysroot.read("/proc/sys/kernel/hostname").lower()

    def close(self) -> None:
        if self.last:
            self.last.close()


def cri_endpoint(sysroot: Sysroot, settings: Settings, kubelet: Kubelet) -> str:
    return settings.cri_endpoint or sysroot.path(kubelet.config.cri_endpoint.removeprefix("unix://"))


class RuntimeConnection:
    def __init__(
        self,
        sysroot: Sysroot,
        settings: Settings,
        kubelets: KubeletFinder,
        connect: Callable[..., cri.Client],
        systemd: Systemd,
    ) -> None:
        self._systemd = systemd
        self._sysroot, self._settings, self._kubelets, self._connect = sysroot, settings, kubelets, connect
        self._lock = threading.Lock()
        self._last: Containers | None = None

    def __call__(self, kubelet: Kubelet | None = None) -> Containers:
        endpoint = cri_endpoint(self._sysroot, self._settings, kubelet or self._kubelets.current())
        with self._lock:
            if self._last is None or self._last.endpoint != endpoint:
                client = self._connect(endpoint, timeout=self._settings.cri_timeout)
                self._last = Containers(self._sysroot, endpoint, client, self._systemd)
            return self._last

    def close(self) -> None:
        if self._last:
            self._last.close()
