"""Keep the offers true to the machine."""

import math
import threading

import structlog

from hotplug.devices.inventory import scan
from hotplug.devices.lists import DeviceOffer
from hotplug.devices.rules import Rules
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.model.text import some

_SETTLE = 0.05
_UNPROMPTED = 10.0  # mknod and ln send no event
log = structlog.get_logger()


class DeviceScanner:
    def __init__(self, sysroot: Sysroot, rules: Rules) -> None:
        self.wake = threading.Event()
        self._sysroot = sysroot
        self._rules = rules
        self._lock = threading.Lock()
        resources = dict.fromkeys(rule.resource for rule in rules.devices)
        self.device_lists = [DeviceOffer(resource, look_again=self.refresh) for resource in resources]

    def run(self, stop: threading.Event) -> None:
        while True:
            self.wake.wait(_UNPROMPTED)
            if stop.wait(_SETTLE):
                return
            self.wake.clear()
            self.refresh()

    def refresh(self) -> None:
        with self._lock:
            try:
                inventory = scan(self._sysroot, self._rules)
            except HostError as error:  # a failed read is not an unplug
                log.warning(f"{error} The devices on offer stay as they were.", once=True)
                return
            for device_list in self.device_lists:
                before = {device.id for device in device_list.devices}
                device_list.update(inventory.of(device_list.resource))
                after = {device.id for device in device_list.devices}
                for what, ids in (("devices added", after - before), ("devices removed", before - after)):
                    if ids:
                        log.info(what, resource=device_list.resource, ids=some(sorted(ids)), total=len(after))
            for warning in inventory.warnings:
                log.warning(warning, once=True, repeat_after=math.inf)
