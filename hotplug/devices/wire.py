"""The kubelet's device plugin (v1beta1) and pod resources (v1) APIs, as far as the plugin speaks them."""

from typing import Any
from urllib.parse import quote

import grpc

from cri.schema import build_messages
from hotplug.model.errors import HotplugError
from hotplug.model.text import printable

PLUGIN_DIR = "/var/lib/kubelet/device-plugins"
"""A constant of the kubelet's: its --root-dir does not move it."""

messages = build_messages(
    "v1beta1",
    {
        "Empty": {},
        "RegisterRequest": {1: "version", 2: "endpoint", 3: "resource_name", 4: "options Options"},
        "Options": {1: "pre_start_required bool", 2: "get_preferred_allocation_available bool"},
        "DeviceList": {1: "devices []Device"},
        "Device": {1: "id", 2: "health", 3: "topology Topology"},
        "Topology": {1: "nodes []NumaNode"},
        "NumaNode": {1: "id int64"},
        "PreferenceRequest": {1: "containers []Choice"},
        "Choice": {1: "available []string", 2: "required []string", 3: "size int32"},
        "PreferenceResponse": {1: "containers []Ids"},
        "Ids": {1: "ids []string"},
        "AllocateRequest": {1: "containers []Ids"},
        "AllocateResponse": {1: "containers []Allocation"},
        "Allocation": {1: "envs map", 3: "devices []DeviceSpec"},
        "DeviceSpec": {1: "container_path", 2: "host_path", 3: "permissions"},
        "PodList": {1: "pods []Pod"},
        "Pod": {1: "name", 2: "namespace", 3: "containers []Container"},
        "Container": {1: "name", 2: "devices []HeldDevices"},
        "HeldDevices": {1: "resource_name", 2: "ids []string"},
    },
)

_OPTIONS = (
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.use_local_subchannel_pool", 1),
)


def call_kubelet(socket: str, method: str, request: Any, answer: Any) -> Any:
    """On a new connection each time, so that a restarted kubelet is reached with no backoff."""
    with grpc.insecure_channel(f"unix:{quote(socket)}", options=_OPTIONS) as channel:
        try:
            return answer.FromString(channel.unary_unary(method)(request.SerializeToString(), timeout=10))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                raise HotplugError(f"no kubelet answers on {socket}.") from None
            raise HotplugError(f"{socket}: {method}: {printable(error.details(), 300)}") from None
