"""The kubelet's side of the device plugin API."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import grpc

from cri.channel import open_channel
from hotplug.model.errors import HotplugError
from hotplug.sim import plugins_pb2 as messages
from hotplug.sim.api.server import ApiServer

DIRECTORY = "var/lib/kubelet/device-plugins"
_POD_RESOURCES = "var/lib/kubelet/pod-resources/kubelet.sock"


class PluginError(HotplugError):
    """The real kubelet would reject the pod, or put off its container's start."""


@dataclass(frozen=True, slots=True)
class Allocation:
    resource: str
    ids: tuple[str, ...]
    files: dict[str, tuple[str, str]]
    """Host path and permissions, by the path in the container."""
    env: dict[str, str]
    container: str


@dataclass(eq=False, slots=True)
class _Plugin:
    channel: grpc.Channel
    options: Any = None
    healthy: dict[str, list[int]] = field(default_factory=dict)

    def call(self, method: str, request: Any = None, timeout: float = 30) -> bytes:
        stub: Any = self.channel.unary_unary(f"/v1beta1.DevicePlugin/{method}")
        try:
            return bytes(stub(request.SerializeToString() if request else b"", timeout=timeout))
        except grpc.RpcError as error:
            raise PluginError(f"{method}: {error.details()}") from None
        except ValueError:
            raise PluginError(f"{method}: the plugin has gone") from None


