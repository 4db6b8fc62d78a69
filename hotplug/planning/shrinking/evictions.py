"""Whether a shrink may begin to evict. None is evicted for one that can be seen not to work."""

from collections import Counter
from collections.abc import Sequence

from hotplug.model.arithmetic import pod_request
from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.pod import Pod
from hotplug.model.request import Budget, Request, Victim
from hotplug.model.resources import describe
from hotplug.model.state import Shrink
from hotplug.model.text import counted, human_bytes, some
from hotplug.planning.shrinking.choices import Fit
from hotplug.planning.shrinking.offlining import early_parts, reasons_to_doubt, shrink_facts
from hotplug.planning.sizes.admission import USE
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.snapshot import NodeSnapshot

_MOST_WARNINGS = 20


class NoFitError(HotplugError):
    def __init__(self, fit: Fit, snapshot: NodeSnapshot) -> None:
        amounts = (
            f"{human_bytes(count)} of {USE}" if name == USE else f"{describe(name, count)} requested"
            for name, count in fit.short.items()
        )
        if fit.victims is None:
            advice = "Its static, critical and DaemonSet pods alone do not fit. Keep more."
        else:
            names = some([pod.label for pod in fit.victims], 50)
            advice = f"These would have to go: {names}. Move them, or add --evict."
        super().__init__(f"the running pods exceed the smaller node by {', '.join(amounts)}. {advice}")
        self.must_go = describe_victims(fit, snapshot)


def check(fit: Fit, request: Request, shrink: Shrink, snapshot: NodeSnapshot, sizes: Assessment) -> str:
    """What the evictions must wait for, if anything. Raises HotplugError for what no waiting would cure."""
    if fit.victims is None or (fit.victims and not request.evict):
        raise NoFitError(fit, snapshot)
    if not fit.victims:
        return ""
    # What goes offline before the first eviction is proved by that. A dry run proves nothing.
    tried = NONE if request.dry_run else early_parts(request, snapshot, sizes, shrink).blocks
    if (doubts := reasons_to_doubt(snapshot, shrink, offline=tried)) and not request.ignore_warnings:
        cure = "To evict all the same, add --ignore-warnings."
        raise HotplugError(
            f"no pod is evicted for parts that may be unable to leave. {' '.join(doubts)} {cure}"
        )
    labels, allowed = [pod.label for pod in fit.victims], request.allowed_data_loss
    if unasked := [
        p.label for p in fit.victims if p.loses and allowed is not None and p.label not in allowed
    ]:
        raise HotplugError(f"{some(unasked)} would have to go too, and would not come back whole. Try again.")
    refusals = shrink_facts(snapshot).refusals
    for label in filter(refusals.get, labels):
        raise HotplugError(f"{label} cannot be evicted: {refusals[label]}")
    if kept := [label for label in labels if label in refusals]:
        return f"a disruption budget forbids evicting {some(kept)}"
    for budget in _budgets(request, snapshot) or ():
        covered = [label for label in labels if label in budget.pods]
        if len(covered) > max(budget.allowed, 1):  # for a single pod, the dry run knows better
            raise HotplugError(
                f"the disruption budget {budget.name} allowed {counted(budget.allowed, 'eviction')}, and "
                f"{some(covered)} would all have to go. Move some yourself, or shrink in smaller steps."
            )
    return ""


def warnings(victims: Sequence[Pod], request: Request, snapshot: NodeSnapshot) -> tuple[str, ...]:
    found = [f"Evicting {pod.label} destroys {pod.loses}." for pod in victims if pod.loses][:_MOST_WARNINGS]
    together = max(Counter(pod.namespace for pod in victims).values(), default=0)
    if together > 1 and _budgets(request, snapshot) is None:
        found.append(
            "Each of these evictions is allowed alone, but these credentials cannot see whether one "
            "disruption budget covers several. Give --kubeconfig and --node-name, or apply hotplug's "
            "rbac-budgets.yaml."
        )
    return tuple(found)


def describe_victims(fit: Fit, snapshot: NodeSnapshot) -> tuple[Victim, ...]:
    return tuple(
        Victim(
            name=pod.label,
            priority=pod.priority,
            cpu=pod_request(pod, CPU),
            memory=pod_request(pod, MEMORY),
            memory_in_use=snapshot.usage.get(pod.uid, 0),
            loses=pod.loses,
        )
        for pod in fit.victims or ()
    )


def _budgets(request: Request, snapshot: NodeSnapshot) -> tuple[Budget, ...] | None:
    seen = shrink_facts(snapshot).budgets
    return request.budgets if seen is None else seen
