"""Actual, accepted and target: from what the machine has to what the Node should say."""

from collections.abc import Collection
from dataclasses import dataclass

from hotplug.model.idset import NONE, IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY, PODS, Machine, Parts, ResourceList
from hotplug.model.node_resources import NodeResources
from hotplug.model.quantity import MIB
from hotplug.model.reading import Actual
from hotplug.model.resources import resources_for
from hotplug.model.settings import Settings
from hotplug.model.state import Ceiling, Extent, Shrink, State
from hotplug.model.text import human_bytes

UNPLUG_TOLERANCE = 100 * MIB
_BALLOON_SKEW = 4 * MIB  # a moving balloon's counter runs a batch of pages ahead of MemTotal


@dataclass(frozen=True, slots=True)
class Loss:
    cpus: IdSet = NONE
    memory: int = 0

    def __bool__(self) -> bool:
        return bool(self.cpus or self.memory)

    def __str__(self) -> str:
        parts = (str(Parts(cpus=self.cpus)), self.memory and f"{human_bytes(self.memory)} of memory")
        return " and ".join(part for part in parts if part)


def actual_size(machine: Machine, state: State | None, settings: Settings) -> Actual:
    memory, last = machine.size[MEMORY], state.actual.memory if state else 0
    plugged = max(memory, last) if machine.ballooned is None else memory + machine.ballooned
    if plugged > memory and abs(plugged - last) <= _BALLOON_SKEW:
        plugged = max(memory, last)
    share = plugged - memory
    if state and share and plugged == last and abs(share - state.balloon) < settings.balloon_hysteresis:
        share = state.balloon
    if settings.balloon == "ignore":
        share = 0
    return Actual(
        Extent(cpus=machine.online, memory=plugged), share, {**machine.size, MEMORY: plugged - share}
    )


def padded(cpus: IdSet, earlier: IdSet) -> IdSet:
    """`cpus`, and as many of `earlier` as make up its count. LXC gives CPUs new numbers, which is no loss."""
    return cpus | IdSet.of(list(earlier - cpus)[len(cpus - earlier) :])


def next_accepted(accepted: Extent, actual: Actual, shrink: Shrink | None) -> Extent:
    cpus, memory = padded(actual.extent.cpus, accepted.cpus), max(accepted.memory, actual.extent.memory)
    if shrink and (to := shrink.granted):
        if to.cpus and len(actual.extent.cpus) >= to.cpus:
            cpus = actual.extent.cpus  # the hypervisor chooses which ones go
        if to.memory:
            # The balloon as it was when the ceiling was worked out: it may have moved since.
            memory = min(accepted.memory, to.memory + shrink.balloon)
    return Extent(cpus=cpus, memory=memory)


def loss(accepted: Extent, actual: Extent) -> Loss:
    missing = accepted.memory - actual.memory
    return Loss(
        padded(actual.cpus, accepted.cpus) - actual.cpus, missing if missing > UNPLUG_TOLERANCE else 0
    )


def under(size: ResourceList, ceiling: Ceiling | None) -> ResourceList:
    bounds = ceiling.amounts() if ceiling else {}
    return {name: min(count, bounds.get(name, count)) for name, count in size.items()}


def managed_statically(size: ResourceList, config: KubeletConfig) -> frozenset[str]:
    """Resources that the kubelet has divided up at start, and would refuse pods more of."""
    names = {CPU} if config.static_cpus else set()
    if config.static_memory:
        names |= {MEMORY, *(name for name in size if name.startswith(HUGEPAGES))}
    if config.qos_reserved_memory:
        names.add(MEMORY)
    return frozenset(names)


def config_mismatch(kubelet_reported: NodeResources, config: KubeletConfig) -> frozenset[str]:
    """Resources for which this configuration does not give the running kubelet's own figures."""
    return _unexplained(kubelet_reported, resources_for(kubelet_reported.size, config))


def _unexplained(kubelet_reported: NodeResources, expected: NodeResources) -> frozenset[str]:
    return frozenset(
        field.resource
        for field in expected.keys() & kubelet_reported.keys()
        # A reservation such as 0.1Gi is no whole number of bytes.
        if abs(expected.amount(field) - kubelet_reported.amount(field)) > (0 if field.resource == PODS else 2)
    )


def without_growth(
    size: ResourceList, kubelet_reported: ResourceList, names: Collection[str]
) -> ResourceList:
    return {
        n: min(count, kubelet_reported.get(n, count)) if n in names else count for n, count in size.items()
    }


def resources_to_advertise(
    size: ResourceList, kubelet_reported: NodeResources, config: KubeletConfig
) -> NodeResources:
    """What a kubelet started at `size` would report, for just the figures that this one reports."""
    kubelet_size = kubelet_reported.size
    before = resources_for(kubelet_size, config)
    doubtful = _unexplained(kubelet_reported, before)
    after = resources_for({name: size.get(name, count) for name, count in kubelet_size.items()}, config)
    moved = after.only(kubelet_reported).changed_from(before)
    return kubelet_reported | moved.at_most(kubelet_reported.where(lambda field: field.resource in doubtful))
