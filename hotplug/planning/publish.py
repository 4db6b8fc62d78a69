"""Which figures go on the Node. Never any that the kubelet would take back or refuse."""

from dataclasses import dataclass

from hotplug.model.hold import Hold
from hotplug.model.machine import CPU, MEMORY, PODS
from hotplug.model.node import Node, Problem
from hotplug.model.resources import SWAP_FIGURE, Figures, difference, differing, resource_of, size_of
from hotplug.planning import problems
from hotplug.planning.observation import Observation
from hotplug.planning.sizes import figures_to_advertise
from hotplug.planning.target import Assessment


@dataclass(frozen=True, kw_only=True, slots=True)
class Publication:
    figures: Figures
    hold: Hold | None = None
    probe: Hold | None = None
    problems: tuple[Problem, ...] = ()


def plan_publication(seen: Observation, node: Node, sizes: Assessment) -> Publication:
    stale, config = sizes.stale, seen.kubelet.config
    if stale is None:  # the hold's kubelet has gone: release it, and leave the status to the next one
        shown = size_of(node.figures)
        behind = any(shown.get(name) != sizes.target[name] for name in (CPU, MEMORY))
        figures = dict(node.figures)
        if sizes.state.cap_lifted and (known := seen.memo.known):
            uncapped = figures_to_advertise(sizes.target, known.stale, config)
            higher = [
                key for key in figures.keys() & uncapped.keys() if difference(key, figures, uncapped) > 0
            ]
            figures |= {key: uncapped[key] for key in higher}
        return Publication(figures=figures, problems=(problems.waiting_for_kubelet(),) if behind else ())

    found = []
    stale_size = sizes.stale_size
    if grown := {name for name in sizes.static & stale_size.keys() if sizes.actual[name] > stale_size[name]}:
        found.append(problems.static_manager(stale_size, sizes.actual, grown, config))
    if doubtful := {
        name for name in sizes.misread if sizes.actual.get(name) not in (stale_size.get(name), None)
    }:
        found.append(problems.config_mismatch(doubtful))

    figures = figures_to_advertise(sizes.target, stale, config)
    wanted = Hold.between(boot=node.boot, stale=stale, target=figures)
    unproven = wanted is not None and not (wanted == node.hold and wanted.shows_in(node.figures))
    no_policy = False
    if unproven and seen.holdable is not None:
        moved = set(differing(stale, figures))
        if missed := moved - seen.holdable:
            figures |= {key: stale[key] for key in missed}
            no_policy = not seen.holdable and moved != {SWAP_FIGURE}  # an older one holds all but swap
            if no_policy:
                found.append(problems.no_policy(node, stale_size, sizes.target))
            else:
                found.append(problems.old_policy(stale_size, sizes.target, {resource_of(k) for k in missed}))
    blocked = seen.blocked | ({PODS} if CPU in seen.blocked else set())
    # Without a policy, the kubelet's own figures come back regardless.
    if blocked and not no_policy:
        raised = (key for key in figures if difference(key, node.figures, figures) > 0)
        figures |= {key: node.figures[key] for key in raised if resource_of(key) in blocked}
    return Publication(
        figures=figures,
        hold=Hold.between(boot=node.boot, stale=stale, target=figures),
        probe=wanted if unproven and seen.holdable is None else None,
        problems=tuple(found),
    )
