"""Whether pods fit: what a restarted kubelet would refuse, and which pods would have to go."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from hotplug.model.arithmetic import pod_request
from hotplug.model.machine import MEMORY, PODS, ResourceList
from hotplug.model.pod import Pod

USE = "memory in use"
"""Beside the resources of an allocatable, an optional bound on the pods' working sets."""


def _demand(pod: Pod, room: ResourceList, usage: Mapping[str, int]) -> Counter[str]:
    fixed = {PODS: 1, USE: usage.get(pod.uid, 0)}
    return +Counter({name: fixed[name] if name in fixed else pod_request(pod, name) for name in room})


def _exceeds(demand: Counter[str], used: Counter[str], allocatable: ResourceList) -> bool:
    return any(used[name] + count > allocatable[name] for name, count in demand.items())


def _admissions(pods: Iterable[Pod], allocatable: ResourceList) -> Iterator[tuple[Pod, bool]]:
    """Each pod that is refused, and whether it would have fitted ahead of those of its own age.

    A starting kubelet admits the oldest first, terminating or not. Ages are in whole seconds, and it breaks
    ties by chance. Here the name breaks them, so that every report names the same pods.
    """
    used: Counter[str] = Counter()
    ordered = sorted((pod for pod in pods if not pod.finished), key=lambda pod: (pod.created, pod.label))
    for _, peers in groupby(ordered, key=lambda pod: pod.created):
        used_by_older = used.copy()
        for pod in peers:
            demand = _demand(pod, allocatable, {})
            if _exceeds(demand, used, allocatable):
                yield pod, not _exceeds(demand, used_by_older, allocatable)
            else:
                used += demand


def refused(pods: Iterable[Pod], allocatable: ResourceList) -> list[Pod]:
    """The pods that a starting kubelet would fail."""
    return [pod for pod, _ in _admissions(pods, allocatable)]


def refusals_may_differ(pods: Iterable[Pod], allocatable: ResourceList) -> bool:
    """Whether the kubelet could fail others in their place."""
    return any(by_chance for _, by_chance in _admissions(pods, allocatable))


def shortfall(pods: Iterable[Pod], room: ResourceList, usage: Mapping[str, int]) -> Counter[str]:
    """By how much the pods exceed `room`; empty if they fit."""
    total: Counter[str] = Counter()
    for pod in pods:
        if not pod.finished:
            total += _demand(pod, room, usage)
    return total - Counter(room)


def evictable(pod: Pod) -> bool:
    return not (pod.critical or pod.daemon_set)


def choose_victims(pods: Iterable[Pod], room: ResourceList, usage: Mapping[str, int]) -> list[Pod] | None:
    """The fewest, least important pods without which the rest fit, in order of eviction.

    Those that would not come back whole count as the most important.
    None if the static, critical and DaemonSet pods alone do not fit.
    """
    staying = [pod for pod in pods if not pod.finished and not pod.terminating]
    short = shortfall(staying, room, usage)
    demand = {pod.uid: _demand(pod, room, usage) for pod in staying}

    def excess(pod: Pod) -> int:
        return usage.get(pod.uid, 0) - pod_request(pod, MEMORY)

    def tier(pod: Pod) -> tuple[bool, bool, bool, int]:
        # Short of memory in use, the kubelet takes pods over their request first, whatever their priority.
        return not pod.controlled, pod.local_data, USE in short and excess(pod) <= 0, pod.priority

    def freed(group: Sequence[Pod]) -> Counter[str]:
        return sum((demand[pod.uid] for pod in group), Counter())

    def cover(pod: Pod, need: Counter[str]) -> float:
        return sum(min(demand[pod.uid][name], count) / count for name, count in need.items())

    order = sorted(filter(evictable, staying), key=lambda pod: (tier(pod), -excess(pod), pod.label))
    if short - freed(order):
        return None
    chosen: list[Pod] = []
    # From the top: a tier gives up only what all the tiers beneath it could not.
    for level in sorted({tier(pod) for pod in order}, reverse=True):
        peers = [pod for pod in order if tier(pod) == level]
        need = short - freed(chosen) - freed([pod for pod in order if tier(pod) < level])
        while need:
            covers = [cover(pod, need) for pod in peers]
            chosen.append(peers.pop(covers.index(max(covers))))
            need -= demand[chosen[-1].uid]
    for pod in list(chosen):  # an early choice may have been made needless by later ones
        if not short - freed([other for other in chosen if other is not pod]):
            chosen.remove(pod)
    return [pod for pod in order if pod in chosen]
