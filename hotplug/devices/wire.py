"""Calling the kubelet on one of its sockets. The messages are in messages.proto."""

import grpc
from google.protobuf.message import Message

from cri.channel import Reply, open_channel
from hotplug.model.errors import HotplugError
from hotplug.model.text import printable

PLUGIN_DIR = "/var/lib/kubelet/device-plugins"
"""A constant of the kubelet's: its --root-dir does not move it."""


def call_kubelet(socket: str, method: str, request: Message, answer: type[Reply]) -> Reply:
    """On a new connection each time, so that a restarted kubelet is reached with no backoff."""
    with open_channel(socket) as channel:
        stub: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
        try:
            return answer.FromString(stub(request.SerializeToString(), timeout=10))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                raise HotplugError(f"no kubelet answers on {socket}.") from None
            raise HotplugError(f"{socket}: {method}: {printable(error.details(), 300)}") from None
