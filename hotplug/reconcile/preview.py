"""Both plans and no change: for this machine, or for one of another size."""

from dataclasses import replace

from hotplug.host.nominal import nominal_memory
from hotplug.model.machine import Machine
from hotplug.model.node import Reason
from hotplug.model.restart import Wish
from hotplug.planning.nominal import resized
from hotplug.planning.observation import Observation
from hotplug.reconcile.containers import ContainerPass
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.machine import MachinePass
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import Report

_FROM_THE_LAST_PASS = (Reason.RUNTIME_UNAVAILABLE, Reason.CONTAINER_FAILED)


def preview(
    edges: Edges, *, cpus: int | None = None, memory: int | None = None, wish: Wish = "now"
) -> Report:
    observer = Observer(edges, wish=wish)
    nominal = nominal_memory(edges.sysroot, observer.inventory.present().blocks) if memory else None

    def machine(actual: Machine) -> Machine:
        return resized(actual, cpus=cpus, memory=memory, nominal=nominal)

    def observation(seen: Observation) -> Observation:
        return replace(seen, machine=machine(seen.machine))

    first = MachinePass(observer).preview(suppose=observation)
    changes, skipped, errors = (
        first.plan.changes + first.plan.on_proof,
        first.plan.skipped,
        tuple(first.errors),
    )
    if first.seen.node:
        outcome = ContainerPass(edges).preview(suppose=machine)
        changes += outcome.plan.changes
        skipped += outcome.plan.skipped
        errors += (outcome.error,) if outcome.error else ()
    problems = tuple(problem for problem in first.plan.problems if problem.reason not in _FROM_THE_LAST_PASS)
    return Report(machine=first, changes=changes, skipped=skipped, problems=problems, errors=errors)
