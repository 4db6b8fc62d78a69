"""What the hypervisors say of each node's machine. Each has a thread, so one that hangs holds up no other."""

import fnmatch
import queue
import random
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import structlog

from hotplug.model.errors import HotplugError
from hotplug.model.node import Node
from hotplug.model.vm import NodeIdentity, VirtualMachine
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory, Machine, Scaling
from hotplug.planning.resizing.limits import limits_of
from hotplug.resize.drivers import Driver
from hotplug.resize.hypervisors import FIND_TIMEOUT, Hypervisor

_REFRESH, _RETRY, _LONGEST_BACKOFF = 300, 30, 60

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Answer:
    identity: tuple[object, ...]
    machines: tuple[Machine, ...] | None
    """None if the call failed."""
    expires: float


class _Asker:
    def __init__(self, hypervisor: Hypervisor, changed: Callable[[], None], stopped: threading.Event) -> None:
        self.hypervisor, self._changed, self._stopped = hypervisor, changed, stopped
        self.answers: dict[str, _Answer] = {}
        self.free_memory: dict[tuple[str, str], int] = {}
        self.error = ""
        self._asked: set[str] = set()
        self._calling_since: float | None = None
        self._driver: Driver | None = None
        self._failed_connections = 0
        self.queue: queue.SimpleQueue[tuple[Node, Scaling] | None] = queue.SimpleQueue()
        threading.Thread(target=self._run, name=hypervisor.name, daemon=True).start()

    @property
    def hangs(self) -> bool:
        since = self._calling_since
        return since is not None and time.monotonic() - since > FIND_TIMEOUT

    def knows(self, node: str) -> bool:
        """Whether it has said if it has that node's machine."""
        answer = self.answers.get(node)
        return answer is not None and answer.machines is not None

    def ask(self, node: Node, scaling: Scaling) -> None:
        """Unless it has answered of late."""
        answer = self.answers.get(node.name)
        fresh = answer and answer.identity == scaling.identity and answer.expires > time.monotonic()
        if not fresh and node.name not in self._asked:
            self._asked.add(node.name)
            self.queue.put((node, scaling))

    def _run(self) -> None:
        while (question := self.queue.get()) and not self._stopped.is_set():
            node, scaling = question
            self._calling_since = time.monotonic()
            machines = self._find(node)
            self._calling_since = None
            lasts = (_RETRY if machines is None else _REFRESH) * random.uniform(0.75, 1.25)
            self.answers[node.name] = _Answer(scaling.identity, machines, time.monotonic() + lasts)
            self._asked.discard(node.name)
            self._changed()
            if self._failed_connections:
                self._stopped.wait(min(2 ** min(self._failed_connections - 1, 8), _LONGEST_BACKOFF))
        self._disconnect()

    def _find(self, node: Node) -> tuple[Machine, ...] | None:
        name = self.hypervisor.name
        try:
            found = self._call(
                NodeIdentity(node=node.name, provider_id=node.provider_id, system_uuid=node.system_uuid)
            )
        except Exception as error:  # a driver's bug must not end this thread
            log.warning(
                "hypervisor failed",
                hypervisor=name,
                node=node.name,
                error=str(error),
                exc_info=not isinstance(error, HotplugError),
                once=(name, str(error)),
            )
            self.error = str(error) or "it failed."
            return None
        self.error = ""
        for vm in found:
            if vm.host_free_memory is not None:
                self.free_memory = self.free_memory | {(name, vm.host): vm.host_free_memory}
        return tuple(Machine(hypervisor=name, vm=vm, limits=limits_of(node, vm)) for vm in found)

    def _call(self, identity: NodeIdentity) -> list[VirtualMachine]:
        reused = self._driver is not None
        if self._driver is None:
            self._failed_connections += 1
            self._driver = self.hypervisor.connect()
            self._failed_connections = 0
        try:
            return self._driver.find(identity)
        except HotplugError:
            self._disconnect()
            if not reused:
                raise
        return self._call(identity)  # an idle session may only have expired

    def _disconnect(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            driver.close()


class Surveyor:
    def __init__(
        self, hypervisors: Iterable[Hypervisor], changed: Callable[[], None], *, patience: float
    ) -> None:
        """A machine waits for `patience` seconds for the other hypervisors to say that they have no twin."""
        self._patience, self._stopped = patience, threading.Event()
        self._askers = {each.name: _Asker(each, changed, self._stopped) for each in hypervisors}
        self._first_found: dict[str, float] = {}

    def close(self) -> None:
        self._stopped.set()
        for asker in self._askers.values():
            asker.queue.put(None)

    def hypervisor(self, name: str) -> Hypervisor:
        return self._askers[name].hypervisor

    def health(self) -> dict[str, bool]:
        return {name: not (asker.error or asker.hangs) for name, asker in self._askers.items()}

    def inventory(self, nodes: Iterable[ClusterNode]) -> Inventory:
        """What is known now. It asks for what is missing or old, and `changed` tells of the answer."""
        machines, problems, names = {}, {}, set()
        for each in nodes:
            if each.scaling and each.scaling.node:
                names.add(each.name)
                found = self._look_up(each.scaling.node, each.scaling)
                if isinstance(found, Machine):
                    machines[each.name] = found
                elif found:
                    problems[each.name] = found
        self._first_found = {name: at for name, at in self._first_found.items() if name in names}
        for asker in self._askers.values():
            for name in set(asker.answers) - names:
                del asker.answers[name]
        return Inventory(
            machines=machines,
            problems=problems,
            unconfirmed={
                name for asker in self._askers.values() for name in machines if not asker.knows(name)
            },
            free_memory={
                host: free for each in self._askers.values() for host, free in each.free_memory.items()
            },
            hanging=frozenset(name for name, asker in self._askers.items() if asker.hangs),
        )

    def _look_up(self, node: Node, scaling: Scaling) -> Machine | str | None:
        """The machine, or why there is none; None while that is not known."""
        if not (node.provider_id or node.system_uuid):
            return "it has no providerID and no system UUID. Give its machine a UUID."
        answers = {
            asker: answer for asker in self._askers.values() if (answer := asker.answers.get(node.name))
        }
        homes = [asker for asker, answer in answers.items() if answer.machines]
        machines = [machine for asker in homes for machine in answers[asker].machines or ()]
        resizing = scaling.record.attempt is not None
        for asker in self._askers.values():
            # Once it is found, the others are asked again only if their call failed. It may migrate, though.
            if not (homes and asker.knows(node.name)) or (asker in homes and not resizing):
                asker.ask(node, scaling)
        if machines[1:]:
            return "several machines have its UUID. Give each its own, and list each hypervisor once."
        if not machines:
            return self._why_not_found(answers.values(), scaling)
        if not fnmatch.fnmatchcase(machines[0].vm.name, homes[0].hypervisor.only):
            return "its machine is outside its hypervisor's `only`. Widen that in hypervisors.yaml."
        waited = time.monotonic() - self._first_found.setdefault(node.name, time.monotonic())
        settled = len(answers) == len(self._askers) or waited > self._patience
        current = answers[homes[0]].identity == scaling.identity
        # An old answer still tells a plan whose resize this is, or which hypervisor to avoid.
        return machines[0] if settled and (current or resizing or homes[0].hangs) else None

    def _why_not_found(self, answers: Iterable[_Answer], scaling: Scaling) -> str | None:
        current = [each for each in answers if each.identity == scaling.identity]
        failed = any(each.machines is None for each in current)
        if len(current) + sum(each.hangs for each in self._askers.values()) < len(self._askers):
            return None
        if failed or len(current) < len(self._askers):
            return "a hypervisor that may have its machine cannot be asked. The autoscaler's log says why."
        return "no hypervisor has a running machine with its providerID or UUID. Check hypervisors.yaml."
