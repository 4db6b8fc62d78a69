"""The sizes of one pass, worked out once."""

from dataclasses import dataclass

from hotplug.model.machine import ResourceList
from hotplug.model.node_resources import NodeResources
from hotplug.model.reading import Reading
from hotplug.model.settings import Settings
from hotplug.model.state import State
from hotplug.planning.sizes import rules
from hotplug.planning.sizes.kubelet_report import Unreported, learn_kubelet_report
from hotplug.planning.sizes.state import next_state
from hotplug.planning.snapshot import NodeSnapshot


@dataclass(frozen=True, kw_only=True, slots=True)
class Assessment:
    state: State
    actual: ResourceList
    usable: ResourceList
    """Actual, less withheld growth and a prepared shrink: what kubepods follows."""
    target: ResourceList
    """Usable, less the outside cap and a shrink still being prepared: what the Node should say."""
    kubelet_reported: NodeResources | None
    unreported: Unreported | None
    """Why that is not known."""
    static: frozenset[str]
    config_mismatch: frozenset[str]
    lost: rules.Loss

    @property
    def kubelet_size(self) -> ResourceList:
        return self.kubelet_reported.size if self.kubelet_reported else {}


def assess(snapshot: NodeSnapshot, settings: Settings) -> Assessment:
    config = snapshot.kubelet.config
    reading = snapshot.followed or Reading(
        rules.actual_size(snapshot.machine, snapshot.state, settings),
        present=snapshot.present,
        offline=snapshot.offline,
    )
    actual = reading.actual
    learnt = learn_kubelet_report(snapshot)
    kubelet_reported = None if isinstance(learnt, Unreported) else learnt
    state = next_state(snapshot, reading, kubelet_reported)
    static = rules.managed_statically(actual.size, config)
    config_mismatch = rules.config_mismatch(kubelet_reported, config) if kubelet_reported else frozenset()
    usable = rules.without_growth(
        actual.size, kubelet_reported.size if kubelet_reported else {}, static | config_mismatch
    )
    shrink = state.shrink
    usable = rules.under(usable, shrink.granted if shrink else None)
    return Assessment(
        state=state,
        actual=actual.size,
        usable=usable,
        target=rules.under(
            rules.under(usable, shrink.to if shrink else None), None if state.cap_lifted else state.cap
        ),
        kubelet_reported=kubelet_reported,
        unreported=learnt if isinstance(learnt, Unreported) else None,
        static=static,
        config_mismatch=config_mismatch,
        lost=rules.loss(state.accepted, state.actual),
    )
