"""The plan for the machine: parts to bring online, kubepods, and the Node."""

from dataclasses import dataclass, field, replace

from msgspec import structs

from hotplug.model.hold import Hold, hold_patch
from hotplug.model.idset import NONE
from hotplug.model.machine import Parts
from hotplug.model.node import HEARTBEAT, PENDING, Condition, Node, NodePatch, Problem
from hotplug.model.pod import Pod
from hotplug.model.resources import SWAP_FIGURE, Figures, difference, differing
from hotplug.model.settings import Settings
from hotplug.model.state import STATE, State
from hotplug.model.stored import encode
from hotplug.planning import problems
from hotplug.planning.changes import Change, Skipped
from hotplug.planning.conditions import conditions_to_write, pending_condition, unplug_condition
from hotplug.planning.kubepods import NAME as KUBEPODS
from hotplug.planning.kubepods import plan_kubepods, tightens
from hotplug.planning.observation import Observation, is_paused
from hotplug.planning.publish import Publication, plan_publication
from hotplug.planning.restart import RestartPlan, plan_restart
from hotplug.planning.sizes import misread
from hotplug.planning.stale import kubepods_is_witness
from hotplug.planning.state import to_restore
from hotplug.planning.target import Assessment, assess
from hotplug.planning.unplug import respond

_LOOK_AGAIN = 1
SELF_RESIZING = "this kubelet resizes the node itself"


@dataclass(frozen=True, kw_only=True, slots=True)
class MachinePlan:
    sizes: Assessment
    changes: tuple[Change, ...] = ()
    """Everything below, as people see it."""
    skipped: tuple[Skipped, ...] = ()
    problems: tuple[Problem, ...] = ()
    conditions: tuple[Condition, ...] = ()
    online: Parts = field(default_factory=Parts)
    arrivals: Parts = field(default_factory=Parts)
    probe: Hold | None = None
    """If set, the patch is not safe to send until the policy's answer to this hold is in the observation."""
    patch: NodePatch = field(default_factory=NodePatch)
    lowers: bool = False
    cordon: NodePatch = field(default_factory=NodePatch)
    evict: tuple[Pod, ...] = ()
    restart: RestartPlan = field(default_factory=RestartPlan)
    due: float | None = None
    """When the clock alone will change this plan."""

    @property
    def unfinished(self) -> bool:
        """Whether something that sends no signal could let a later pass do more."""
        return bool(self.skipped or self.problems or self.evict)

    @property
    def only_grows(self) -> bool:
        """Whether it does no more than loosen kubepods, raise the Node and report."""
        others = (c for c in self.changes if c.kind != "node" and (c.kind != "cgroup" or tightens(c)))
        return not (self.lowers or self.cordon or any(others))


def patch_through_policy(seen: Observation, plan: MachinePlan) -> NodePatch | None:
    """A plain growth needs no dry run: write the kubelet's own figures, and let the policy raise them.

    Whatever the policy does not hold is then not advertised, and the answer shows which. A node with any
    trouble takes the dry run, so that a missing policy does not cost two stored writes at every retry.
    """
    pending = seen.node.conditions.get(PENDING) if seen.node else None
    if plan.probe and plan.only_grows and not plan.unfinished and pending and not pending.active:
        return replace(plan.patch, figures={**plan.patch.figures, **plan.probe.stale})
    return None


def plan_machine(seen: Observation, settings: Settings) -> MachinePlan:
    sizes = assess(seen, settings)
    if seen.kubelet.config.resizes_itself:
        return MachinePlan(sizes=sizes, skipped=(Skipped("node", SELF_RESIZING),))
    plan = _plan_host(seen, sizes, settings)
    # Another boot's Node is either not yet written by the kubelet, or not this machine's at all.
    node = seen.node if seen.node and seen.node.boot == seen.machine.boot else None
    publication = plan_publication(seen, node, sizes) if node else None

    if is_paused(seen.node, seen.memo):
        waiting = (
            *plan.changes,
            *(figure_changes(node, publication.figures) if node and publication else ()),
        )
        found = (*plan.problems, problems.paused(node)) if node and waiting else plan.problems
        skipped = [Skipped(c.name, f"paused: {c.field} {c.current} → {c.desired}") for c in waiting]
        plan = MachinePlan(
            sizes=sizes,
            skipped=tuple(skipped or [Skipped("node", "paused")]),
            problems=found,
            arrivals=plan.arrivals,
        )
        return _plan_paused(plan, seen, node, settings) if node else plan
    if node and publication:
        return _plan_node(plan, seen, node, publication, settings)
    reason = "the kubelet has not written it since boot" if seen.node else "it cannot be read"
    return replace(plan, skipped=(*plan.skipped, Skipped("node", reason)))


