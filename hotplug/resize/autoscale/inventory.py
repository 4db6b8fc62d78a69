"""What the machine cache knows of the nodes that may be resized, as a plan needs it."""

from collections.abc import Callable, Collection, Iterable, Sequence

import structlog

from hotplug.cluster.clock import ClusterClock
from hotplug.model.errors import HotplugError
from hotplug.model.vm import VirtualMachine
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory, Machine, Scaling
from hotplug.planning.resizing.limits import limits_of
from hotplug.planning.resizing.matching import UNASKED, NoMachineError
from hotplug.planning.resizing.snapshot import Found
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.machines import MachineCache

log = structlog.get_logger()


class InventoryReader:
    def __init__(
        self,
        hypervisors: Iterable[Hypervisor],
        clock: ClusterClock,
        *,
        duplicate_uuid_wait: float,
        changed: Callable[[], None],
    ) -> None:
        self.machines = MachineCache(
            hypervisors,
            clock,
            needs_name=True,
            duplicate_uuid_wait=duplicate_uuid_wait,
            changed=changed,
            failed=_log_failure,
        )
        self._known: dict[str, tuple[object, Machine]] = {}
        """Working out a machine's limits decodes its Node's state, which is too slow for every pass."""

    def read(self, nodes: Sequence[ClusterNode], *, resizing: Collection[str] = ()) -> Inventory:
        """What is known now. It asks for what is missing or old, and `changed` tells of the answer."""
        self.machines.set_nodes(each.identity for each in nodes if each.identity)
        self.machines.start_due()
        known, problems, unconfirmed = {}, {}, set()
        for node in nodes:
            name, scaling = node.name, node.scaling
            if not (scaling and scaling.node and node.identity):
                continue
            found = self.machines.look_up(node.identity)
            if isinstance(found, HotplugError):
                problems[name] = found.brief if isinstance(found, NoMachineError) else UNASKED
            elif found:
                if found.unasked:
                    unconfirmed.add(name)
                # A resize of ours brings its own readings.
                reading = self.machines.read(
                    name, found, version=scaling.version, refresh=name not in resizing
                )
                if reading.vm and (name in resizing or (reading.is_current and not reading.fails)):
                    known[name] = scaling.version, self._machine(name, found, reading.vm, scaling)
                elif reading.fails:
                    problems[name] = "its machine cannot be read. The autoscaler's log says why."
        self._known = dict(known)
        return Inventory(
            machines={name: machine for name, (_, machine) in known.items()},
            problems=problems,
            unconfirmed=unconfirmed,
            free_memory=self.machines.ledger.free(),
            unreachable_hypervisors=self.machines.unreachable(),
        )

    def _machine(self, name: str, found: Found, vm: VirtualMachine, scaling: Scaling) -> Machine:
        assert scaling.node
        version, machine = self._known.get(name, (None, None))
        if machine and machine.vm is vm and version == scaling.version:
            return machine
        return Machine(hypervisor=found.hypervisor, vm=vm, limits=limits_of(scaling.node, vm))


def _log_failure(hypervisor: str, node: str, error: HotplugError) -> None:
    log.warning("hypervisor failed", hypervisor=hypervisor, node=node, error=str(error), once=True)
