"""The one machine cache: which machine is each Node's, what it was last read as, and its host's memory.

Each hypervisor is listed once for all nodes. Nothing here waits: a question that has no answer yet starts
the call that will bring it, and `changed` tells of its arrival. So a hypervisor or a machine that hangs holds
up only its own nodes.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hotplug.cluster.clock import ClusterClock
from hotplug.model.errors import HotplugError
from hotplug.model.vm import (
    HypervisorError,
    MachineError,
    MachineGoneError,
    MachineRef,
    NodeIdentity,
    VirtualMachine,
)
from hotplug.planning.resizing.matching import Reply, choose, match_all, require_identity
from hotplug.planning.resizing.snapshot import Found
from hotplug.resize.hypervisors import Connections, Hypervisor, Spawn, in_thread
from hotplug.resize.ledger import HostLedger
from hotplug.resize.poller import ANSWER_TIMEOUT, Answer, HypervisorPoller

_LOOK_AGAIN = 60
"""How often it looks for a machine that it has not found."""


class LastReading(NamedTuple):
    vm: VirtualMachine | None
    is_current: bool
    fails: bool
    error: HotplugError | None = None
    """None too for a call that hangs."""


@dataclass(slots=True)
class _Entry:
    identity: NodeIdentity
    since: float
    """Only what was asked after this can show that it has no machine."""
    sought_at: float | None = None
    finds: dict[str, Answer[list[VirtualMachine]]] = field(default_factory=dict)
    """By hypervisor, for those that cannot list."""
    place: tuple[str, str] | None = None
    reading: Answer[VirtualMachine] = field(default_factory=Answer)
    version: tuple[object, float] = None, -math.inf
    """What the reader last knew of the node, and since when."""


@dataclass(frozen=True, slots=True)
class _Index:
    """One hypervisor's machines by node, and the nodes that claim each."""

    machines: dict[str, list[MachineRef]]
    owners: dict[str, set[str]]


