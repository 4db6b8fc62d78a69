from itertools import repeat
from types import SimpleNamespace

import pytest

from hotplug.host.sysroot import HostError, Sysroot
from hotplug.host.uevents import Uevents


class Sending(Sysroot):
    def __init__(self, subsystems):
        super().__init__()
        self._events = (SimpleNamespace(subsystem=name) for name in subsystems)

    def uevent_monitor(self, source):
        return SimpleNamespace(poll=lambda timeout: next(self._events, None))


@pytest.mark.parametrize(
    ("sent", "wanted", "expected"),
    [
        (["net", "queues", "cpuid"], ("cpu", "memory"), False),
        (["net", "memory", "queues"], ("cpu", "memory"), True),
        (["cpu", "memory", "cpu"], ("cpu", "memory"), True),
        (["net"], (), True),
    ],
)
def test_only_events_of_our_subsystems_count_and_all_are_taken(sent, wanted, expected):
    events = Uevents(Sending(sent), wanted)
    assert (events.drain(), events.drain()) == (expected, False)


def test_an_endless_storm_does_not_keep_the_caller():
    assert not Uevents(Sending(repeat("net"))).drain()


def test_an_overflow_is_an_error():
    def overflowing():
        yield "net"
        raise OSError("Error while polling fd: 3")

    with pytest.raises(HostError, match="events were lost"):
        Uevents(Sending(overflowing())).drain()
