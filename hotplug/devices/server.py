"""The gRPC service that the kubelet calls, on one socket for one resource."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import Message

from cri.channel import MESSAGE_LIMIT
from hotplug.devices import messages_pb2 as messages
from hotplug.devices.lists import TICKETS, DeviceList
from hotplug.model.errors import HotplugError, InputError

_LONGEST_SOCKET = 107


def identity(path: str) -> tuple[int, int] | None:
    """Tells a file from a new one of the same name, which may well reuse its inode."""
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns


class Server:
    def __init__(self, device_list: DeviceList, socket: str, *, stream_ended: Callable[[], None]) -> None:
        if len(os.fsencode(socket)) > _LONGEST_SOCKET:
            raise InputError(f"{socket}: too long for a socket's path. Use a shorter --sysroot.")
        self._device_list = device_list
        self._socket = socket
        self._stream_ended = stream_ended
        self._streams: set[object] = set()
        self.was_watched = False
        # Threads are made on demand. Every queued pod holds one, and Allocate must never wait behind them.
        self._threads = ThreadPoolExecutor(TICKETS + 16, thread_name_prefix="kubelet-call")
        self._server = grpc.server(
            self._threads,
            handlers=[self._handlers()],
            options=[MESSAGE_LIMIT],
        )
        try:
            os.makedirs(os.path.dirname(socket), mode=0o750, exist_ok=True)
            with suppress(FileNotFoundError):
                os.unlink(socket)
            self._server.add_insecure_port(f"unix:{socket}")
        except (OSError, RuntimeError) as error:
            reason = getattr(error, "strerror", "the socket cannot be bound")
            raise HotplugError(f"{socket}: {reason}. Run as root.") from None
        self._identity = identity(socket)
        self._server.start()

    @property
    def reachable(self) -> bool:
        """A starting kubelet deletes every plugin's socket."""
        return self._identity is not None and identity(self._socket) == self._identity

    @property
    def watched(self) -> bool:
        return bool(self._streams)

    def stop(self) -> None:
        self._server.stop(None).wait()
        self._threads.shutdown(wait=False)

    def _handlers(self) -> grpc.GenericRpcHandler:
        def unary(answer: Callable[[Any, grpc.ServicerContext], Message], request: type[Message]) -> Any:
            def handle(message: Message, context: grpc.ServicerContext) -> bytes:
                try:
                    return answer(message, context).SerializeToString()
                except HotplugError as error:
                    context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))

            return grpc.unary_unary_rpc_method_handler(handle, request.FromString)

        return grpc.method_handlers_generic_handler(
            "v1beta1.DevicePlugin",
            {
                "GetDevicePluginOptions": unary(lambda *_: self._device_list.options, messages.Empty),
                "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
                "GetPreferredAllocation": unary(self._prefer, messages.PreferenceRequest),
                "Allocate": unary(self._allocate, messages.AllocateRequest),
                "PreStartContainer": unary(self._before_start, messages.Ids),
            },
        )

    def _list_and_watch(self, _request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        def ended() -> None:
            self._streams.discard(context)
            self._device_list.nudge()
            self._stream_ended()

        self._streams.add(context)
        self.was_watched = True
        if not context.add_callback(ended):
            ended()
        for listing in self._device_list.follow(context.is_active):
            yield listing.SerializeToString()

    def _prefer(self, request: messages.PreferenceRequest, _context: grpc.ServicerContext) -> Message:
        choices = (
            self._device_list.prefer(each.available, each.required, each.size) for each in request.containers
        )
        return messages.PreferenceResponse(containers=[{"ids": ids} for ids in choices])

    def _allocate(self, request: messages.AllocateRequest, _context: grpc.ServicerContext) -> Message:
        answers = [self._device_list.allocate(each.ids) for each in request.containers]
        return messages.AllocateResponse(containers=answers)

    def _before_start(self, request: messages.Ids, context: grpc.ServicerContext) -> Message:
        self._device_list.before_start(request.ids, context.is_active)
        return messages.Empty()