class MachineCache:
    def __init__(
        self,
        hypervisors: Iterable[Hypervisor],
        clock: ClusterClock,
        *,
        needs_name: bool = False,
        duplicate_uuid_wait: float = ANSWER_TIMEOUT,
        changed: Callable[[], None] = lambda: None,
        failed: Callable[[str, str, HotplugError], None] = lambda hypervisor, node, error: None,
        spawn: Spawn = in_thread,
    ) -> None:
        """A machine that is found waits `duplicate_uuid_wait` seconds for the other hypervisors."""
        self._clock, self._needs_name, self._wait = clock, needs_name, duplicate_uuid_wait
        self._changed, self._failed, self.spawn = changed, failed, spawn
        self.ledger = HostLedger()
        self._lock = threading.RLock()
        self._pollers = {
            each.name: HypervisorPoller(each, clock, lock=self._lock, spawn=spawn, answered=self._answered)
            for each in hypervisors
        }
        self._entries: dict[str, _Entry] = {}
        self._indexes: dict[str, _Index] = {}

    def close(self) -> None:
        for poller in self._pollers.values():
            poller.close()

    def connections(self, hypervisor: str) -> Connections:
        return self._pollers[hypervisor].connections

    def set_nodes(self, nodes: Iterable[NodeIdentity]) -> None:
        """Every Node of the cluster, as any of them may claim a machine."""
        with self._lock:
            names = {self._entry(each).identity.node for each in nodes}
            for name in self._entries.keys() - names:
                del self._entries[name]
                self._indexes.clear()

    def look_up(self, node: NodeIdentity) -> Found | HotplugError | None:
        """The node's machine, or why it has none that may be touched. None while that is being asked."""
        try:
            require_identity(node)
            with self._lock:
                replies = self._replies(self._entry(node))
            return None if replies is None else choose(node, replies, needs_name=self._needs_name)
        except HotplugError as error:
            return error

    def read(
        self, node: str, found: Found, *, version: object, refresh: bool = True, max_age: float = math.inf
    ) -> LastReading:
        """The machine as it was last read. It is read again when `version` changes, or after `max_age`."""
        poller = self._pollers[found.hypervisor]
        with self._lock:
            entry = self._entries[node]
            answer = self._reading(entry, found.hypervisor, found.machine)
            if entry.version[0] != version:
                entry.version = version, self._clock.uptime()
            since = entry.version[1]
            if refresh:
                wanted = max(since, self._clock.uptime() - max_age)
                poller.ask(answer, lambda driver: driver.read(found.machine), since=wanted)
            fails = answer.error is not None or poller.hangs(answer)
            return LastReading(
                answer.value, is_current=answer.asked_at >= since, fails=fails, error=answer.error
            )

    def note(self, node: str, hypervisor: str, vm: VirtualMachine, *, asked_at: float) -> None:
        """Take in a resize's own reading."""
        self._report(hypervisor, vm, asked_at)
        with self._lock:
            if entry := self._entries.get(node):
                self._pollers[hypervisor].note(self._reading(entry, hypervisor, vm), vm, asked_at=asked_at)

    def note_error(self, node: str, hypervisor: str, error: HotplugError) -> None:
        now = self._clock.uptime()
        with self._lock:
            if isinstance(error, MachineGoneError) and node in self._entries:
                self._entries[node].since = now
                pollers = list(self._pollers.values())
            elif isinstance(error, HypervisorError) and not isinstance(error, MachineError):
                pollers = [self._pollers[hypervisor]]  # the listing shows whether it is down
            else:
                return
        for poller in pollers:
            poller.list_machines(since=now)

    def start_due(self) -> None:
        for poller in self._pollers.values():
            poller.start_due()

    def unreachable(self) -> frozenset[str]:
        """The hypervisors whose listing fails or hangs. A machine's own trouble is not its hypervisor's."""
        pollers = self._pollers.items()
        return frozenset(name for name, each in pollers if each.listing.error or each.hangs(each.listing))

    def health(self) -> dict[str, bool]:
        """One that cannot list is unhealthy too if it fails for every node."""
        unreachable, health = self.unreachable(), {}
        with self._lock:
            for name in self._pollers:
                finds = [entry.finds[name] for entry in self._entries.values() if name in entry.finds]
                health[name] = name not in unreachable and not (finds and all(each.error for each in finds))
        return health

    def _entry(self, node: NodeIdentity) -> _Entry:
        entry = self._entries.get(node.node)
        if entry is None or entry.identity != node:
            entry = self._entries[node.node] = _Entry(node, self._clock.uptime())
            self._indexes.clear()
        return entry

    def _reading(self, entry: _Entry, hypervisor: str, machine: MachineRef) -> Answer[VirtualMachine]:
        if entry.place != (hypervisor, machine.id):
            entry.place, entry.reading = (hypervisor, machine.id), Answer(entry.identity.node)
        return entry.reading

    def _replies(self, entry: _Entry) -> list[Reply] | None:
        now, name = self._clock.uptime(), entry.identity.node
        if entry.sought_at is None:
            entry.sought_at = now
        answers = {each: self._ask(each, entry, -math.inf) for each in self._pollers.values()}
        found = any(name in self._index(each).machines for each in answers)
        if not found:
            since = max(entry.since, now - _LOOK_AGAIN)
            answers = {each: self._ask(each, entry, since) for each in answers}
        patience = self._wait if found else ANSWER_TIMEOUT
        replies = []
        for poller, answer in answers.items():
            index, error = self._index(poller), answer.error
            machines = index.machines.get(name, [])
            if answer.known and (found or answer.asked_at >= entry.since):
                listing = poller.listing.value
                error = None if found else error
                if listing and listing.gaps and not machines:
                    error = MachineError(" ".join(listing.gaps))
            elif not error:
                if now - max(entry.sought_at, entry.since) <= patience:
                    return None
                error = HypervisorError(f"no answer in {patience:g} s.")
            claims = _claims(entry, poller, machines) if machines else []
            rivals = {other for each in claims for other in index.owners[each]}
            replies.append(
                Reply(
                    hypervisor=poller.hypervisor.name,
                    only=poller.hypervisor.only,
                    machines=machines,
                    error=error,
                    rivals=tuple(rivals - {name}),
                )
            )
        return replies

    def _ask(self, poller: HypervisorPoller, entry: _Entry, since: float) -> Answer[Any]:
        listing = poller.list_machines(since=since if poller.listing.value else -math.inf)
        if listing.value or not listing.known:
            return listing
        identity, name = entry.identity, poller.hypervisor.name
        if name not in entry.finds:
            entry.finds[name] = Answer(identity.node)
        poller.ask(entry.finds[name], lambda driver: driver.find(identity), since=max(since, entry.since))
        return entry.finds[name]

    def _index(self, poller: HypervisorPoller) -> _Index:
        name, listing = poller.hypervisor.name, poller.listing.value
        if name in self._indexes:
            return self._indexes[name]
        machines: dict[str, list[MachineRef]] = {}
        if listing:
            machines = match_all(listing, (each.identity for each in self._entries.values()))
        owners = defaultdict(set)
        for node, entry in self._entries.items():
            if not listing and name in entry.finds:
                machines[node] = list(entry.finds[name].value or ())
            for claim in _claims(entry, poller, machines.get(node, [])):
                owners[claim].add(node)
        self._indexes[name] = _Index({node: found for node, found in machines.items() if found}, owners)
        return self._indexes[name]

    def _answered(self, poller: HypervisorPoller, answer: Answer[Any]) -> None:
        name = poller.hypervisor.name
        if answer.error:
            if answer.failures == 1:
                self._failed(name, answer.subject, answer.error)
            if answer is not poller.listing:
                self.note_error(answer.subject, name, answer.error)
        elif isinstance(answer.value, VirtualMachine):
            self._report(name, answer.value, answer.asked_at)
        else:
            self._indexes.pop(name, None)
        self._changed()

    def _report(self, hypervisor: str, vm: VirtualMachine, asked_at: float) -> None:
        if vm.host_free_memory is not None:
            self.ledger.report((hypervisor, vm.memory_source), vm.host_free_memory, asked_at=asked_at)


def _claims(entry: _Entry, poller: HypervisorPoller, machines: list[MachineRef]) -> list[str]:
    """What two Nodes with the same machine would have in common."""
    if poller.listing.value:
        return [each.id for each in machines]
    # A program is not asked about every Node, so what the Nodes report is compared too.
    uuid, provider_id = entry.identity.system_uuid.lower(), entry.identity.provider_id
    keys = [("name", each.name) for each in machines] + [("uuid", uuid), ("provider", provider_id)]
    return [f"{kind} {key}" for kind, key in keys if key]