class Plugins:
    """It serves while the kubelet runs. Pods are named as in `node.pods`."""

    def __init__(self, api: ApiServer) -> None:
        self._api, self._world = api, api.world
        self._server: tuple[grpc.Server, ThreadPoolExecutor] | None = None
        self._plugins: dict[str, _Plugin] = {}
        self._held: dict[str, list[Allocation]] = {}
        self._admitting = threading.Lock()
        self.registrations: list[str] = []

    @property
    def serving(self) -> bool:
        return self._server is not None

    def follow_kubelet(self, running: bool) -> None:
        if running:
            self.start()
        else:
            self.stop()

    def start(self) -> None:
        """As a starting kubelet does, this deletes every socket in the directory."""
        self.stop()
        directory, resources = map(self._world.tree.locate, (DIRECTORY, _POD_RESOURCES))
        for folder in (directory, os.path.dirname(resources)):
            os.makedirs(folder, exist_ok=True)
        for name in os.listdir(directory):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{directory}/{name}")
        services: dict[str, dict[str, Any]] = {
            "v1beta1.Registration": {"Register": grpc.unary_unary_rpc_method_handler(self._register)},
            "v1.PodResourcesLister": {"List": grpc.unary_unary_rpc_method_handler(self._list)},
        }
        pool = ThreadPoolExecutor(8, "sim-plugins")
        server = grpc.server(pool, [grpc.method_handlers_generic_handler(*each) for each in services.items()])
        for socket in (resources, f"{directory}/kubelet.sock"):
            server.add_insecure_port(f"unix:{quote(socket)}")
        server.start()
        self._server = server, pool

    def stop(self) -> None:
        if self._server:
            (server, pool), self._server = self._server, None
            server.stop(0).wait()
            pool.shutdown()
        while self._plugins:
            self._plugins.popitem()[1].channel.close()

    def healthy(self, resource: str) -> dict[str, list[int]]:
        """NUMA nodes by device ID, as last listed."""
        plugin = self._plugins.get(resource)
        return plugin.healthy if plugin else {}

    def admit(self, pod: str, resource: str, amount: int = 1, container: str = "main") -> Allocation:
        with self._admitting:
            given = (held for of_pod in self._held.values() for held in of_pod)
            taken = {each for held in given if held.resource == resource for each in held.ids}
            free = [each for each in self.healthy(resource) if each not in taken]
            if len(free) < amount:
                raise PluginError(
                    f"UnexpectedAdmissionError: {len(free)} of {resource} free, {amount} wanted"
                )
            plugin, ids = self._plugins[resource], free[:amount]
            if plugin.options.get_preferred_allocation_available:
                choice = {"available_deviceIDs": free, "allocation_size": amount}
                asked = messages.PreferredAllocationRequest(container_requests=[choice])
                reply = messages.PreferredAllocationResponse.FromString(
                    plugin.call("GetPreferredAllocation", asked)
                )
                ids = list(reply.container_responses[0].devices_ids)
            request = messages.AllocateRequest(container_requests=[{"devices_ids": ids}])
            (answer,) = messages.AllocateResponse.FromString(
                plugin.call("Allocate", request)
            ).container_responses
            files = {each.container_path: (each.host_path, each.permissions) for each in answer.devices}
            allocation = Allocation(resource, tuple(ids), files, dict(answer.envs), container)
            self._held.setdefault(pod, []).append(allocation)
            return allocation

    def pre_start(self, pod: str, *, timeout: float = 30) -> None:
        """Returns when the pod's container may be created."""
        for held in self._held.get(pod, ()):
            plugin = self._plugins.get(held.resource)
            if plugin is None:
                raise PluginError(f"no plugin serves {held.resource}")
            if plugin.options.pre_start_required:
                plugin.call("PreStartContainer", messages.DeviceIDs(devices_ids=held.ids), timeout)

    def release(self, pod: str) -> None:
        """The plugin is never told."""
        with self._admitting:
            self._held.pop(pod, None)

    def _register(self, data: bytes, context: grpc.ServicerContext) -> bytes:
        request = messages.RegisterRequest.FromString(data)
        if request.version != "v1beta1" or "/" in request.endpoint or "/" not in request.resource_name:
            context.abort(grpc.StatusCode.UNKNOWN, "unsupported version, endpoint or resource name")
        socket = self._world.tree.locate(f"{DIRECTORY}/{request.endpoint}")
        plugin = _Plugin(open_channel(socket))
        try:
            plugin.options = messages.DevicePluginOptions.FromString(plugin.call("GetDevicePluginOptions"))
        except PluginError as error:
            plugin.channel.close()
            context.abort(grpc.StatusCode.UNKNOWN, str(error))
        self._plugins[request.resource_name] = plugin
        self.registrations.append(request.resource_name)
        self._world.spawn(self._follow, request.resource_name, plugin)
        return b""

    def _follow(self, resource: str, plugin: _Plugin) -> None:
        listed = 0
        with contextlib.suppress(grpc.RpcError, ValueError):
            stub: Any = plugin.channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")
            for data in stub(b""):
                devices = messages.ListAndWatchResponse.FromString(data).devices
                plugin.healthy = {
                    each.ID: [node.ID for node in each.topology.nodes]
                    for each in devices
                    if each.health == "Healthy"
                }
                listed = len(devices)
                self._report(resource, listed, len(plugin.healthy))
        plugin.channel.close()
        if self._plugins.get(resource) is plugin:
            self._plugins.pop(resource, None)
            self._report(resource, listed, 0)

    def _report(self, resource: str, capacity: int, allocatable: int) -> None:
        status = {"capacity": {resource: str(capacity)}, "allocatable": {resource: str(allocatable)}}
        with self._world.lock:
            if self._server and self._api.up and self._api.registered:
                agent = f"kubelet/v{self._api.version}"
                self._api.patch_node(self._api.node_name, {"status": status}, agent=agent, status=True)

    def _list(self, _request: bytes, _context: grpc.ServicerContext) -> bytes:
        reply = messages.ListPodResourcesResponse()
        for pod, of_pod in list(self._held.items()):
            namespace, _, name = pod.rpartition("/")
            entry = reply.pod_resources.add(name=name, namespace=namespace or "default")
            for held in of_pod:
                container = entry.containers.add(name=held.container)
                container.devices.add(resource_name=held.resource, device_ids=held.ids)
        return bytes(reply.SerializeToString())
