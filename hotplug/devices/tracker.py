"""What the gates see: tickets from the kubelet, containers from the runtime, readiness from the API."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

import cri
from hotplug.cluster.api import Api
from hotplug.cluster.client import unfinished_pods
from hotplug.cluster.reflector import Reflector
from hotplug.cluster.retry import backoff
from hotplug.devices import messages_pb2 as messages
from hotplug.devices.reports import read_report
from hotplug.devices.starting import Place, PodReport, Run, Sight
from hotplug.devices.wire import call_kubelet
from hotplug.host.probes import CPUS, read_ids
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.errors import HotplugError
from hotplug.model.settings import Settings
from hotplug.reconcile.connections import ClusterConnection, cri_endpoint

_STATUS_TIMEOUT = 1.0
log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Sources:
    pods: Reflector[PodReport]
    runtime: cri.Client
    pod_resources: str


class PodTracker:
    """It connects on first use, since the plugin starts before the kubelet does."""

    def __init__(self, sysroot: Sysroot, settings: Settings, kubelets: KubeletFinder) -> None:
        self._sysroot, self._settings, self._kubelets = sysroot, settings, kubelets
        self._cluster = ClusterConnection(sysroot, settings, kubelets, Api)
        self._lock = threading.Lock()
        self._found: _Sources | None = None
        self._started: dict[str, float] = {}

    def _sources(self) -> _Sources:
        with self._lock:
            if self._found is None:
                kubelet = self._kubelets.current()
                cluster = self._cluster(kubelet)
                selector = unfinished_pods(cluster.node_name)
                self._found = _Sources(
                    Reflector(cluster.api, "/api/v1/pods", selector=selector, read=read_report),
                    cri.Client(
                        cri_endpoint(self._sysroot, self._settings, kubelet),
                        timeout=self._settings.cri_timeout,
                    ),
                    self._sysroot.path(f"{kubelet.config.root_dir}/pod-resources/kubelet.sock"),
                )
            return self._found

    def watch(self, stop: threading.Event, changed: Callable[[], None]) -> None:
        failures = 0
        while not stop.is_set():
            try:
                self._sources().pods.follow(changed, period=self._settings.watch_timeout)
                failures = 0
            except HotplugError as error:
                if not stop.is_set():
                    log.warning("cannot see which pods are Ready", reason=str(error), once=True)
                failures = failures + 1 if self._found else 0
            stop.wait(backoff(failures, self._settings))

    def close(self) -> None:
        if self._found:
            self._found.pods.interrupt()
            self._found.runtime.close()
        self._cluster.close()

    def look(self, resource: str) -> Sight:
        sources = self._sources()
        reports, socket = sources.pods.items(), sources.pod_resources
        listing = call_kubelet(socket, "/v1.PodResourcesLister/List", messages.Empty(), messages.PodList)
        tickets = {
            ticket: Place(f"{pod.namespace}/{pod.name}", container.name)
            for pod in listing.pods
            for container in pod.containers
            for held in container.devices
            if held.resource_name == resource
            for ticket in held.ids
        }
        # A kubelet that has just started lists only the pods that it has got to.
        marked = set(tickets.values()) | {
            Place(pod.label, name) for pod in reports or () for mark, name in pod.marks if mark == resource
        }
        try:
            running = self._running(sources.runtime, marked)
        except cri.CriError as error:
            raise HotplugError(f"the container runtime: {error}") from None
        return Sight(
            now=time.time(),
            cpus=len(read_ids(self._sysroot, f"{CPUS}/online")),
            tickets=tickets,
            running=running,
            pods=None if reports is None else {pod.label: pod for pod in reports},
        )

    def _running(self, runtime: cri.Client, marked: set[Place]) -> tuple[Run, ...]:
        containers, known, runs = runtime.running_containers(), self._started, []
        started = {each.id: known[each.id] for each in containers if each.id in known}
        for container in containers:
            place = Place(f"{container.pod_namespace}/{container.pod_name}", container.name)
            if place not in marked:
                continue
            if container.id not in started:
                started[container.id] = _start_time(runtime, container.id, place)
            runs.append(Run(container.id, place, started[container.id]))
        self._started = started
        return tuple(runs)


def _start_time(runtime: cri.Client, container_id: str, place: Place) -> float:
    """If the runtime cannot say, now. That may lengthen this one's turn, and closes no other slot."""
    try:
        return runtime.container_status(container_id, timeout=_STATUS_TIMEOUT).started_at / 1e9
    except cri.CriError as error:
        if not error.not_found:
            log.warning(
                "a start is timed from now, as its status is unknown", pod=place.pod, reason=str(error)
            )
        return time.time()