def _plan_host(seen: Observation, sizes: Assessment, settings: Settings) -> MachinePlan:
    arrivals = seen.offline - sizes.state.seen
    allowed = Parts(
        arrivals.cpus if settings.online_cpus else NONE, arrivals.blocks if settings.online_memory else NONE
    )
    online = allowed | to_restore(seen, sizes.state.shrink)
    leave, known = sizes.misread, seen.memo.known
    if sizes.stale is None:
        leave = sizes.static | (misread(known.stale, seen.kubelet.config) if known else frozenset())
    changes, skipped = plan_kubepods(seen, sizes.usable, leave=leave)
    if sizes.stale is None and not known:  # nothing vouches for our reading of the configuration yet
        changes = [change for change in changes if not tightens(change)]
    if changes and sizes.stale is None and kubepods_is_witness(seen, sizes.usable):
        changes, skipped = (
            [],
            [Skipped(KUBEPODS, "left as the new kubelet set it, until the hold is released")],
        )
    if online:
        changes.insert(0, Change("machine", str(online), "state", "offline", "online"))
    waiting = arrivals - allowed
    found = (problems.offline_arrivals(waiting),) if waiting and seen.steady.arrivals else ()
    return MachinePlan(
        sizes=sizes,
        changes=tuple(changes),
        skipped=tuple(skipped),
        problems=seen.problems + found,
        online=online,
        arrivals=arrivals,
    )


def _plan_paused(plan: MachinePlan, seen: Observation, node: Node, settings: Settings) -> MachinePlan:
    """Only report. The hold, and whose it is, stay as they are."""
    state = plan.sizes.state
    if seen.state:
        state = structs.replace(state, kubelet=seen.state.kubelet, shrink=seen.state.shrink)
    fit = respond(seen, node, plan.sizes, node.figures, settings).pods_fit
    return _with_report(plan, seen, node, NodePatch(annotations={STATE: encode(state)}), pods_fit=fit)


def _plan_node(
    plan: MachinePlan, seen: Observation, node: Node, publication: Publication, settings: Settings
) -> MachinePlan:
    restart = plan_restart(seen, node, plan.sizes, publication.problems, settings)
    recorded = structs.replace(plan.sizes.state, restart=restart.last)
    plan = replace(plan, restart=restart, sizes=replace(plan.sizes, state=recorded))
    figures = publication.figures
    moved = differing(node.figures, figures)
    response = respond(seen, node, plan.sizes, figures, settings)
    changes = figure_changes(node, figures)
    state = final = structs.replace(plan.sizes.state, cordon=response.cordon)
    cordon = NodePatch()
    if response.unschedulable is not None:
        # The cordon and the record that it is ours are one write, after the status.
        state = plan.sizes.state
        cordon = NodePatch(unschedulable=response.unschedulable, annotations={STATE: encode(final)})
        before, after = (str(flag).lower() for flag in (node.unschedulable, response.unschedulable))
        changes.append(Change("node", node.name, "unschedulable", before, after))
    changes += [Change("pod", pod.label, "phase", "running", "evicted") for pod in response.evict]
    plan = replace(
        plan,
        changes=(*plan.changes, *changes, *restart.changes),
        problems=plan.problems + restart.problems,
        probe=publication.probe,
        lowers=any(difference(key, node.figures, figures) < 0 for key in moved),
        cordon=cordon,
        evict=response.evict,
    )
    patch = NodePatch(
        figures={key: figures[key] for key in moved},
        annotations=hold_patch(publication.hold) | {STATE: encode(state)},
    )
    return _with_report(plan, seen, node, patch, pods_fit=response.pods_fit)


def _with_report(
    plan: MachinePlan, seen: Observation, node: Node, patch: NodePatch, *, pods_fit: bool | None
) -> MachinePlan:
    """Add the conditions, and drop the annotations that the Node already has."""
    cordoned = plan.cordon.unschedulable or (plan.sizes.state.cordon == "ours" and node.unschedulable)
    unplugged = unplug_condition(plan.sizes.lost, pods_fit=pods_fit, cordoned=cordoned)
    wanted = (pending_condition(plan.problems), unplugged)
    conditions = conditions_to_write(node, wanted, seen.now)
    annotations = {k: v for k, v in patch.annotations.items() if node.annotations.get(k) != v}
    beat = seen.now if conditions else node.conditions[PENDING].heartbeat
    return replace(
        plan,
        conditions=wanted,
        patch=replace(patch, annotations=annotations, conditions=conditions),
        due=min(beat + HEARTBEAT, _deadline(plan.sizes.state, seen), plan.restart.due),
    )


def _deadline(state: State, seen: Observation) -> float:
    if state.cap_lifted:
        return seen.now + _LOOK_AGAIN
    if state.shrink is None:
        return float("inf")
    if state.shrink.deadline > seen.now:
        return state.shrink.deadline
    # A command that dies while it takes parts offline sends no signal.
    return seen.now + _LOOK_AGAIN if seen.offlining else float("inf")


def figure_changes(node: Node, figures: Figures) -> list[Change]:
    moved = sorted(differing(node.figures, figures), key=_order)
    return [Change("node", node.name, _field(key), node.figures[key], figures[key]) for key in moved]


def _field(key: str) -> str:
    return "nodeInfo.swap.capacity" if key == SWAP_FIGURE else key.replace("/", ".")


def _order(key: str) -> tuple[str, bool]:
    section, _, name = key.partition("/")
    return name, section != "capacity"
