"""Which figures go on the Node. Never any that the kubelet would take back or refuse."""

from dataclasses import dataclass, replace

from hotplug.model.hold import Hold
from hotplug.model.machine import CPU, MEMORY, PODS
from hotplug.model.node import Node, Problem
from hotplug.model.node_resources import NO_RESOURCES, NodeResources
from hotplug.model.resources import resources_for
from hotplug.model.settings import Settings
from hotplug.planning import problems
from hotplug.planning.node.fence import Permission, permission_to_raise
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.rules import resources_to_advertise
from hotplug.planning.snapshot import NodeSnapshot


@dataclass(frozen=True, kw_only=True, slots=True)
class Publication:
    resources: NodeResources
    held_against: NodeResources | None = None
    """The kubelet's own figures. None releases the hold, and a raise then cannot be put off or undone."""
    fenced: bool = True
    """False if a raise must go without."""
    deferred: bool = False
    """A raise is waiting for its fence."""
    problems: tuple[Problem, ...] = ()

    def unproven_hold(self, node: Node) -> Hold | None:
        """The hold that the policy must be shown to keep before these figures are written."""
        hold = Hold.between(
            boot=node.boot, kubelet_reported=self.held_against or self.resources, target=self.resources
        )
        return None if hold == node.hold and hold and hold.shows_in(node.resources) else hold

    def needs_new_fence(self, node: Node) -> bool:
        return self.fenced and self.resources.offers_more_than(node.resources) and not node.fence


def plan_publication(
    snapshot: NodeSnapshot, node: Node, sizes: Assessment, settings: Settings
) -> Publication:
    permission = permission_to_raise(snapshot, node, settings)
    publication = _publication(snapshot, node, sizes, permission)
    if permission is Permission.AFTER_LIFT and publication.resources.offers_more_than(node.resources):
        publication = replace(
            publication, resources=publication.resources.at_most(node.resources), deferred=True
        )
    return replace(publication, fenced=bool(settings.fence) and permission is not Permission.NEVER)


def _publication(
    snapshot: NodeSnapshot, node: Node, sizes: Assessment, permission: Permission
) -> Publication:
    if snapshot.kubelet.config.resizes_itself:
        return _leave_to_kubelet(snapshot, node, sizes)
    if sizes.kubelet_reported is None:
        return _between_kubelets(snapshot, node, sizes)
    if snapshot.intent.uninstalling:
        wanted = node.resources.at_least(sizes.kubelet_reported)
    else:
        wanted = resources_to_advertise(sizes.target, sizes.kubelet_reported, snapshot.kubelet.config)
        blocked = snapshot.blocked | snapshot.overstated
        blocked |= {PODS} if CPU in blocked else set()
        wanted = wanted.at_most(node.resources.where(lambda field: field.resource in blocked))
    resources = wanted
    if permission is not Permission.NOW and wanted.offers_more_than(node.resources):
        # A figure that a crossing write has knocked down comes back with the kubelet's next write anyway.
        held = node.hold.target if node.hold and permission is not Permission.NEVER else NO_RESOURCES
        resources = wanted.at_most(node.resources.at_least(held))
    publication = Publication(
        resources=resources,
        held_against=sizes.kubelet_reported,
        deferred=wanted.offers_more_than(resources),
        problems=_withheld_growth(snapshot, sizes),
    )
    if snapshot.holdable is False and publication.unproven_hold(node):
        no_policy = problems.no_policy(node, sizes.kubelet_size, sizes.target)
        return Publication(resources=sizes.kubelet_reported, problems=(*publication.problems, no_policy))
    return publication


def _leave_to_kubelet(snapshot: NodeSnapshot, node: Node, sizes: Assessment) -> Publication:
    """An old hold may be advertising more than the machine has, which cannot wait for the next report."""
    actual = (
        resources_for(sizes.actual, snapshot.kubelet.config) if node.has_hold_annotations else NO_RESOURCES
    )
    return Publication(resources=node.resources.at_most(actual))


def _between_kubelets(snapshot: NodeSnapshot, node: Node, sizes: Assessment) -> Publication:
    """The hold's kubelet has gone: release it, and leave the status to the next one."""
    shown, resources = node.resources.size, node.resources
    behind = any(shown.get(name) != sizes.target[name] for name in (CPU, MEMORY))
    if sizes.state.cap_lifted and (known := snapshot.checkpoint.report):
        resources = resources.at_least(
            resources_to_advertise(sizes.target, known.kubelet_reported, snapshot.kubelet.config)
        )
    return Publication(
        resources=resources, problems=(problems.waiting_for_kubelet(str(sizes.unreported)),) if behind else ()
    )


def _withheld_growth(snapshot: NodeSnapshot, sizes: Assessment) -> tuple[Problem, ...]:
    found, reported, actual = [], sizes.kubelet_size, sizes.actual
    if grown := {name for name in sizes.static & reported.keys() if actual[name] > reported[name]}:
        found.append(problems.static_manager(reported, actual, grown, snapshot.kubelet.config))
    if doubtful := {
        name for name in sizes.config_mismatch if actual.get(name) not in (reported.get(name), None)
    }:
        found.append(problems.config_mismatch(doubtful))
    return tuple(found)
