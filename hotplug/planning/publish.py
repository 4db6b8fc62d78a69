"""Which figures go on the Node. Never any that the kubelet would take back or refuse."""

from dataclasses import dataclass, replace

from hotplug.model.hold import Hold
from hotplug.model.machine import CPU, MEMORY, PODS
from hotplug.model.node import Node, Problem
from hotplug.model.node_resources import NO_RESOURCES, NodeResources
from hotplug.model.resources import resources_for
from hotplug.model.settings import Settings
from hotplug.planning import problems
from hotplug.planning.fence import Permission, permission_to_raise
from hotplug.planning.observation import Observation
from hotplug.planning.sizes import figures_to_advertise
from hotplug.planning.target import Assessment


@dataclass(frozen=True, kw_only=True, slots=True)
class Publication:
    figures: NodeResources
    held_against: NodeResources | None = None
    """The kubelet's own figures. None releases the hold, and a raise then cannot be put off or undone."""
    fenced: bool = True
    """False if a raise must go without."""
    deferred: bool = False
    """A raise is waiting for its fence."""
    problems: tuple[Problem, ...] = ()

    def unproven_hold(self, node: Node) -> Hold | None:
        """The hold that the policy must be shown to keep before these figures are written."""
        hold = Hold.between(boot=node.boot, stale=self.held_against or self.figures, target=self.figures)
        return None if hold == node.hold and hold and hold.shows_in(node.figures) else hold

    def needs_new_fence(self, node: Node) -> bool:
        return self.fenced and self.figures.offers_more_than(node.figures) and not node.fence


def plan_publication(seen: Observation, node: Node, sizes: Assessment, settings: Settings) -> Publication:
    permission = permission_to_raise(seen, node, settings)
    publication = _publication(seen, node, sizes, permission)
    if permission is Permission.AFTER_LIFT and publication.figures.offers_more_than(node.figures):
        publication = replace(publication, figures=publication.figures.at_most(node.figures), deferred=True)
    return replace(publication, fenced=settings.fence and permission is not Permission.NEVER)


def _publication(seen: Observation, node: Node, sizes: Assessment, permission: Permission) -> Publication:
    if seen.kubelet.config.resizes_itself:
        return _leave_to_kubelet(seen, node, sizes)
    if sizes.stale is None:
        return _between_kubelets(seen, node, sizes)
    if seen.intent.uninstalling:
        wanted = node.figures.at_least(sizes.stale)
    else:
        wanted = figures_to_advertise(sizes.target, sizes.stale, seen.kubelet.config)
        blocked = seen.blocked | ({PODS} if CPU in seen.blocked else set())
        wanted = wanted.at_most(node.figures.where(lambda field: field.resource in blocked))
    figures = wanted
    if permission is not Permission.NOW and wanted.offers_more_than(node.figures):
        # A figure that a crossing write has knocked down comes back with the kubelet's next write anyway.
        held = node.hold.target if node.hold and permission is not Permission.NEVER else NO_RESOURCES
        figures = wanted.at_most(node.figures.at_least(held))
    publication = Publication(
        figures=figures,
        held_against=sizes.stale,
        deferred=wanted.offers_more_than(figures),
        problems=_withheld_growth(seen, sizes),
    )
    if seen.holdable is False and publication.unproven_hold(node):
        no_policy = problems.no_policy(node, sizes.stale_size, sizes.target)
        return Publication(figures=sizes.stale, problems=(*publication.problems, no_policy))
    return publication


def _leave_to_kubelet(seen: Observation, node: Node, sizes: Assessment) -> Publication:
    """An old hold may be advertising more than the machine has, which cannot wait for the next report."""
    actual = resources_for(sizes.actual, seen.kubelet.config) if node.has_hold_annotations else NO_RESOURCES
    return Publication(figures=node.figures.at_most(actual))


def _between_kubelets(seen: Observation, node: Node, sizes: Assessment) -> Publication:
    """The hold's kubelet has gone: release it, and leave the status to the next one."""
    shown, figures = node.figures.size, node.figures
    behind = any(shown.get(name) != sizes.target[name] for name in (CPU, MEMORY))
    if sizes.state.cap_lifted and (known := seen.memo.report):
        figures = figures.at_least(figures_to_advertise(sizes.target, known.stale, seen.kubelet.config))
    return Publication(
        figures=figures, problems=(problems.waiting_for_kubelet(str(sizes.unreported)),) if behind else ()
    )


def _withheld_growth(seen: Observation, sizes: Assessment) -> tuple[Problem, ...]:
    found, reported, actual = [], sizes.stale_size, sizes.actual
    if grown := {name for name in sizes.static & reported.keys() if actual[name] > reported[name]}:
        found.append(problems.static_manager(reported, actual, grown, seen.kubelet.config))
    if doubtful := {name for name in sizes.misread if actual.get(name) not in (reported.get(name), None)}:
        found.append(problems.config_mismatch(doubtful))
    return tuple(found)
