"""The commands' work on nodes: look at their machines, prepare them, or resize them a few at a time."""

import secrets
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from hotplug.cluster.api import Api
from hotplug.cluster.client import Cluster
from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.retry import retry
from hotplug.cluster.worker import Worker
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.node import BOOT_MEMORY, Node, NodePatch
from hotplug.model.preparation import Headroom, Preparation
from hotplug.model.resize import RefusedError, ResizeRecord, Wanted, readable_record, resize_under_way
from hotplug.model.vm import HypervisorError, VirtualMachine
from hotplug.planning.resizing.checks import other_managers
from hotplug.planning.resizing.limits import Limits, limits_of
from hotplug.planning.resizing.machines import MachineReport, report_machine, with_guests_word
from hotplug.planning.resizing.matching import identity_of
from hotplug.planning.resizing.options import Options, Result
from hotplug.planning.resizing.snapshot import Found
from hotplug.planning.resizing.steps import WriteNode
from hotplug.planning.resizing.target import PICK_UP_WITHIN
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.machines import MachineCache
from hotplug.resize.reconciler import ResizeReconciler
from hotplug.resize.store import ApiNodeStore, list_outlines

_LOOK_AGAIN = 0.02


@dataclass(frozen=True, kw_only=True, slots=True)
class Survey:
    hypervisor: str
    vm: VirtualMachine
    """It has the size, the host and the host's free memory."""
    limits: Limits
    warnings: tuple[str, ...]


class Fleet:
    """The cluster's Nodes and their machines. Its resizes share one listing, and one ledger of the hosts."""

    def __init__(
        self, api: Api, hypervisors: Iterable[Hypervisor], clock: ClusterClock | None = None
    ) -> None:
        self._api, self._clock = api, clock or ClusterClock(api.server_time)
        self._machines = MachineCache(hypervisors, self._clock)
        self._machines.set_nodes(map(identity_of, retry(partial(list_outlines, api))))

    def close(self) -> None:
        self._machines.close()

    def select(self, selector: str) -> list[Node]:
        """Only the outline of each."""
        if nodes := retry(partial(list_outlines, self._api, selector)):
            return nodes
        raise InputError(f"--selector: no Node has the labels {selector}. See `kubectl get nodes`.")

    def fetch(self, name: str) -> Node:
        if node := retry(ApiNodeStore(self._api, name).fetch):
            return node
        raise InputError(f'the cluster has no Node "{name}". `kubectl get nodes` lists them.')

    def survey(self, name: str) -> Survey:
        """Find a node's machine, and change nothing. Raises HotplugError."""
        node = self.fetch(name)
        found = self._find(node)
        vm = self._read(found)
        warnings = found.unasked + vm.warnings + other_managers(node, by_hand=False)
        return Survey(hypervisor=found.hypervisor, vm=vm, limits=limits_of(node, vm), warnings=warnings)

    def report(self, name: str) -> MachineReport:
        """One node's trouble goes in its own report."""
        try:
            node = self.fetch(name)
            found = self._find(node)
            return report_machine(node, found.hypervisor, self._read(found), now=self._clock.now())
        except InputError:
            raise
        except HotplugError as error:
            return MachineReport(node=name, missing=(str(error),))

    def prepare(self, name: str, wanted: Headroom, *, dry_run: bool) -> tuple[VirtualMachine, Preparation]:
        """Give a node's machine room for its next start. Returns the machine as it was before."""
        node, now = self.fetch(name), self._clock.now()
        if resize_under_way(node, now):  # both would write the machine's saved definition
            raise RefusedError(f"a resize of {name} is under way. Try again when it has ended.")
        found = self._find(node)
        vm, wanted = self._read(found), with_guests_word(wanted, node, now=now)
        connections = self._machines.connections(found.hypervisor)
        planned = connections.write(lambda driver: driver.prepare(vm, wanted, dry_run=True))
        if dry_run:
            return vm, planned
        if planned.boot_memory_bytes:  # first, so that no uninstall can miss what the next start will need
            patch = NodePatch(annotations={BOOT_MEMORY: str(planned.boot_memory_bytes)})
            retry(partial(Cluster(self._api, name).update, lambda _: patch))
        return vm, connections.write(lambda driver: driver.prepare(vm, wanted, dry_run=False))

    def _read(self, found: Found) -> VirtualMachine:
        try:
            return self._machines.connections(found.hypervisor).read(
                lambda driver: driver.read(found.machine)
            )
        except HypervisorError as error:
            raise RefusedError(str(error)) from None

    def _find(self, node: Node) -> Found:
        answers: list[Found | HotplugError] = []

        def look() -> float:
            if answer := self._machines.look_up(identity_of(node)):
                answers.append(answer)
                worker.stop()
            return _LOOK_AGAIN

        worker = Worker(node.name, look)
        worker.run()
        if isinstance(answers[0], HotplugError):
            raise answers[0]
        return answers[0]

    def resize(
        self,
        name: str,
        wanted: Wanted,
        options: Options,
        *,
        say: Callable[[str], None] = lambda _: None,
        warn: Callable[[str], None] = lambda _: None,
        cancel: threading.Event | None = None,
    ) -> Result:
        return ResizeReconciler(
            name,
            wanted,
            options,
            store=ApiNodeStore(self._api, name),
            machines=self._machines,
            clock=self._clock,
            say=say,
            warn=warn,
            cancel=cancel,
        ).run()

    def batch_for(self, selector: str, nodes: Iterable[Node], wanted: Wanted) -> tuple[str, bool]:
        """The ID of a relative run over many nodes, and whether it picks up one that is unfinished.

        Each node's record names its run. A run has ended if any of them says so, so ending it is one write.
        """
        kind = f"{zlib.crc32(f'{selector} {wanted}'.encode()):08x}"
        records = [each for each in map(readable_record, nodes) if each and each.spec.batch.startswith(kind)]
        latest = max(records, key=lambda each: each.status.renewed, default=None)
        if latest and self._clock.now() - latest.status.renewed < PICK_UP_WITHIN:
            batch = latest.spec.batch
            if not any(each.status.batch_ended for each in records if each.spec.batch == batch):
                return batch, True
        return f"{kind}-{secrets.token_hex(4)}", False

    def end_batch(self, batch: str, names: Iterable[str]) -> bool:
        """Whether any record now says so. All are told, as a later resize replaces its node's record."""
        ended = False
        for name in names:
            with suppress(HotplugError):
                ended |= retry(partial(_mark_ended, ApiNodeStore(self._api, name), batch))
        return ended


def _mark_ended(store: ApiNodeStore, batch: str) -> bool:
    node = store.fetch()
    record: ResizeRecord | None = readable_record(node) if node else None
    if not (node and record and record.spec.batch == batch) or record.spec.holder:
        return False
    status = structs.replace(record.status, batch_ended=True)
    store.write(node, WriteNode(record=structs.replace(record, status=status)))
    return True


def resize_each(
    names: Sequence[str],
    resize: Callable[[str], Result],
    *,
    at_once: int,
    cancel: threading.Event,
    despite_failures: bool = False,
) -> list[Result]:
    """After a failure no other node is begun, and those under way end. Skipped nodes have no result."""
    failed = threading.Event()

    def attempt(name: str) -> Result | None:
        if failed.is_set() or cancel.is_set():
            return None
        succeeded = False
        try:
            result = resize(name)
            succeeded = despite_failures or not result.error
            return result
        finally:
            if not succeeded:
                failed.set()

    with ThreadPoolExecutor(at_once) as pool:
        return [result for result in pool.map(attempt, names) if result]
