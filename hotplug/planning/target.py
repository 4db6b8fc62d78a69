"""The sizes of one pass, worked out once."""

from dataclasses import dataclass

from hotplug.model.machine import Size
from hotplug.model.node_resources import NodeResources
from hotplug.model.settings import Settings
from hotplug.model.state import State
from hotplug.planning import sizes
from hotplug.planning.observation import Observation
from hotplug.planning.stale import Unreported, learn_stale
from hotplug.planning.state import next_state


@dataclass(frozen=True, kw_only=True, slots=True)
class Assessment:
    state: State
    actual: Size
    usable: Size
    """Actual, less withheld growth and a prepared shrink: what kubepods follows."""
    target: Size
    """Usable, less the outside cap and a shrink still being prepared: what the Node should say."""
    stale: NodeResources | None
    unreported: Unreported | None
    """Why that is not known."""
    static: frozenset[str]
    misread: frozenset[str]
    lost: sizes.Loss

    @property
    def stale_size(self) -> Size:
        return self.stale.size if self.stale else {}


def assess(seen: Observation, settings: Settings) -> Assessment:
    config = seen.kubelet.config
    actual = sizes.actual_size(seen.machine, seen.state, settings, settled=seen.steady.balloon)
    learnt = learn_stale(seen)
    stale = None if isinstance(learnt, Unreported) else learnt
    state = next_state(seen, actual, stale)
    static = sizes.managed_statically(actual.size, config)
    misread = sizes.misread(stale, config) if stale else frozenset()
    usable = sizes.without_growth(actual.size, stale.size if stale else {}, static | misread)
    shrink = state.shrink
    usable = sizes.under(usable, shrink.granted if shrink else None)
    return Assessment(
        state=state,
        actual=actual.size,
        usable=usable,
        target=sizes.under(
            sizes.under(usable, shrink.to if shrink else None), None if state.cap_lifted else state.cap
        ),
        stale=stale,
        unreported=learnt if isinstance(learnt, Unreported) else None,
        static=static,
        misread=misread,
        lost=sizes.loss(state.accepted, state.actual),
    )
