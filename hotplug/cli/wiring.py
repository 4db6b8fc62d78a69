"""The real parts, built once. Importing this module takes most of a second, so only some commands do."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import cri
from hotplug.cli.installed import as_installed
from hotplug.cli.options import Invocation, common
from hotplug.cluster.api import Api
from hotplug.cluster.client import Cluster
from hotplug.cluster.kubeconfig import admin_kubeconfigs, user_kubeconfigs
from hotplug.host.clock import Clock
from hotplug.host.parts import Inventory
from hotplug.host.probes import MachineReader, boot_id
from hotplug.host.sysroot import Sysroot
from hotplug.host.systemd import Systemd
from hotplug.kubelet.process import KubeletFinder, find_running
from hotplug.kubelet.unit import find_unit
from hotplug.model.errors import HotplugError, InputError, NoKubeletError
from hotplug.model.node import Node
from hotplug.model.settings import Settings
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.requests import RequestClient
from hotplug.ops.restart import Restarter
from hotplug.planning.containers.pace import Pace
from hotplug.reconcile.connections import ClusterConnection, RuntimeConnection
from hotplug.reconcile.containers.reconciler import ContainerReconciler
from hotplug.reconcile.damper import NoDamper
from hotplug.reconcile.host import LocalHost
from hotplug.reconcile.node import NodeReconciler
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import OneShot
from hotplug.reconcile.readers import LiveReader, WatchReader
from hotplug.reconcile.records import Records
from hotplug.reconcile.restart import RestartUnit
from hotplug.reconcile.timers import SettleTimers
from hotplug.reconcile.witness import Witness


class Wiring:
    """The arguments are the seams: every way out of the process goes through one of them."""

    def __init__(
        self,
        sysroot: Sysroot,
        settings: Settings,
        *,
        clock: Clock | None = None,
        systemd: Systemd | None = None,
        connect_api: Callable[..., Api] = Api,
        connect_cri: Callable[..., cri.Client] = cri.Client,
    ) -> None:
        self.sysroot, self.settings = sysroot, settings
        self.clock, self.systemd = clock or Clock(), systemd or Systemd(sysroot)
        self._connect_api, self._connect_cri = connect_api, connect_cri
        self.kubelets = KubeletFinder(sysroot, self.clock, main_file=settings.kubelet_config)
        self.cluster = ClusterConnection(sysroot, settings, self.kubelets, connect_api)
        self.runtime = RuntimeConnection(sysroot, settings, self.kubelets, connect_cri, self.systemd)
        self.observer = Observer(
            sysroot=sysroot,
            settings=settings,
            kubelets=self.kubelets,
            machines=MachineReader(sysroot),
            inventory=Inventory(sysroot),
            records=Records(sysroot),
            cluster=self.cluster,
            clock=self.clock,
            reader=LiveReader(self.cluster),
            damper=NoDamper(settings),
            witness=Witness(self.cluster, settings, self.clock),
        )
        restart_unit = RestartUnit(sysroot, settings, self.systemd, self.observer.records.restart)
        self._host = LocalHost(sysroot, self.systemd, self.kubelets, restart_unit)
        self.one_shot = OneShot(
            *self.reconcilers(), cluster=self.cluster, sysroot=sysroot, settings=settings, clock=self.clock
        )
        self.restarter = Restarter(sysroot, settings, self.one_shot, restart_unit, self.clock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cluster.close()
        self.runtime.close()

    def afresh(self) -> "Wiring":
        """The same parts again, with connections and caches of their own."""
        return Wiring(
            self.sysroot,
            self.settings,
            clock=self.clock,
            systemd=self.systemd,
            connect_api=self._connect_api,
            connect_cri=self._connect_cri,
        )

    def daemon_reconcilers(self, timers: SettleTimers) -> tuple[NodeReconciler, ContainerReconciler]:
        observer = replace(self.observer, reader=WatchReader(self.cluster), damper=timers)
        return self._reconcilers(observer, Pace.of_daemon(self.settings))

    def reconcilers(self) -> tuple[NodeReconciler, ContainerReconciler]:
        return self._reconcilers(self.observer, Pace.of_command())

    def _reconcilers(self, observer: Observer, pace: Pace) -> tuple[NodeReconciler, ContainerReconciler]:
        return NodeReconciler(observer, self._host), ContainerReconciler(observer, self.runtime, pace)

    def context(self) -> DoctorContext:
        return DoctorContext(self.sysroot, self.settings, self.kubelets, self.cluster, self.runtime)

    def admin_api(self) -> Api:
        """With the credentials that kubectl would use."""
        paths = admin_kubeconfigs(self.settings.kubeconfig)
        return self._connect_api(paths, context=self.settings.context, timeout=self.settings.api_timeout)

    @property
    def names_any_node(self) -> bool:
        """Whether a Node and credentials were given, so that no local kubelet is needed."""
        credentials = self.settings.kubeconfig or user_kubeconfigs()
        return bool(self.settings.node_name and credentials and not self.sysroot.root)

    def any_cluster(self, *, reporting: bool = False) -> Cluster:
        """This node's view; or on a laptop, that of the node that was named."""
        if self.settings.node_name and self.names_any_node:
            return Cluster(self.admin_api(), self.settings.node_name)
        with self.suggesting_another_machine():
            return self.cluster.anyhow() if reporting else self.cluster()

    @contextmanager
    def suggesting_another_machine(self) -> Iterator[None]:
        """With no kubelet here, whoever runs a command that works from afar may well be on a laptop."""
        try:
            yield
        except NoKubeletError as error:
            name = self.settings.node_name
            if name and not self.sysroot.root and not find_unit(self.sysroot):
                raise _no_kubeconfig(name) from None
            raise NoKubeletError(f"{error} For another machine, give its NODE and a kubeconfig.") from None

    def node_elsewhere(self) -> Node | None:
        """The Node that was named, unless it is, or may be, this machine's."""
        if not self.settings.node_name or self.sysroot.root:
            return None
        is_a_node = bool(find_running(self.sysroot) or find_unit(self.sysroot))
        if is_a_node and not self.names_any_node:
            return None
        try:
            node = Cluster(self.admin_api(), self.settings.node_name).fetch_node()
        except HotplugError:
            if is_a_node:
                return None
            raise
        hostname = self.sysroot.read_optional("/proc/sys/kernel/hostname") or ""
        return (
            None
            if is_a_node and (node.boot == boot_id(self.sysroot) or node.name == hostname.lower())
            else node
        )

    def is_this_machine(self, node: Node) -> bool:
        try:
            return node.boot == boot_id(self.sysroot) and self.kubelets.current() is not None
        except InputError:  # a kubelet runs here, and its files cannot be read
            return True
        except HotplugError:
            return False

    def requests(self, cluster: Cluster) -> RequestClient:
        local = self.one_shot if self.is_this_machine(cluster.fetch_node()) else None
        return RequestClient(cluster, local, self.settings, self.clock)


def _no_kubeconfig(node_name: str) -> NoKubeletError:
    return NoKubeletError(
        f"no kubelet is running on this machine, and there is no kubeconfig to reach {node_name} with. "
        "Give one with --kubeconfig or KUBECONFIG."
    )


def wired(function: Callable[..., None]) -> Callable[..., None]:
    """`common`, with a Wiring as the second argument.

    It has the installed daemon's settings: with others, a command's pass would undo the daemon's work.
    """

    @functools.wraps(function)
    def wrapper(call: Invocation, **arguments: Any) -> None:
        with Wiring(call.sysroot, as_installed(call)) as wiring:
            function(call, wiring, **arguments)

    return common(wrapper)
