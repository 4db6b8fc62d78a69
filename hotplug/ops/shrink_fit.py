"""Whether the running pods fit a smaller node, and evicting those that do not."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hotplug.host.cgroups import KubepodsGroup
from hotplug.model.errors import HotplugError
from hotplug.model.pod import Pod
from hotplug.model.resources import describe
from hotplug.model.state import Ceiling
from hotplug.model.text import human_bytes, some
from hotplug.planning.admission import USE, choose_victims, shortfall
from hotplug.planning.shrink import room_after
from hotplug.planning.target import Assessment
from hotplug.reconcile.edges import Edges


@dataclass(frozen=True, kw_only=True, slots=True)
class Fit:
    short: Mapping[str, int]
    """Empty if they fit. Pods that are still terminating count."""
    victims: tuple[Pod, ...] | None
    """None if no eviction would be enough."""
    usage: Mapping[str, int]

    @property
    def explanation(self) -> str:
        amounts = (
            f"{human_bytes(count)} of {USE}" if name == USE else f"{describe(name, count)} requested"
            for name, count in self.short.items()
        )
        return f"the running pods exceed the smaller node by {', '.join(amounts)}"


class NoFitError(HotplugError):
    def __init__(self, fit: Fit) -> None:
        if fit.victims is None:
            advice = "Its static, critical and DaemonSet pods alone do not fit. Keep more."
        else:
            names = some([pod.label for pod in fit.victims], 50)
            advice = f"These would have to go: {names}. Move them, or add --evict."
        super().__init__(f"{fit.explanation}. {advice}")
        self.fit = fit


def check_fit(edges: Edges, sizes: Assessment, ceiling: Ceiling) -> Fit:
    config = edges.kubelet().config
    pods = edges.cluster().pods.refresh()
    group = KubepodsGroup.find(edges.sysroot, config)
    usage = group.usage(pods) if group else {}
    unowned = max(0, group.read().working_set - sum(usage.values())) if group else 0
    room = room_after(sizes, ceiling, config, unowned=unowned)
    victims = choose_victims(pods, room, usage)
    return Fit(
        short=shortfall(pods, room, usage), victims=None if victims is None else tuple(victims), usage=usage
    )


def make_fit(
    edges: Edges,
    sizes: Assessment,
    ceiling: Ceiling,
    *,
    evict: bool,
    deadline: float,
    say: Callable[[str], None],
) -> list[Pod]:
    """Returns, with the pods evicted, once the rest fit."""
    evicted: dict[str, Pod] = {}
    said = ""
    while (fit := check_fit(edges, sizes, ceiling)).short:
        if fit.victims is None or (fit.victims and not evict):
            raise NoFitError(fit)
        waiting = "pods are still terminating"
        for pod in fit.victims:
            # One refusal means that the shrink may fail, so spare the more important pods behind it.
            if not edges.cluster().evict(pod):
                waiting = f"a disruption budget forbids evicting {pod.label}"
                break
            if pod.uid not in evicted:
                say(f"Evicted {pod.label}.")
            evicted[pod.uid] = pod
        if time.monotonic() >= deadline:
            raise HotplugError(f"timed out: {waiting}. Raise --timeout, or move the pods yourself.")
        if waiting != said:
            say(f"Waiting: {waiting}.")
            said = waiting
        time.sleep(edges.settings.retry_min)
    return list(evicted.values())
