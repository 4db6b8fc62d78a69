"""Whether to restart the kubelet now, and if not, why not."""

from dataclasses import dataclass, field, replace

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.machine import CPU, MEMORY, STORAGE, SWAP, Machine
from hotplug.model.node import Node, Problem, Reason
from hotplug.model.node_resources import NodeResources
from hotplug.model.quantity import MIB
from hotplug.model.resources import describe, describe_move, resources_for
from hotplug.model.restart import RESTART_UNIT, RestartPreflight, RestartRecord
from hotplug.model.settings import Settings
from hotplug.model.state import Extent, Restart, State
from hotplug.planning.restarts.guards import obstacles
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.snapshot import NodeSnapshot

DRIFT = 16 * MIB
"""The kernel frees a little after boot, which is not worth a restart."""
_BY_HAND = "`hotplug run --once --restart-kubelet`"


@dataclass(frozen=True, kw_only=True, slots=True)
class RestartPlan:
    problems: tuple[Problem, ...] = ()
    """The publication's, as a restart alters them."""
    last: Restart | None = None
    """What the state should say until one starts."""
    start: Restart | None = None
    """If set, restart now, and record this."""
    changes: tuple[Change, ...] = ()
    resources: NodeResources = field(default_factory=NodeResources)
    """What the next kubelet will report."""
    requeue_at: float = float("inf")


def size_name(machine: Machine, extent: Extent) -> str:
    """What a restart is for. Swap and a balloon play no part, so neither can put one off or repeat it."""
    others = (n for n, count in machine.size.items() if count and n not in (CPU, MEMORY, SWAP))
    sizes = (describe(n, machine.size[n]) if n == STORAGE else f"{machine.size[n]} {n}" for n in others)
    return ", ".join((f"CPUs {extent.cpus}", f"{extent.memory // MIB} MiB", *sizes))


def with_last_restart(state: State | None, record: RestartRecord) -> State | None:
    if state is None or not (record.last or record.withdrawn):
        return state
    stored = state.restart
    if stored and record.last and stored.at == record.last.at and stored.outcome == "done":
        return state  # it may have failed, and have been put right since
    return structs.replace(state, restart=record.last)


def plan_restart(
    snapshot: NodeSnapshot, node: Node, sizes: Assessment, found: tuple[Problem, ...], settings: Settings
) -> RestartPlan:
    """`found` is what kept the machine's size off the Node."""
    preflight, last = snapshot.preflight, sizes.state.restart
    if preflight is None:
        return RestartPlan(problems=found, last=last)
    rest = tuple(each for each in found if each.reason not in (Reason.STATIC_MANAGER, Reason.NO_POLICY))
    if preflight.under_way:
        return RestartPlan(problems=(_scheduled("The kubelet is being restarted."),), last=last)
    size, moved = size_name(snapshot.machine, sizes.state.actual), _moved(snapshot, sizes)
    warnings = _next_start(preflight)
    if last and last.outcome != "done" and last.size == size and not preflight.asked:
        ready = node.conditions.get("Ready")
        if moved or not (sizes.kubelet_reported and ready and ready.active):
            return RestartPlan(problems=(_failed(last), *rest, *warnings), last=last)
        last = structs.replace(last, outcome="done", message="")  # someone has put it right

    if preflight.asked:
        differs = any(
            snapshot.machine.size.get(name, count) != count for name, count in sizes.kubelet_size.items()
        )
        wanted = differs or sizes.kubelet_reported is None or bool(preflight.repair.rewrites)
    else:
        unheld = any(each.reason is Reason.NO_POLICY for each in found)
        wanted = settings.restart_kubelet and bool(moved if unheld else moved & sizes.static)
    if not wanted:
        return RestartPlan(problems=found + warnings, last=last)

    resources = resources_for(snapshot.machine.size, preflight.config)
    plan = RestartPlan(last=last, resources=resources.only(node.resources).without_swap())
    # With the balloon's share as it was, or the message would change as the balloon moves.
    shown = (
        sizes.actual
        if preflight.asked
        else {name: sizes.actual[name] for name in sizes.actual if name in moved}
    )
    move = describe_move(sizes.kubelet_size, shown)
    needs = f"The new size{f' ({move})' if move else ''} needs a kubelet restart"
    if reasons := obstacles(snapshot, node, sizes, preflight, plan.resources, settings):
        blocked = Problem(Reason.RESTART_BLOCKED, f"{needs}, which is not safe. {' '.join(reasons)}")
        return replace(plan, problems=(blocked, *rest, *(() if preflight.repair.obstacles else warnings)))
    # abs(), or a clock set back would forbid restarts until it had caught up.
    if last and abs(snapshot.now - last.at) < settings.restart_interval and not preflight.asked:
        waiting = _scheduled(f"{needs}, which follows restart_interval after the last. Or run {_BY_HAND}.")
        return replace(
            plan, problems=(waiting, *rest, *warnings), requeue_at=last.at + settings.restart_interval
        )
    if not preflight.settled:
        waiting = _scheduled(f"{needs}, which follows once it has stood still for restart_settle.")
        return replace(plan, problems=(waiting, *rest, *warnings))
    return replace(
        plan,
        problems=(_scheduled(f"{needs}, which is due now."), *rest),
        start=Restart(at=snapshot.now, size=size, outcome="started"),
        changes=(Change("kubelet", snapshot.kubelet.unit or "", "process", "running", "restarted"),),
    )


def _moved(snapshot: NodeSnapshot, sizes: Assessment) -> frozenset[str]:
    """Resources that were plugged or unplugged since the kubelet started."""
    now = {**snapshot.machine.size, MEMORY: sizes.state.actual.memory - sizes.state.balloon_at_start}
    steps = {name: now.get(name, count) - count for name, count in sizes.kubelet_size.items() if name != SWAP}
    if snapshot.machine.ballooned is None and MEMORY in steps:  # any loss may be this balloon's doing
        steps[MEMORY] = max(steps[MEMORY], 0)
    return frozenset(
        name for name, step in steps.items() if abs(step) > (DRIFT if name in (MEMORY, STORAGE) else 0)
    )


def _next_start(preflight: RestartPreflight) -> tuple[Problem, ...]:
    causes = list(preflight.repair.obstacles)
    if (files := preflight.repair.rewrites) and not preflight.repairs_at_start:
        causes.append(
            f"The machine no longer matches {' and '.join(files)}. Run `hotplug install --repair-hook` on "
            "the host to have that repaired at each start, or `hotplug repair-state` while the kubelet is "
            "stopped."
        )
    message = f"The next kubelet start will fail. {' '.join(causes)}"
    return (Problem(Reason.STATIC_MANAGER, message),) if causes else ()


def _scheduled(message: str) -> Problem:
    return Problem(Reason.RESTART_SCHEDULED, message)


def _failed(last: Restart) -> Problem:
    cause = last.message or f"it did not finish. See `journalctl -u {RESTART_UNIT}`."
    return Problem(
        Reason.RESTART_FAILED, f"The kubelet restart failed: {cause} Only {_BY_HAND} tries it again."
    )
