"""What the machine cache knows of the nodes that may be resized, as a plan needs it."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

import structlog

from hotplug.cluster.clock import ClusterClock
from hotplug.model.errors import HotplugError
from hotplug.model.vm import Host, VirtualMachine
from hotplug.planning.autoscaling.nodes import ClusterNode, Inventory, Machine, Scaling
from hotplug.planning.resizing.causes import public_cause
from hotplug.planning.resizing.limits import limits_of
from hotplug.planning.resizing.snapshot import Found
from hotplug.planning.resizing.troubles import trouble_of
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.machines import MachineCache

_WHILE_RETURNING, _WHILE_SHORT = 1, 15
"""How old the figure of a host may be, once that has been too short for a growth."""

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
        self._clock = clock
        self._known: dict[str, tuple[object, Machine]] = {}
        """Working out a machine's limits decodes its Node's state, which is too slow for every pass."""

    def read(
        self,
        nodes: Sequence[ClusterNode],
        *,
        resizing: Collection[str] = (),
        short_hosts: Iterable[Host] = (),
    ) -> Inventory:
        """What is known now. It asks for what is missing or old, and `changed` tells of the answer."""
        self.machines.set_nodes(each.identity for each in nodes if each.identity)
        self.machines.start_due()
        known, problems, unconfirmed = {}, {}, set()
        returning = self.machines.ledger.returning(self._clock.uptime())
        max_ages = {host: _WHILE_RETURNING if returning.get(host) else _WHILE_SHORT for host in short_hosts}
        for node in nodes:
            name, scaling = node.name, node.scaling
            if not (node.policy and scaling.node and node.identity):
                continue
            found = self.machines.look_up(node.identity)
            if isinstance(found, HotplugError):
                problems[name] = public_cause(found)
            elif found:
                if found.unasked:
                    unconfirmed.add(name)
                # A resize of ours brings its own readings. One machine is enough to learn its host's figure.
                refresh, last = name not in resizing, self._known.get(name)
                max_age = max_ages.pop(last[1].host, math.inf) if refresh and last and max_ages else math.inf
                reading = self.machines.read(
                    name, found, version=scaling.version, refresh=refresh, max_age=max_age
                )
                if reading.vm and (name in resizing or (reading.is_current and not reading.fails)):
                    known[name] = scaling.version, self._machine(name, found, reading.vm, scaling)
                elif reading.fails:
                    problems[name] = f"its machine cannot be read: {trouble_of(reading.error)}"
        self._known = dict(known)
        return Inventory(
            machines={name: machine for name, (_, machine) in known.items()},
            problems=problems,
            unconfirmed=unconfirmed,
            free_memory=self.machines.ledger.free(),
            returning_memory=returning,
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
