"""The part of a plan that needs no Node: what to bring online, kubepods, and the zone of new memory."""

from dataclasses import replace

from msgspec import structs

from hotplug.model.changes import Change
from hotplug.model.idset import NONE
from hotplug.model.machine import CPU, MEMORY, Parts
from hotplug.model.settings import Settings
from hotplug.planning import problems
from hotplug.planning.node.outcome import NodePlan
from hotplug.planning.node.undone import Undone
from hotplug.planning.node.unplug import would_be_refused
from hotplug.planning.sizes.assessment import assess
from hotplug.planning.sizes.kubepods import plan_kubepods
from hotplug.planning.sizes.state import to_restore
from hotplug.planning.snapshot import NodeSnapshot
from hotplug.planning.steps import (
    BringOnline,
    Evict,
    SetZone,
    Step,
    TakeOffline,
)


def plan_host(snapshot: NodeSnapshot, settings: Settings) -> NodePlan:
    sizes = assess(snapshot, settings)
    arrivals, shrink = snapshot.offline - sizes.state.known_parts, sizes.state.shrink
    # A resize has only the resource brought up that it was asked to change.
    asked = snapshot.request.resource if snapshot.request and snapshot.has_open_request else None
    allowed = Parts(
        arrivals.cpus if settings.online_cpus or asked == CPU else NONE,
        arrivals.blocks if settings.online_memory or asked == MEMORY else NONE,
    )
    found = (
        *snapshot.problems,
        *(
            problems.step_failed(each)
            for each in snapshot.failures
            if not isinstance(each.action, Evict | TakeOffline)
        ),
    )
    if (waiting := arrivals - allowed) and snapshot.steady.arrivals:
        found += (problems.offline_arrivals(waiting),)
    if snapshot.intent.online == "all":
        allowed |= snapshot.offline - (shrink.offlined if shrink else Parts())
    if asleep := sizes.state.offline_at_start - allowed.blocks:
        found += (problems.offline_at_start(asleep, sizes.state.block_size),)
    if (failing := would_be_refused(snapshot, sizes)) is not None:
        sizes = replace(sizes, state=structs.replace(sizes.state, refused_pods=len(failing.pods)))
        if failing.pods:
            found += (problems.pods_do_not_fit(failing.pods, may_differ=failing.may_differ),)
    passing = (*snapshot.errors, "parts have just arrived offline") if waiting else snapshot.errors
    parts = allowed if _has_unstored_failure(snapshot) else allowed | to_restore(snapshot, shrink)
    kubepods = plan_kubepods(snapshot, sizes)
    return NodePlan(
        sizes=sizes,
        online=BringOnline(
            parts, settings.memory_zone, sizes.state.was_movable | (shrink.movable if shrink else NONE)
        ),
        kubepods=kubepods,
        skipped=kubepods.skipped,
        problems=found,
        undone=Undone(skipped=kubepods.skipped, passing=passing, moving=not snapshot.steady.size),
        fences=bool(snapshot.own_node and snapshot.own_node.fence_kind),
    )


def _has_unstored_failure(snapshot: NodeSnapshot) -> bool:
    """Bringing parts online ends the pass, and the next one would try the failed shrink all over again."""
    stored = snapshot.own_node.current_state if snapshot.own_node else None
    was, now = (state.response if state else None for state in (stored, snapshot.state))
    return bool(was and now and was.is_preparing and now.error)


def zone_steps(snapshot: NodeSnapshot, settings: Settings) -> tuple[Step, ...]:
    """A kernel that brings new memory online gets there first, so it must be the one to choose the zone."""
    now, wanted = snapshot.auto_onlining, settings.memory_zone
    if wanted in ("online", now) or now == "offline" or snapshot.obeys_pause or snapshot.intent.uninstalling:
        return ()
    return (Step(SetZone(wanted), changes=(Change("machine", "new memory", "zone", now, wanted),)),)
