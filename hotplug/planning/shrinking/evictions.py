"""Whether a shrink may begin to evict. None is evicted for one that can be seen not to work."""

from collections import Counter
from collections.abc import Sequence

from hotplug.model.errors import HotplugError
from hotplug.model.memory import MemoryParts
from hotplug.model.pod import Pod
from hotplug.model.request import Budget, Request
from hotplug.model.text import counted, some
from hotplug.planning.shrinking.memory import doubts
from hotplug.planning.snapshot import ShrinkFacts


def require_evictable(
    victims: Sequence[Pod], request: Request, parts: MemoryParts, facts: ShrinkFacts
) -> None:
    """Raises HotplugError for what no waiting would cure."""
    if found := doubts(parts):
        raise HotplugError(f"no pod is evicted for memory that may be unable to leave. {' '.join(found)}")
    allowed = request.may_lose
    if unasked := [
        pod.label for pod in victims if pod.loses and allowed is not None and pod.label not in allowed
    ]:
        raise HotplugError(f"{some(unasked)} would have to go too, and would not come back whole. Try again.")
    for pod in victims:
        if refusal := facts.refusals.get(pod.label):
            raise HotplugError(f"{pod.label} cannot be evicted: {refusal}")


def budget_in_the_way(victims: Sequence[Pod], request: Request, facts: ShrinkFacts) -> str:
    """Of all the victims together. Empty if none is."""
    labels = [pod.label for pod in victims]
    if kept := [label for label in labels if label in facts.refusals]:
        return f"a disruption budget forbids evicting {some(kept)}"
    for budget in _budgets(request, facts) or ():
        covered = [label for label in labels if label in budget.pods]
        if len(covered) > max(budget.allowed, 1):  # for a single pod, the dry run knows better
            allows = f"the disruption budget {budget.name} allows {counted(budget.allowed, 'eviction')}"
            return f"{allows}, and {some(covered)} would all have to go"
    return ""


def warnings(victims: Sequence[Pod], request: Request, facts: ShrinkFacts) -> tuple[str, ...]:
    found = [f"Evicting {pod.label} destroys {pod.loses}." for pod in victims if pod.loses][:20]
    if (
        _budgets(request, facts) is None
        and max(Counter(pod.namespace for pod in victims).values(), default=0) > 1
    ):
        found.append(
            "Each of these evictions is allowed alone, but these credentials cannot see whether one "
            "disruption budget covers several. With --kubeconfig and --node-name, yours are used."
        )
    return tuple(found)


def _budgets(request: Request, facts: ShrinkFacts) -> tuple[Budget, ...] | None:
    return request.budgets if facts.budgets is None else facts.budgets
