"""Keep one resource registered with whichever kubelet is running."""

import hashlib
import os
import threading
import time

import structlog

from hotplug.devices import messages_pb2 as messages
from hotplug.devices.lists import DeviceList
from hotplug.devices.server import Server, identity
from hotplug.devices.wire import call_kubelet
from hotplug.model.errors import HotplugError

_FIRST_RETRY, _LAST_RETRY = 0.01, 1.0
_STREAM_WAIT = 10
_PARTING = 0.25
log = structlog.get_logger()


class Registration:
    """Speed matters: a starting kubelet fails every stopped pod whose device is not yet listed."""

    def __init__(self, device_list: DeviceList, directory: str) -> None:
        self.wake = threading.Event()
        self._device_list = device_list
        name = hashlib.sha256(device_list.resource.encode()).hexdigest()[:10]
        self._socket = f"{directory}/hotplug-{name}.sock"
        self._kubelet_socket = f"{directory}/kubelet.sock"
        self._kubelet: tuple[int, int] | None = None
        """The one that took the registration."""
        self._registered_at = 0.0
        self._server = self._serve()

    def _serve(self) -> Server:
        return Server(self._device_list, self._socket, stream_ended=self.wake.set)

    def run(self, stop: threading.Event) -> None:
        delay = _FIRST_RETRY
        while not stop.is_set():
            try:
                self._ensure(stop)
                delay = _LAST_RETRY
            except HotplugError as error:
                delay = min(delay * 2, _LAST_RETRY)
                log.warning(
                    "not registered yet", resource=self._device_list.resource, reason=str(error), once=True
                )
            if self.wake.wait(delay):
                self.wake.clear()
                delay = _FIRST_RETRY

    def close(self) -> None:
        self._server.stop()

    def _ensure(self, stop: threading.Event) -> None:
        server, kubelet = self._server, identity(self._kubelet_socket)
        if self._kubelet:
            age = time.monotonic() - self._registered_at
            expected = age < (_LAST_RETRY if server.was_watched else _STREAM_WAIT)
            if kubelet == self._kubelet and server.reachable and (server.watched or expected):
                return
        if self._kubelet or not server.reachable:
            self._kubelet, watched = None, server.watched
            server.stop()
            if watched:  # when the kubelet sees the old stream end, it drops whoever has the name by then
                stop.wait(_PARTING)
            self._server = self._serve()
            kubelet = identity(self._kubelet_socket)
        if kubelet is None:
            raise HotplugError(f"no kubelet answers on {self._kubelet_socket}.")
        request = messages.RegisterRequest(
            version="v1beta1",
            endpoint=os.path.basename(self._socket),
            resource_name=self._device_list.resource,
            options=self._device_list.options,
        )
        call_kubelet(self._kubelet_socket, "/v1beta1.Registration/Register", request, messages.Empty)
        self._kubelet, self._registered_at = kubelet, time.monotonic()
        log.info("registered with the kubelet", resource=self._device_list.resource)
