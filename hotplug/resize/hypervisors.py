"""The configured hypervisors, and which of them runs a node's machine."""

import fnmatch
import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from hotplug.model.errors import HotplugError, InputError
from hotplug.model.node import Node
from hotplug.model.resize import RefusedError
from hotplug.model.text import some
from hotplug.model.vm import NodeIdentity, VirtualMachine
from hotplug.resize.config import Entry
from hotplug.resize.drivers import Driver
from hotplug.resize.drivers.connect import Connector

FIND_TIMEOUT = 30.0


@dataclass(frozen=True, kw_only=True, slots=True)
class Hypervisor:
    name: str
    connect: Callable[[], Driver]
    """Each resize makes a connection of its own."""
    only: str = "*"


@dataclass(frozen=True, kw_only=True, slots=True)
class Found:
    """Whoever gets it closes its driver."""

    hypervisor: str
    driver: Driver
    vm: VirtualMachine
    warnings: tuple[str, ...] = ()


_Answer = tuple[Driver, list[VirtualMachine]] | Exception


def from_entries(entries: Iterable[Entry]) -> list[Hypervisor]:
    return [Hypervisor(name=each.name, only=each.only or "*", connect=Connector(each)) for each in entries]


def find_machine(node: Node, hypervisors: list[Hypervisor], *, timeout: float = FIND_TIMEOUT) -> Found:
    """Ask them all at once. One that fails is only a warning, if another has the machine."""
    if not (node.provider_id or node.system_uuid):
        raise RefusedError(f"{node.name} has no providerID and no system UUID. Give its machine a UUID.")
    identity = NodeIdentity(node=node.name, provider_id=node.provider_id, system_uuid=node.system_uuid)
    answers = _ask_all(hypervisors, identity, timeout)
    found = {name: each for name, each in answers.items() if isinstance(each, tuple)}
    chosen = ""
    try:
        hypervisor, vm = _choose(identity, hypervisors, answers)
        chosen = hypervisor.name
    finally:
        for name in found.keys() - {chosen}:
            found[name][0].close()
    warnings = (f"{name} could not be asked: {each}" for name, each in answers.items() if name not in found)
    return Found(hypervisor=chosen, driver=found[chosen][0], vm=vm, warnings=tuple(warnings))


def _choose(
    node: NodeIdentity, hypervisors: list[Hypervisor], answers: dict[str, _Answer]
) -> tuple[Hypervisor, VirtualMachine]:
    matches, asked = [], []
    for hypervisor in hypervisors:
        answer = answers[hypervisor.name]
        if isinstance(answer, tuple):
            matches += [(hypervisor, vm) for vm in answer[1]]
            asked.append(f"{hypervisor.name}: {some([vm.name for vm in answer[1]]) or 'none'}.")
        elif isinstance(answer, HotplugError):
            asked.append(f"{hypervisor.name}: {str(answer).rstrip('.')}.")
        else:
            raise answer
    keys = {"providerID": node.provider_id, "UUID": node.system_uuid}
    sought = " or ".join(f"the {name} {value}" for name, value in keys.items() if value)
    report = f"Asked {' '.join(asked)}"
    if not matches:
        kind = InputError if any(isinstance(each, InputError) for each in answers.values()) else RefusedError
        if not any(isinstance(each, tuple) for each in answers.values()):
            raise kind(f"no hypervisor could be asked. {' '.join(asked)}")
        raise kind(f"found no running machine with {sought}. {report} Check hypervisors.yaml.")
    if matches[1:]:
        cure = "Give each machine a UUID of its own, and list each hypervisor once."
        raise RefusedError(f"several machines have {sought}. {report} {cure}")
    hypervisor, vm = matches[0]
    if not fnmatch.fnmatchcase(vm.name, hypervisor.only):
        raise RefusedError(
            f'the machine with {sought} is outside `only: "{hypervisor.only}"`. {report} '
            "Widen that in hypervisors.yaml, if it may be touched."
        )
    return hypervisor, vm


def _ask_all(hypervisors: list[Hypervisor], node: NodeIdentity, timeout: float) -> dict[str, _Answer]:
    arrivals: queue.SimpleQueue[tuple[str, _Answer]] = queue.SimpleQueue()

    def ask(hypervisor: Hypervisor) -> None:
        driver = None
        try:
            driver = hypervisor.connect()
            arrivals.put((hypervisor.name, (driver, driver.find(node))))
        except Exception as error:
            arrivals.put((hypervisor.name, error))
            if driver:
                driver.close()

    for hypervisor in hypervisors:  # not a pool, which would keep the process alive for one that hangs
        threading.Thread(target=ask, args=(hypervisor,), daemon=True).start()
    answers: dict[str, _Answer] = {}
    deadline = time.monotonic() + timeout
    with suppress(queue.Empty):
        for _ in hypervisors:
            name, answer = arrivals.get(timeout=max(0, deadline - time.monotonic()))
            answers[name] = answer
    silence = HotplugError(f"no answer in {timeout:g} s.")
    return {each.name: answers.get(each.name, silence) for each in hypervisors}
