"""What one resource offers the kubelet. Nothing here knows who holds a device: only the kubelet does."""

import heapq
import re
import threading
from collections.abc import Callable, Iterator, Sequence

from hotplug.devices import messages_pb2 as messages
from hotplug.devices.inventory import Device
from hotplug.model.errors import HotplugError

TICKETS = 1000
"""More than any node has pods."""


class DeviceList:
    """A list that streams can follow."""

    def __init__(self, resource: str, options: messages.Options) -> None:
        self.resource = resource
        self.options = options
        self._changed = threading.Condition()
        self._listing = messages.DeviceList()

    def _publish(self, listing: messages.DeviceList) -> None:
        with self._changed:
            self._listing = listing
            self._changed.notify_all()

    def follow(self, active: Callable[[], bool]) -> Iterator[messages.DeviceList]:
        """The list at once, and again at each change. Call `nudge` when `active` turns false."""
        sent = None
        while True:
            with self._changed:
                while active() and self._listing is sent:
                    self._changed.wait()
                sent = self._listing
            if not active():
                return
            yield sent

    def nudge(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def allocate(self, ids: Sequence[str]) -> messages.Allocation:
        return messages.Allocation()

    def prefer(self, available: Sequence[str], required: Sequence[str], size: int) -> list[str]:
        return list(dict.fromkeys([*required, *available]))[:size]

    def before_start(self, ids: Sequence[str], active: Callable[[], bool]) -> None:
        """Returns when the container may start; raises HotplugError for the kubelet to ask again."""


class DeviceOffer(DeviceList):
    def __init__(self, resource: str, *, look_again: Callable[[], None]) -> None:
        super().__init__(resource, messages.Options(get_preferred_allocation_available=True))
        self.devices: tuple[Device, ...] = ()
        self._by_id: dict[str, Device] = {}
        self._look_again = look_again

    def update(self, devices: tuple[Device, ...]) -> None:
        if devices == self.devices:
            return
        self.devices = devices
        self._by_id = {share: device for device in devices for share in device.shares}
        listing = messages.DeviceList()
        for share, device in self._by_id.items():
            entry = listing.devices.add(id=share, health="Healthy")
            if device.numa_node is not None:
                entry.topology.nodes.add(id=device.numa_node)
        self._publish(listing)

    def allocate(self, ids: Sequence[str]) -> messages.Allocation:
        # A refusal fails the pod for good, so it is never made on an old look.
        if not self._by_id.keys() >= set(ids):
            self._look_again()
        known = self._by_id
        if missing := [each for each in ids if each not in known]:
            raise HotplugError(f"{self.resource}: {missing[0]} has been unplugged.")
        placed: dict[str, Device] = {}
        for device in sorted({known[each] for each in ids}, key=lambda device: device.id):
            path, number = device.container_path, 0
            while path in placed:
                number += 1
                path = f"{device.container_path}{number}"
            placed[path] = device
        return messages.Allocation(
            envs={"DEVICES_" + re.sub(r"\W", "_", self.resource).upper(): ",".join(placed)},
            devices=[
                {"container_path": path, "host_path": device.host_path, "permissions": device.permissions}
                for path, device in placed.items()
            ],
        )

    def prefer(self, available: Sequence[str], required: Sequence[str], size: int) -> list[str]:
        """Different devices before two shares of one, and the device with most shares free first."""
        chosen = list(required)
        free: dict[str, list[str]] = {}
        for share in sorted(set(available) - set(required), reverse=True):
            free.setdefault(share.partition("#")[0], []).append(share)
        held = [share.partition("#")[0] for share in required]
        heap = [(held.count(device), -len(shares), device) for device, shares in free.items()]
        heapq.heapify(heap)
        while heap and len(chosen) < size:
            taken, _, device = heapq.heappop(heap)
            chosen.append(free[device].pop())
            if free[device]:
                heapq.heappush(heap, (taken + 1, -len(free[device]), device))
        return chosen


class TicketList(DeviceList):
    """A device cannot be taken back from a pod, so it is only a ticket to queue with, and never the slot."""

    def __init__(self, resource: str, *, admit: Callable[[str, Callable[[], bool]], None]) -> None:
        super().__init__(resource, messages.Options(pre_start_required=True))
        self._admit = admit
        tickets = [{"id": f"ticket-{number}", "health": "Healthy"} for number in range(TICKETS)]
        self._publish(messages.DeviceList(devices=tickets))

    def before_start(self, ids: Sequence[str], active: Callable[[], bool]) -> None:
        if ids:
            self._admit(min(ids), active)
