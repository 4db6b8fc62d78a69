"""The plugin's threads, started and stopped together."""

import math
import selectors
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import structlog

from hotplug.devices.gate import Gate
from hotplug.devices.inotify import FolderEvents
from hotplug.devices.lists import DeviceList, TicketList
from hotplug.devices.occupancy import PLUGIN_LOCK, occupancy_record
from hotplug.devices.registration import Registration
from hotplug.devices.rules import Rules
from hotplug.devices.scanner import DeviceScanner
from hotplug.devices.starting import Notes
from hotplug.devices.wire import PLUGIN_DIR
from hotplug.host.probes import boot_id
from hotplug.host.store import Record, pass_lock
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.host.uevents import Uevents
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.settings import Settings

_REOPEN = 1.0
log = structlog.get_logger()


def serve(
    sysroot: Sysroot,
    settings: Settings,
    kubelets: KubeletFinder,
    rules: Rules,
    *,
    stop: threading.Event,
    ready: Callable[[], None],
) -> None:
    """Runs until `stop` is set. If a thread dies its error is raised here, for systemd to start afresh."""
    failures: list[Exception] = []
    with ExitStack() as stack:

        def spawn(work: Callable[[threading.Event], None], wake: threading.Event | None = None) -> None:
            def guarded() -> None:
                try:
                    work(stop)
                except Exception as error:
                    failures.append(error)
                    stop.set()

            thread = threading.Thread(target=guarded, daemon=True)
            thread.start()
            if wake:  # the others only listen, and may be blocked in a read
                stack.callback(thread.join, 2)
                stack.callback(wake.set)
                stack.callback(stop.set)

        stack.enter_context(pass_lock(sysroot, PLUGIN_LOCK, wait=2))
        scanner = DeviceScanner(sysroot, rules)
        if rules.devices:
            # The kernel's event comes before udev's properties; udev's never comes without udevd.
            for source in ("kernel", "udev"):
                opener = partial(Uevents, sysroot, subsystems=(), source=source)
                spawn(partial(_relay, opener, [scanner.wake]))
            scanner.refresh()
            spawn(scanner.run, scanner.wake)

        device_lists: list[DeviceList] = list(scanner.device_lists)
        gates: list[Gate] = []
        if rules.slots:
            # The API client is most of the start-up time and memory, and only slots need it.
            from hotplug.devices.tracker import PodTracker

            tracker = stack.enter_context(closing(PodTracker(sysroot, settings, kubelets)))
        for rule in rules.slots:
            record = Record(sysroot, f"slots/{rule.resource}", empty=Notes())
            occupancy = occupancy_record(sysroot, rule.resource)
            gates.append(
                Gate(rule, look=tracker.look, record=record, occupancy=occupancy, boot=boot_id(sysroot))
            )
            device_lists.append(TicketList(rule.resource, admit=gates[-1].admit))

        directory = sysroot.path(PLUGIN_DIR)
        registrations = [stack.enter_context(closing(Registration(each, directory))) for each in device_lists]
        spawn(partial(_relay, partial(FolderEvents, directory), [each.wake for each in registrations]))
        workers: list[Registration | Gate] = [*registrations, *gates]
        for worker in workers:
            spawn(worker.run, worker.wake)
        if gates:
            spawn(partial(tracker.watch, changed=partial(_wake, [gate.wake for gate in gates])))
        ready()
        stop.wait()
    if failures:
        raise failures[0]


def _wake(sleepers: list[threading.Event]) -> None:
    for sleeper in sleepers:
        sleeper.set()


def _relay(
    opener: Callable[[], Uevents | FolderEvents], sleepers: list[threading.Event], stop: threading.Event
) -> None:
    """Events only shorten the sleepers' own timers, so the plugin works without them."""
    while not stop.is_set():
        try:
            with closing(opener()) as events, selectors.PollSelector() as selector:
                selector.register(events, selectors.EVENT_READ)
                while not stop.is_set():
                    _wake(sleepers)
                    while not (stop.is_set() or selector.select(timeout=5)):
                        pass
                    if not stop.is_set():
                        events.drain()
        except HostError as error:
            if not stop.is_set():
                log.warning(str(error), once=True, repeat_after=math.inf)
            _wake(sleepers)
            stop.wait(_REOPEN)
