"""The queue for one resource's startup slots."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
import structlog

from hotplug.devices.occupancy import Occupancy
from hotplug.devices.rules import SlotRule
from hotplug.devices.starting import Notes, Place, Sight, revise, starting, with_grant
from hotplug.host.store import Record
from hotplug.model.errors import HotplugError
from hotplug.model.text import counted

PATIENCE = 25.0
"""The kubelet gives up on a call after 30 s. An error before that says why the pod waits."""
_STOPPING = "the plugin is stopping"
_BUSY_INTERVAL = 1.0
_REST = 0.1  # the kubelet's limit on pod resources calls is shared with every other client
log = structlog.get_logger()


@dataclass(eq=False, slots=True)
class _Call:
    ticket: str
    active: Callable[[], bool]
    answered: threading.Event = field(default_factory=threading.Event)
    refusal: str | None = None


class Gate:
    def __init__(
        self,
        rule: SlotRule,
        *,
        look: Callable[[str], Sight],
        record: Record[Notes],
        occupancy: Record[Occupancy],
        boot: str,
        patience: float = PATIENCE,
    ) -> None:
        self.wake = threading.Event()
        self._rule = rule
        self._look = look
        self._record = record
        self._occupancy = occupancy
        self._boot = boot
        self._patience = patience
        self._notes = record.load(boot)
        self._lock = threading.Lock()
        self._calls: list[_Call] = []
        self._stopped = False
        self._line: dict[str, None] = {}
        """Pods in the order that they first asked. A pod keeps its place between the kubelet's tries."""
        self._holders: frozenset[str] | None = None
        self._why = "the node has not been looked at yet"
        self._log = log.bind(resource=rule.resource)

    @property
    def waiting(self) -> int:
        return len(self._calls)

    def admit(self, ticket: str, active: Callable[[], bool]) -> None:
        """Returns once the ticket's pod has a slot."""
        call = _Call(ticket, active)
        with self._lock:
            if self._stopped:  # a waiting thread would hold up the process's exit
                raise HotplugError(_STOPPING)
            self._calls.append(call)
        self.wake.set()
        call.answered.wait(self._patience)
        with self._lock:
            if not call.answered.is_set():
                self._answer(call, f"waiting for a startup slot of {self._rule.resource}: {self._why}")
        if call.refusal:
            raise HotplugError(call.refusal)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.wake.clear()
            if self._calls or self._holders != frozenset():
                try:
                    self.step()
                except HotplugError as error:
                    self._log.warning("no slot can be given for now", reason=str(error), once=True)
                    self._why = str(error)
                    last = self._occupancy.load(self._boot)
                    self._occupancy.save(self._boot, msgspec.structs.replace(last, problem=self._why))
                stop.wait(_REST)
            if not stop.is_set():
                self.wake.wait(_BUSY_INTERVAL if self._calls or self._holders != frozenset() else None)
        with self._lock:
            self._stopped = True
            for call in list(self._calls):
                self._answer(call, _STOPPING)

    def step(self) -> None:
        with self._lock:
            calls = list(self._calls)  # a later call's ticket may be missing from this look
        sight = self._look(self._rule.resource)
        limit = self._rule.limit(sight.cpus)
        notes = revise(self._notes, sight, deadline=self._rule.deadline)
        holders = set(starting(notes, sight, deadline=self._rule.deadline))
        for pod in sorted((self._holders or frozenset()) - holders):
            self._log.info("slot freed", pod=pod)
        with self._lock:
            granted = []
            for call, place in self._queue(calls, sight):
                if place.pod in holders or len(holders) < limit:
                    holders.add(place.pod)
                    self._line.pop(place.pod, None)
                    notes = with_grant(notes, sight, place)
                    granted.append(call)
                    self._log.info("slot given", pod=place.pod, starting=len(holders), slots=limit)
            self._notes, self._holders = notes, frozenset(holders)
            self._why = f"{counted(len(holders), 'pod')} starting, {limit} allowed"
            self._record.save(self._boot, notes)  # before any answer, so that a crash cannot forget a grant
            if failure := self._record.failure:
                self._log.warning("grants are kept in memory only", reason=failure, once=True)
            waiting = tuple(pod for pod in self._line if sight.pods is None or pod in sight.pods)
            self._occupancy.save(self._boot, Occupancy(tuple(sorted(holders)), waiting))
            for call in granted:
                self._answer(call, None)

    def _queue(self, calls: list[_Call], sight: Sight) -> list[tuple[_Call, Place]]:
        """The calls that want a slot, longest wait first. The others are answered."""
        queue = []
        for call in calls:
            place = sight.tickets.get(call.ticket)
            if call.answered.is_set():
                continue
            if not call.active():
                self._answer(call, "the kubelet has hung up")
            elif place is None and self._init_container_asks(sight):
                self._log.warning(
                    "an init container's ticket is not queued; move it to an app container", once=True
                )
                self._answer(call, None)
            elif place is None or sight.report(place.pod).terminating:
                self._answer(call, f"no living pod holds {call.ticket} of {self._rule.resource}")
            else:
                self._line.setdefault(place.pod)
                queue.append((call, place))
        listed = {place.pod for place in sight.tickets.values()}
        self._line = {pod: None for pod in self._line if pod in listed}
        order = {pod: position for position, pod in enumerate(self._line)}
        return sorted(queue, key=lambda entry: order[entry[1].pod])

    def _init_container_asks(self, sight: Sight) -> bool:
        """The kubelet never says whose such a ticket is, so nothing could free its slot."""
        pods = (sight.pods or {}).values()
        return any(self._rule.resource in pod.init_marks and not pod.ready for pod in pods)

    def _answer(self, call: _Call, refusal: str | None) -> None:
        call.refusal = refusal
        self._calls.remove(call)
        call.answered.set()
