import socket
from unittest.mock import Mock

import pytest
import pyudev

from hotplug.host.sysroot import Sysroot
from hotplug.host.uevents import Uevents


@pytest.mark.parametrize(
    ("sent", "wanted", "expected"),
    [
        (["net", "queues", "cpuid"], ("cpu", "memory"), False),
        (["net", "memory", "queues"], ("cpu", "memory"), True),
        (["net"], (), True),
    ],
)
def test_only_events_of_our_subsystems_count_and_all_are_taken(monkeypatch, tmp_path, sent, wanted, expected):
    kernel, ours = socket.socketpair(type=socket.SOCK_DGRAM)
    monkeypatch.setattr(pyudev, "Context", Mock())
    monkeypatch.setattr(pyudev.Monitor, "from_netlink", lambda *_, **__: Mock(fileno=ours.fileno))
    with kernel, ours:
        events = Uevents(Sysroot(tmp_path), wanted)
        for name in sent:
            kernel.send(f"add@/devices/x\0ACTION=add\0SUBSYSTEM={name}\0SEQNUM=1\0".encode())
        assert (events.drain(), events.drain()) == (expected, False)
