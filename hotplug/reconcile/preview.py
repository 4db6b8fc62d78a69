"""Both plans and no change: for this machine, or for one of another size."""

from dataclasses import replace

from hotplug.host.probes import nominal_memory
from hotplug.model.idset import IdSet
from hotplug.model.machine import CPU, MEMORY, Machine
from hotplug.model.node import Reason
from hotplug.model.quantity import MIB
from hotplug.planning.observation import Observation
from hotplug.reconcile.containers import ContainerPass
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.machine import MachinePass
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import Report

_FROM_THE_LAST_PASS = (Reason.RUNTIME_UNAVAILABLE, Reason.CONTAINER_FAILED)


def resized(machine: Machine, *, cpus: int | None, memory: int | None, nominal: int | None) -> Machine:
    """`memory` is a nominal size: MemTotal moves by as much as the nominal size would."""
    online, size = machine.online, dict(machine.size)
    if cpus is not None:
        spare = IdSet.of(range(cpus + len(online))) - online
        online = IdSet.of([*online, *spare][:cpus])
        size[CPU] = cpus * 1000
    if memory is not None:
        # Firmware holes leave the nominal size just short of a round figure.
        whole = -(-nominal // (64 * MIB)) * 64 * MIB if nominal else size[MEMORY]
        size[MEMORY] = max(size[MEMORY] + memory - whole, MIB)
    return replace(machine, online=online, size=size)


def preview(edges: Edges, *, cpus: int | None = None, memory: int | None = None) -> Report:
    nominal = nominal_memory(edges.sysroot) if memory else None

    def machine(actual: Machine) -> Machine:
        return resized(actual, cpus=cpus, memory=memory, nominal=nominal)

    def observation(seen: Observation) -> Observation:
        return replace(seen, machine=machine(seen.machine))

    first = MachinePass(Observer(edges)).preview(suppose=observation)
    changes, skipped, errors = first.plan.changes, first.plan.skipped, tuple(first.errors)
    if first.seen.node:
        outcome = ContainerPass(edges).preview(suppose=machine)
        changes += outcome.plan.changes
        skipped += outcome.plan.skipped
        errors += (outcome.error,) if outcome.error else ()
    problems = tuple(problem for problem in first.plan.problems if problem.reason not in _FROM_THE_LAST_PASS)
    return Report(machine=first, changes=changes, skipped=skipped, problems=problems, errors=errors)
