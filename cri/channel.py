"""Unary calls on a unix socket, each with a deadline."""

import threading
from typing import TypeAlias, TypeVar
from urllib.parse import quote

import grpc
from google.protobuf.message import DecodeError, Message

from cri import wire
from cri.errors import CriError

Reply = TypeVar("Reply", bound=Message)
_Stub: TypeAlias = "grpc.UnaryUnaryMultiCallable[bytes, bytes]"

MESSAGE_LIMIT = ("grpc.max_receive_message_length", 16 << 20)
"""The kubelet's own limit."""
_OPTIONS = (
    # By default grpcio sends the escaped socket path, which strict servers reject.
    ("grpc.default_authority", "localhost"),
    MESSAGE_LIMIT,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # A shared subchannel would hand its backoff on to the next channel.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


def open_channel(socket: str) -> grpc.Channel:
    return grpc.insecure_channel(f"unix:{quote(socket)}", options=_OPTIONS)


class Channel:
    """Connects on first use, and lets go of a runtime that is away.

    So nothing dials in the background, and the first call after a restart waits out no backoff.
    """

    def __init__(self, path: str, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._stubs: dict[str, _Stub] = {}

    def call(self, method: str, request: Message, reply: type[Reply], timeout: float | None = None) -> Reply:
        data = self._send(method, request.SerializeToString(), self._timeout if timeout is None else timeout)
        try:
            return reply.FromString(data)
        except DecodeError:
            raise CriError(method, "INTERNAL", f"the answer from {self._path} cannot be decoded") from None

    def _send(self, method: str, request: bytes, timeout: float, *, repeat: bool = True) -> bytes:
        channel, stub, fresh = self._connect(method)
        try:
            return stub(request, timeout=timeout)
        except grpc.RpcError as error:
            code, detail = error.code().name, error.details() or ""
        except ValueError:  # Another thread closed the channel.
            code, detail = "UNAVAILABLE", "the connection was closed"
        if code == "UNAVAILABLE":
            self.close(only=channel)
            if repeat and not fresh:
                # An idle connection learns of a restart only now. Every call here can be repeated.
                return self._send(method, request, timeout, repeat=False)
            if "failed to connect" in detail:
                detail = f"cannot connect to {self._path}"
        elif code == "DEADLINE_EXCEEDED":
            detail = f"no answer from {self._path} in {timeout:g} s"
        raise CriError(method, code, detail)

    def close(self, *, only: grpc.Channel | None = None) -> None:
        with self._lock:
            if self._channel is not None and only in (None, self._channel):
                self._channel.close()
                self._channel = None

    def _connect(self, method: str) -> tuple[grpc.Channel, _Stub, bool]:
        with self._lock:
            fresh = self._channel is None
            if self._channel is None:
                self._channel = open_channel(self._path)
                self._stubs = {
                    name: self._channel.unary_unary(f"/{wire.SERVICE}/{name}") for name in wire.METHODS
                }
            return self._channel, self._stubs[method], fresh
